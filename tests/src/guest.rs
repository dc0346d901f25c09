//! Boots a kernel under QEMU, runs a script in it, and collects what the script reports.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use serde_json::Value;

use crate::{Run, Scratch, Stacks};

/// Shell functions for a guest's script. `report NAME COMMAND...` sends a command's output.
pub const PRELUDE: &str = r#"
report() { name=$1; shift; { echo "@@ $name"; "$@"; echo; } >/tmp/report; cat /tmp/report >$REPORTS; }
folded() { profctl export --format folded "$@"; }
: ${REPORTS:=/dev/ttyS1}
stty -F $REPORTS raw
"#;

pub struct Reports {
    sections: BTreeMap<String, String>,
    console: String,
}

/// A folder that `cargo xtask vm` names in a variable.
pub fn provided(variable: &str) -> PathBuf {
    env::var_os(variable).expect("THIS TEST CANNOT RUN by itself: use `cargo xtask vm`").into()
}

/// What that has fetched: a kernel, or a root file system.
pub fn fetched(name: &str) -> PathBuf {
    provided("PROFILER_VM_DIR").join(name)
}

/// Boots from the folder `root` with busybox, and runs `script`.
pub fn run_in_memory(scratch: &Scratch, kernel: &str, script: &str) -> Reports {
    let start = "/bin/busybox --install -s /bin; export PATH=/bin:/usr/bin
        mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev";
    scratch
        .write("init", format!("#!/bin/busybox sh\n{start}\n{PRELUDE}\n{script}\npoweroff -f\n"));
    scratch.run(
        "cd root; mkdir -p etc proc sys dev tmp; install ../init init
         find . | cpio --create --format newc --quiet > ../initrd",
    );
    boot(scratch, kernel, "-initrd initrd", "")
}

/// Makes the folder `root` with busybox, the C library and our programs, for arm64.
pub fn lay_out_arm64(scratch: &Scratch, programs: &str) {
    scratch.run(&format!(
        "mkdir -p root/bin root/lib; cp {0}/bin/busybox root/bin; cp -a {0}/lib/*aarch64* root/lib
         for it in {programs}; do aarch64-linux-gnu-strip {1}/$it -o root/bin/$it; done",
        fetched("arm64").display(),
        provided("PROFILER_ARM64_DIR").display()
    ));
}

/// Emulates two CPUs without a network, unless `options` say otherwise. They also name the root file system.
pub fn boot(scratch: &Scratch, kernel: &str, options: &str, kernel_arguments: &str) -> Reports {
    let (machine, console, reports) = if kernel.starts_with("arm64") {
        // With pointer authentication, by an algorithm that is quick to emulate.
        let machine = "aarch64 -M virt -cpu max,pauth-impdef=on,sve=off";
        (
            machine,
            "ttyAMA0 REPORTS=/dev/ttyS0",
            "-chardev file,id=it,path=reports.log -device pci-serial,chardev=it",
        )
    } else {
        ("x86_64 -cpu qemu64", "ttyS0", "-serial file:reports.log")
    };
    // The CPUs take turns in one thread. The kernel patches its own code with breakpoints, as when a program opens a perf
    // event, and with a thread each, another emulated CPU now and then runs one that is already gone.
    let (code, _, stderr) = scratch
        .exec(&format!(
            "timeout 900 qemu-system-{machine} -accel tcg,thread=single -smp 2 -m 3072 -nic none -display none -no-reboot \
             -serial file:console.log {reports} -kernel {}/boot/vmlinuz-* {options} \
             -append 'console={console} quiet panic=-1 mitigations=off {kernel_arguments}'",
            fetched(kernel).display()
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

    /// Of a report that is in base64.
    #[track_caller]
    pub fn save(&self, scratch: &Scratch, name: &str) {
        scratch.write("encoded", self.text(name));
        scratch.run(&format!("base64 -d encoded > {name}"));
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
