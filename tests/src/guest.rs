//! Boots a kernel under QEMU, runs a script in it, and collects what the script reports.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use serde_json::Value;

use crate::{Run, Scratch, Stacks};

/// Shell functions for a guest's script. `report NAME COMMAND...` sends a command's output.
pub const PRELUDE: &str = r#"
report() { name=$1; shift; { echo "@@ $name"; "$@"; echo; } >/tmp/report; cat /tmp/report >/dev/ttyS1; }
folded() { profctl export --format folded "$@"; }
stty -F /dev/ttyS1 raw
"#;

pub struct Reports {
    sections: BTreeMap<String, String>,
    console: String,
}

/// What `cargo xtask vm` has fetched: a kernel series, or `debian`.
pub fn fetched(name: &str) -> PathBuf {
    PathBuf::from(
        env::var_os("PROFILER_VM_DIR")
            .expect("THIS TEST CANNOT RUN by itself: use `cargo xtask vm`"),
    )
    .join(name)
}

/// Emulates two CPUs without a network. `options` name the root file system.
pub fn boot(scratch: &Scratch, series: &str, options: &str, kernel_arguments: &str) -> Reports {
    let (code, _, stderr) = scratch
        .exec(&format!(
            "timeout 400 qemu-system-x86_64 -accel tcg -cpu qemu64 -smp 2 -m 1024 -nic none -display none -no-reboot \
             -serial file:console.log -serial file:reports.log -kernel {}/boot/vmlinuz-* {options} \
             -append 'console=ttyS0 quiet panic=-1 mitigations=off {kernel_arguments}'",
            fetched(series).display()
        ))
        .outcome();
    let read = |name: &str| {
        String::from_utf8_lossy(&fs::read(scratch.path(name)).unwrap_or_default()).replace('\r', "")
    };
    let (reports, console) = (read("reports.log"), read("console.log"));
    assert_eq!(code, 0, "{stderr}\n{console}");
    let sections = reports.split("@@ ").filter_map(|section| section.split_once('\n'));
    Reports {
        sections: sections.map(|(name, text)| (name.into(), text.trim().into())).collect(),
        console,
    }
}

impl Reports {
    #[track_caller]
    pub fn text(&self, name: &str) -> &str {
        let text = self.sections.get(name).filter(|text| !text.is_empty());
        text.unwrap_or_else(|| panic!("the guest did not report {name}:\n{}", self.console))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(self.text(name)).unwrap()
    }

    #[track_caller]
    pub fn stacks(&self, name: &str) -> Stacks {
        Stacks::parse(self.text(name))
    }
}
