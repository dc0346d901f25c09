//! The kernel program. `cargo xtask build-ebpf` compiles it; on the host this crate is empty.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
mod program;

#[cfg(not(target_arch = "bpf"))]
fn main() {
    eprintln!("this is a kernel program: build it with `cargo xtask build-ebpf`");
    std::process::exit(2);
}
