//! Language runtimes beside OpenTelemetry's profiler, at 97 Hz: what is named, and what that costs.

use std::{ops::Range, thread, time::Duration};

use profiler_tests::{Daemon, Scratch, Stacks, applications, managed};

use crate::{
    meter::{Cost, MIB, field},
    peer::Otel,
    report,
    work::{Work, cpus},
};

const FREQUENCY: f64 = 97.0;
const FIRST_SECOND: Duration = Duration::from_secs(1);
/// Reading a runtime's binaries is done by then.
const WARM_UP: Duration = Duration::from_secs(4);
const PERIOD: Duration = Duration::from_secs(14);
/// Of history, in seconds.
const WINDOW: f64 = 10.0;

struct Profilers<'a> {
    scratch: &'a Scratch,
    daemon: Daemon,
    peer: Option<Otel>,
}

/// One program on each CPU.
struct Turn {
    name: String,
    /// In seconds since 1970, from the program's second second.
    times: Range<f64>,
    /// The samples that the frequency gives in the program's CPU time.
    owed: f64,
    ours: Cost,
    theirs: Option<Cost>,
    /// Of the daemon's heap, with the unwind rules of the runtime's binaries and all that history keeps in memory.
    growth: f64,
}

fn now() -> f64 {
    profiler_sys::wall_nanos() as f64 / 1e9
}

impl<'a> Profilers<'a> {
    fn start(scratch: &'a Scratch) -> Self {
        let this = Self {
            scratch,
            daemon: Daemon::start(scratch, "frequency = 97"),
            peer: Otel::start(scratch, FREQUENCY),
        };
        thread::sleep(WARM_UP);
        this
    }

    fn take_turn(&self, name: &str, command: &str, period: Duration) -> Turn {
        // A query takes whole windows of history, so the program's second second begins with one.
        let to_next_window = || Duration::from_secs_f64(WINDOW - now() % WINDOW);
        thread::sleep(Duration::from_secs_f64(
            WINDOW - (now() + FIRST_SECOND.as_secs_f64()) % WINDOW,
        ));
        let heap = self.heap_bytes();
        let work = Work::on_each_cpu(
            self.scratch,
            &[&format!("WORK_SECONDS=600 {command} >/dev/null 2>&1 || true")],
        );
        thread::sleep(to_next_window());
        let (began, busy) = (now(), work.cpu_seconds());
        thread::sleep(WARM_UP);
        let (ours, theirs) = thread::scope(|scope| {
            let measure = |pid: u32| scope.spawn(move || Cost::measure(pid, FREQUENCY, period));
            let (ours, theirs) =
                (measure(self.daemon.0.pid()), self.peer.as_ref().map(|peer| measure(peer.pid())));
            (ours.join().unwrap(), theirs.map(|it| it.join().unwrap()))
        });
        let growth = self.heap_bytes() - heap;
        thread::sleep(to_next_window());
        let owed = (work.cpu_seconds() - busy) * FREQUENCY;
        Turn { name: name.into(), times: began..now(), owed, ours, theirs, growth }
    }

    fn stacks(&self, Turn { times, .. }: &Turn) -> Stacks {
        let time = |seconds: f64| jiff::Timestamp::from_second(seconds.round() as i64).unwrap();
        self.scratch.stacks(&format!("--since {} --until {}", time(times.start), time(times.end)))
    }

    fn heap_bytes(&self) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.daemon.0.pid())).unwrap();
        1024.0 * field(&status, "RssAnon:").unwrap()
    }

    fn native_cost(&self) -> f64 {
        self.scratch.run("gcc -O2 -g $W/split.c -o split");
        let turn = self.take_turn("C", "./split", PERIOD);
        println!("  C");
        report("  CPU a sample in the kernel and the daemon", turn.without_helper(), "µs", None);
        turn.without_helper()
    }
}

impl Turn {
    /// The helper reads a program's symbols once, and so soon after its start that would be most of the cost.
    fn without_helper(&self) -> f64 {
        self.ours.parts[0] + self.ours.parts[1]
    }

    fn report_cost(&self, native: f64) {
        let what =
            format!("  CPU a sample in the kernel ({:.1}) and the daemon", self.ours.parts[0]);
        report(&what, self.without_helper(), "µs", Some(2.0 * native));
        if let Some(theirs) = &self.theirs {
            report(
                "  with the helper, against the peer",
                self.ours.total(),
                "µs",
                Some(theirs.total()),
            );
        }
    }
}

fn percent_cut(stacks: &Stacks) -> f64 {
    stacks.percent("[truncated*")
}

