//! Builds, tests, measures and packages the profiler. Each task installs what it needs.

mod agent;
mod cpu;
mod debian;
mod dist;
mod ebpf;
mod fuzz;
mod image;
mod prebuilt;
mod setup;
mod shell;
mod structure;
mod tasks;
mod tools;
mod vm;

use std::{ffi::OsString, process::ExitCode};

use clap::Parser;

use crate::cpu::Cpu;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Build, then show this machine's hotspots. Further arguments go to profctl
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Check formatting, lints, the eBPF object and the agent, then run every test and the short VM tests
    Test {
        /// Run only the tests whose names contain this
        filter: Option<String>,
        /// Also test every version of each runtime, the package under systemd, and all that the short VM tests leave out
        #[arg(long)]
        full: bool,
        /// Run only the tests that need no root, kernel or installed tool
        #[arg(long, conflicts_with = "full")]
        quick: bool,
    },
    /// Compile the kernel program into the object that the daemon embeds
    BuildEbpf {
        /// Fail if the committed object is stale, and change nothing
        #[arg(long)]
        check: bool,
    },
    /// Compile the code that `profctl record` puts into its command
    BuildAgent,
    /// Test on Debian's kernels under QEMU, on arm64 too, and the package and the image under systemd
    Vm {
        /// Run only the tests whose names contain this
        filter: Option<String>,
        /// Boot only Linux 6.1 and 6.12, on x86-64
        #[arg(long)]
        quick: bool,
    },
    /// Measure cost, size and speed
    Bench {
        /// Run only these benchmarks
        names: Vec<String>,
        /// Run the two-hour soak instead
        #[arg(long, conflicts_with = "names")]
        soak: bool,
    },
    /// Ask questions with known answers of real programs, and print which of our answers are right
    Scorecard {
        /// Ask only of these programs
        names: Vec<String>,
    },
    /// Fuzz the parsers
    Fuzz {
        /// Run only these targets
        targets: Vec<String>,
        /// For each target
        #[arg(long, default_value_t = 10)]
        minutes: u32,
    },
    /// Build a .deb, a tarball and a container image into target/dist
    Dist {
        #[arg(long, default_value_t = Cpu::HOST)]
        cpu: Cpu,
    },
    /// Record the unwinder's fixtures anew
    RecordFixtures {
        #[arg(long, default_value_t = Cpu::HOST)]
        cpu: Cpu,
    },
    /// Record the language runtimes anew, for the tests that replay them
    RecordRuntimes {
        /// Record only those whose folders' names begin so, such as `java` or `ruby-3.4`
        names: Vec<String>,
        #[arg(long, default_value_t = Cpu::HOST)]
        cpu: Cpu,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Run { arguments } => tasks::run(arguments),
        Task::Test { filter, quick: true, .. } => tasks::test_quickly(filter.as_deref()),
        Task::Test { filter, full, .. } => tasks::test(filter.as_deref(), full),
        Task::BuildEbpf { check: true } => ebpf::check(),
        Task::BuildEbpf { check: false } => ebpf::update(),
        Task::BuildAgent => agent::update(),
        Task::Vm { quick, filter } => vm::run(quick, filter.as_deref()),
        Task::Bench { soak: true, .. } => tasks::bench(&["soak".into()]),
        Task::Bench { names, .. } => tasks::bench(&names),
        Task::Scorecard { names } => tasks::scorecard(&names),
        Task::Fuzz { targets, minutes } => fuzz::run(targets, minutes),
        Task::Dist { cpu } => dist::build(cpu),
        Task::RecordFixtures { cpu } => tasks::record_fixtures(cpu),
        Task::RecordRuntimes { names, cpu } => tasks::record_runtimes(cpu, &names),
    };
    result
        .inspect_err(|error| eprintln!("xtask: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
