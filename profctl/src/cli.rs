//! The command line.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use profiler_api::DEFAULT_SOCKET;
use profiler_profile::{Event, time::parse_duration};
use profiler_query::{
    FunctionName, Query, annotate, callers, diff, doctor, explain, export, loops, mpi, offload,
    regions, roofline, timeline, top, tree,
};
use profiler_settings::{Frequency, Url};

/// Shows where CPU time goes: now, in the daemon's history, or in a recorded file.
#[derive(Debug, Parser)]
#[command(name = "profctl", version, max_term_width = 100)]
pub struct Arguments {
    /// The daemon's socket
    #[arg(long, global = true, value_name = "PATH", env = "PROFCTL_SOCKET", default_value = DEFAULT_SOCKET)]
    pub socket: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show hotspots, live on a terminal. With no daemon running, it samples by itself
    Top(Top),
    /// Show the call tree
    Tree(Ask<tree::Options>),
    /// Show one function's callers and callees
    Callers(Ask<callers::Options>),
    /// Show one function's time by source line and instruction
    Annotate(Annotate),
    /// Show the parallel regions of OpenMP, TBB, OpenBLAS and rayon: work, waiting and imbalance
    Regions(Ask<regions::Options>),
    /// Show an MPI job: each rank's compute and MPI time, the calls, and whom the others wait for
    Mpi(Ask<mpi::Options>),
    /// Show hot loops: why each is slow and, with counts, its trip count, rates and bound
    Loops(Loops),
    /// Show this machine's roofs, or with a pack that has counts, its loops under them
    Roofline(Roofline),
    /// Estimate from a pack that has counts which loops would gain on a GPU
    Offload(Ask<offload::Options>),
    /// Show who used the CPU over time, or with --event memory, how large each process was
    Timeline(Ask<timeline::Options>),
    /// Compare the selection with a base
    Diff(Diff),
    /// Say what changed between a range of time and the one before it, over every event
    Explain(Ask<explain::Options>),
    /// Write a snapshot, with code and sources, that opens on another machine
    Pack(Pack),
    /// Write a profile for other tools
    Export(Export),
    /// Sample a command, a process or the whole system into a pprof file, without a daemon
    Record(Record),
    /// Count the calls of one function exactly, by caller. This slows the process down
    Count(Count),
    /// Open the daemon's history, or a file, in a browser
    Ui(Ui),
    /// Check this machine, and say why stacks or names are missing from a profile
    Doctor(Ask<doctor::Options>),
    /// Show the daemon's health. Exits with 0 only if it answers
    Status(Json),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

#[derive(Debug, Args)]
pub struct Json {
    /// Print JSON
    #[arg(long, help_heading = "Output")]
    pub json: bool,
}

#[derive(Debug, Args)]
pub struct Inputs {
    /// Read a file instead of asking the daemon: pprof, a pack, folded stacks, perf.data, the text of perf script,
    /// a .cpuprofile or speedscope's JSON. - is standard input. Several are added up, as are those in a folder
    #[arg(long = "input", short = 'i', value_name = "FILE", help_heading = "Source")]
    pub files: Vec<PathBuf>,
}

/// A query with the options `O`.
#[derive(Debug, Args)]
pub struct Ask<O: Args> {
    #[command(flatten)]
    pub options: O,
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub output: Json,
}

#[derive(Debug, Args)]
pub struct Top {
    #[command(flatten)]
    pub ask: Ask<top::Options>,
    #[command(flatten)]
    pub folders: Folders,
    /// Print one table, even on a terminal
    #[arg(long, help_heading = "Output")]
    pub once: bool,
    /// How long to sample for one table
    #[arg(long, value_parser = parse_duration, default_value = "5s", help_heading = "With no daemon")]
    pub duration: Duration,
    #[command(flatten, next_help_heading = "With no daemon")]
    pub sampling: Sampling,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Moved files")]
pub struct Folders {
    /// A folder with source files; may be repeated
    #[arg(long = "source-dir", value_name = "DIR")]
    pub source_dirs: Vec<PathBuf>,
    /// A folder with the profiled binaries; may be repeated
    #[arg(long = "binary-dir", value_name = "DIR")]
    pub binary_dirs: Vec<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Annotate {
    #[command(flatten)]
    pub ask: Ask<annotate::Options>,
    #[command(flatten)]
    pub folders: Folders,
}

#[derive(Debug, Args)]
pub struct Loops {
    #[command(flatten)]
    pub ask: Ask<loops::Options>,
    /// A folder with the profiled binaries; may be repeated
    #[arg(long = "binary-dir", value_name = "DIR", help_heading = "Moved files")]
    pub binary_dirs: Vec<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Roofline {
    /// Measure this machine's roofs again, though they are cached
    #[arg(long, conflicts_with = "files")]
    pub remeasure: bool,
    /// The file to write [default: standard output]
    #[arg(long = "output", short = 'o', value_name = "FILE", help_heading = "Output")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub ask: Ask<roofline::Options>,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("against").required(true).args(["base", "base_since"])))]
pub struct Diff {
    /// A file to compare with; several are added up
    #[arg(long, value_name = "FILE")]
    pub base: Vec<PathBuf>,
    /// The file to write [default: standard output]
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub ask: Ask<diff::Options>,
}

#[derive(Debug, Args)]
pub struct Pack {
    /// The file to write
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    pub file: PathBuf,
    /// Leave out source files
    #[arg(long)]
    pub no_source: bool,
    #[command(flatten)]
    pub ask: Ask<Query>,
    #[command(flatten)]
    pub folders: Folders,
}

#[derive(Debug, Args)]
pub struct Export {
    /// The file to write [default: standard output]
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub ask: Ask<export::Options>,
}

#[derive(Debug, Args)]
pub struct Sampling {
    /// Samples a second on each CPU
    #[arg(long, short = 'F', value_name = "HZ", default_value = "199")]
    pub frequency: Frequency,
    /// A folder with debug files; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR")]
    pub debug_dirs: Vec<PathBuf>,
    /// A server from which to download debug files; may be repeated
    #[arg(long = "debuginfod-url", value_name = "URL")]
    pub debuginfod_urls: Vec<Url>,
    /// With --event heap: stop early above this many calls of the allocator a second
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    pub max_rate: u64,
    /// Run on a kernel version that is known to freeze, because its vendor has added the fix
    #[arg(long)]
    pub assume_kernel_fixed: bool,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("target").required(true).args(["all", "pid", "command"])))]
#[command(mut_arg("frequency", |it| it.default_value_if("counts", "true", "997")))]
pub struct Record {
    /// The pprof file to write, or with --counts the pack; - is standard output. {rank}, {host}, {pid} and {job}
    /// in it are replaced
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    /// Run the command twice: at 997 Hz for the time, and then to count iterations, operations and bytes
    #[arg(long, conflicts_with_all = ["all", "pid", "duration", "event"])]
    pub counts: bool,
    /// Count only in these MPI ranks, such as 0 or 0,4. All ranks run both times
    #[arg(long, value_name = "RANKS", value_delimiter = ',', requires = "counts")]
    pub count_ranks: Vec<u32>,
    /// Take this recording for the first run, so that the command runs only once, as it must after srun
    #[arg(long, value_name = "FILE", requires = "counts")]
    pub first_run: Option<PathBuf>,
    /// Record every process
    #[arg(long, short)]
    pub all: bool,
    /// Record one running process, until it exits
    #[arg(long, short)]
    pub pid: Option<u32>,
    /// Stop after this long, such as 30s or 2m [default: at Ctrl-C]. A command is left to finish
    #[arg(long, short, value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// What to sample: cpu, off-cpu, run-queue, wall, memory, heap, page-faults, or a hardware counter such as
    /// cycles. May be repeated
    #[arg(long, short, default_value = "cpu", value_delimiter = ',')]
    pub event: Vec<Event>,
    /// How to sample [default: the first that works]
    #[arg(long, value_enum)]
    pub source: Option<SampleSource>,
    #[command(flatten)]
    pub sampling: Sampling,
    /// Run a command, and record it and its descendants. Its exit status becomes ours
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum SampleSource {
    /// The kernel program, which needs root
    Ebpf,
    /// Plain perf events, for one's own processes
    Perf,
    /// timers within a command, for where perf events are forbidden
    Trace,
}

#[derive(Debug, Args)]
pub struct Count {
    #[command(flatten)]
    pub name: FunctionName,
    /// The process
    #[arg(long, short)]
    pub pid: u32,
    /// How long to count, unless the process exits or Ctrl-C comes first
    #[arg(long, short, value_parser = parse_duration, default_value = "5s")]
    pub duration: Duration,
    /// Stop early above this many calls a second
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    pub max_rate: u64,
    /// A folder with debug files; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR")]
    pub debug_dirs: Vec<PathBuf>,
    #[command(flatten)]
    pub output: Json,
}

#[derive(Debug, Args)]
pub struct Ui {
    /// Only print the URL
    #[arg(long)]
    pub no_open: bool,
    /// The port on loopback, as for an SSH tunnel [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub port: u16,
    /// A file to compare with; several are added up
    #[arg(long, value_name = "FILE")]
    pub base: Vec<PathBuf>,
    #[command(flatten)]
    pub query: Query,
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub folders: Folders,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_collide() {
        super::Arguments::command().debug_assert();
    }
}