/// The samples in the program's two functions. The peer writes their names in other ways.
fn split(stacks: &Stacks, names: [&str; 2]) -> [f64; 2] {
    let is = |frame: &str, name: &str| {
        frame.to_lowercase().split(['.', '(', ' ', ':', '#', '/']).any(|word| word == name)
    };
    names.map(|name| stacks.count(|frames| frames.iter().any(|it| is(it, name))) as f64)
}

pub fn interpreters() {
    let (scratch, cases) = (Scratch::default(), "$W/interpreted/cases");
    scratch.run(&format!("erlc {cases}.erl"));
    let jit = "-d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M -d opcache.jit=tracing";
    let programs = [
        ("Ruby 3.1", format!("ruby {cases}.rb")),
        ("Ruby 3.1 with YJIT", format!("ruby --yjit {cases}.rb")),
        ("PHP 8.2", format!("php {cases}.php")),
        ("PHP 8.2 with its JIT", format!("php {jit} {cases}.php")),
        ("Perl 5.36", format!("perl {cases}.pl")),
        ("Erlang 25", "env WORK_SECONDS=600.0 erl -noshell +S1 -run cases main".into()),
        ("Lua 5.4", format!("lua5.4 {cases}.lua")),
        ("LuaJIT 2.1", format!("luajit {cases}.lua")),
    ];
    compare(
        &scratch,
        programs.map(|(name, command)| (name.into(), command)).into(),
        ["major", "minor"],
    );
}

pub fn virtual_machines() {
    type Build = fn(&Scratch, u32, &str) -> String;
    const RUNTIMES: [(&str, Build, &[u32]); 3] = [
        ("Java", managed::java, &[8, 11, 17, 21, 25]),
        ("Node", managed::node, &[20, 22, 24, 26]),
        (".NET", managed::dotnet, &[8, 9, 10]),
    ];
    let scratch = Scratch::default();
    let mut programs = Vec::new();
    for (name, build, versions) in RUNTIMES {
        programs
            .extend(versions.iter().map(|it| (format!("{name} {it}"), build(&scratch, *it, ""))));
    }
    compare(&scratch, programs, ["total", "tax"]);
}

/// The case `split` of each program spends three parts of its time in one function, and one in the other.
fn compare(scratch: &Scratch, programs: Vec<(String, String)>, functions: [&str; 2]) {
    let profilers = Profilers::start(scratch);
    let native = profilers.native_cost();
    let take_turn = |(name, command): (String, String)| {
        profilers.take_turn(&name, &format!("{command} split"), PERIOD)
    };
    let turns = Vec::from_iter(programs.into_iter().map(take_turn));
    thread::sleep(Otel::DELAY);
    for turn in turns {
        println!("  {}", turn.name);
        let ours = profilers.stacks(&turn);
        let [total, tax] = split(&ours, functions);
        report("  stacks cut short", percent_cut(&ours), "%", Some(2.0));
        report(
            "  owed samples not named",
            100.0 - 100.0 * (total + tax) / turn.owed,
            "%",
            Some(3.0),
        );
        if let Some(peer) = &profilers.peer {
            let [total, tax] = split(&peer.stacks(scratch, &turn.times), functions);
            report("  the same for the peer", 100.0 - 100.0 * (total + tax) / turn.owed, "%", None);
        }
        report(
            "  error in the split of 3 to 1",
            (100.0 * total / (total + tax) - 75.0).abs(),
            "points",
            Some(3.0),
        );
        turn.report_cost(native);
    }
}

/// Three compilers, started again and again, so that much of what is sampled is new.
pub fn large_programs() {
    const LONG_PERIOD: Duration = Duration::from_secs(24);
    let scratch = Scratch::default();
    let programs = [
        ("javac on java.xml", applications::javac(&scratch, "")),
        ("TypeScript's compiler on itself", applications::typescript("")),
        ("the C# compiler", applications::c_sharp(&scratch)),
    ];
    for (name, command) in programs {
        let profilers = Profilers::start(&scratch);
        let native = profilers.native_cost();
        let turn = profilers.take_turn(name, &command, LONG_PERIOD);
        println!("  {name}");
        let stacks = profilers.stacks(&turn);
        report("  stacks cut short", percent_cut(&stacks), "%", Some(2.0));
        report("  stacks with an unnamed frame", stacks.percent("[unnamed*"), "%", Some(3.0));
        turn.report_cost(native);
        report(
            "  growth of the daemon's heap, for each process",
            turn.growth / MIB / cpus() as f64,
            "MiB",
            Some(10.0),
        );
        report(
            "  mean memory of the daemon, its helper and maps",
            turn.ours.mean_memory,
            "MiB",
            turn.theirs.map(|it| it.mean_memory),
        );
    }
}
