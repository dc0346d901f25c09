//! The agent. `cargo xtask build-agent` compiles it; on the host this program is empty.
#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
mod program;

#[cfg(not(target_os = "none"))]
fn main() {
    eprintln!("this runs inside a recorded command: build it with `cargo xtask build-agent`");
    std::process::exit(2);
}
