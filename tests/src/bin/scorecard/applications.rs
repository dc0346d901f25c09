//! Compilers and tools of seven runtimes: how much CPU time they take, and where it goes.

use profiler_tests::{Scratch, Stacks, applications, margin};

use crate::{
    card::{Card, Verdict},
    peers,
};

const FREQUENCY: u32 = 499;
/// As shares of the whole. Two profilers differ by this much besides chance, as one may count time in the kernel.
const BIAS: f64 = 0.03;
/// Of the samples. The start and the end of a program have other stacks than its work.
const MAX_CUT: f64 = 0.02;
const MAX_UNNAMED: f64 = 0.03;

struct Recorded {
    scratch: Scratch,
    stacks: Stacks,
}

fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap()
}

/// Overloads and namesakes count as one.
fn without_parameters(mut stacks: Stacks) -> Stacks {
    for name in stacks.0.iter_mut().flat_map(|(frames, _)| frames) {
        name.truncate(name.split('(').next().unwrap().trim_end().len());
    }
    stacks
}

/// Records a command, and asks what can be known without another profiler. `root` is in every stack that has `work`.
fn record(card: &mut Card, scratch: Scratch, command: &str, [root, work]: [&str; 2]) -> Recorded {
    // A compiler's verdict on its input does not matter.
    scratch.write("command", format!("{command} >output 2>&1 || true"));
    let timed = "/usr/bin/time --format '%U %S' --output seconds sh command";
    let stacks = scratch.record_with(&format!("--frequency {FREQUENCY}"), timed);
    let stacks = without_parameters(stacks);

    let top = scratch.json("top --input out.pb");
    let [ours, lost] = ["total", "lost_samples"].map(|field| top[field].as_f64().unwrap());
    let known: f64 =
        scratch.read("seconds").split_whitespace().map(|it| it.parse::<f64>().unwrap()).sum();
    let admitted = lost / f64::from(FREQUENCY);
    card.add(
        Verdict::of_error(ours - known, BIAS * known, admitted),
        "How much CPU time does it take?",
        &format!("{ours:.2} s; the kernel counts {known:.2} s"),
    );

    let working = stacks.only(|frames| frames.iter().any(|it| it == work));
    let [rooted, cut] = [&format!("{root};*;{work}"), "[truncated*"].map(|it| working.percent(it));
    card.add(
        Verdict::of_error(100.0 - rooted, 100.0 * MAX_CUT, cut),
        &format!("Is {} reached from {}?", short(work), short(root)),
        &format!("in {rooted:.1}% of {} samples; {cut:.1}% are marked as cut", working.total()),
    );

    let unnamed = stacks.percent("[unnamed*");
    card.add(
        Verdict::of_error(unnamed, 100.0 * MAX_UNNAMED, unnamed),
        "What is its generated code called?",
        &format!("{unnamed:.1}% of the stacks have an unnamed frame"),
    );
    Recorded { scratch, stacks }
}

impl Recorded {
    /// Compares each phase's share of the time that all of them take. None may call another.
    fn compare_phases(&self, card: &mut Card, (peer, theirs): (&str, Stacks), phases: &[&str]) {
        let all = [&self.stacks, &without_parameters(theirs)]
            .map(|stacks| Vec::from_iter(phases.iter().map(|it| stacks.with(it))));
        let totals = all.each_ref().map(|counts| counts.iter().sum::<u64>());
        assert!(totals[1] >= 100, "{peer} has only {} samples of {phases:?}", totals[1]);
        let admitted = self.stacks.with("[truncated*") as f64 / totals[0] as f64;
        for (index, phase) in phases.iter().enumerate() {
            let [ours, known] = [0, 1].map(|side| all[side][index] as f64 / totals[side] as f64);
            let chance = margin(known, totals[0]).hypot(margin(known, totals[1]));
            card.add(
                Verdict::of_error(ours - known, BIAS + chance, admitted),
                &format!("What is the share of {}?", short(phase)),
                &format!(
                    "{:.1}%; {peer} has {:.1}% ± {:.1}",
                    100.0 * ours,
                    100.0 * known,
                    100.0 * chance
                ),
            );
        }
    }
}

pub fn javac(card: &mut Card) {
    let scratch = Scratch::default();
    let recorder = "-J-XX:StartFlightRecording:filename=own.jfr,settings=profile -J-XX:FlightRecorderOptions:stackdepth=2048";
    let command = applications::javac(&scratch, recorder);
    let phases = ["parseFiles", "enterTrees", "attribute", "flow", "generate"]
        .map(|name| format!("com.sun.tools.javac.main.JavaCompiler.{name}"));
    let recorded = record(card, scratch, &command, ["JavaMain", &phases[2]]);
    let theirs = peers::flight_recorder(&recorded.scratch, "own.jfr");
    recorded.compare_phases(card, ("JFR", theirs), &phases.each_ref().map(String::as_str));
}

pub fn typescript(card: &mut Card) {
    let command = applications::typescript("--cpu-prof --cpu-prof-name own.json");
    let recorded = record(card, Scratch::default(), &command, ["node::Start", "checkSourceFile"]);
    let theirs = peers::node(&recorded.scratch, "own.json");
    let phases = ["createSourceFile", "bindSourceFile", "checkSourceFile"];
    recorded.compare_phases(card, ("--cpu-prof", theirs), &phases);
}

pub fn c_sharp(card: &mut Card) {
    let scratch = Scratch::default();
    let command = applications::c_sharp(&scratch);
    let work = "Microsoft.CodeAnalysis.CSharp.MethodCompiler.CompileMethod";
    let root = "Microsoft.CodeAnalysis.CSharp.MethodCompiler.CompileNamedType";
    record(card, scratch, &command, [root, work]);
}

pub fn python(card: &mut Card) {
    // With `--nonblocking` it drops the stacks that change while it reads them, which are mostly those of one phase.
    let spy = "$T/pypi/bin/py-spy record --rate 199 --nolineno --format raw --output own.txt";
    let command = format!(
        "/usr/bin/python3 -m lib2to3 /usr/lib/python3.11/asyncio /usr/lib/python3.11/email /usr/lib/python3.11/xml /usr/lib/python3.11/unittest >output 2>&1 &
         sleep 0.2; {spy} --pid $! >spy 2>&1; wait"
    );
    let path = ["<module>", "RefactoringTool.refactor_tree"];
    let recorded = record(card, Scratch::default(), &command, path);
    let theirs = Stacks::parse(&recorded.scratch.read("own.txt"));
    recorded.compare_phases(card, ("py-spy", theirs), &["Driver.parse_tokens", path[1]]);
}

pub fn ruby(card: &mut Card) {
    let command = "rdoc --quiet --output html /usr/lib/ruby/3.1.0/rubygems";
    record(card, Scratch::default(), command, ["RDoc::RDoc#document", "RDoc::Parser::Ruby#scan"]);
}

pub fn perl(card: &mut Card) {
    let command =
        "cat /usr/share/perl/5.36/*/*.pm /usr/share/perl/5.36/*.pm | pod2man --errors=none";
    let path = ["Pod::Simple::parse_from_file", "Pod::Simple::BlackBox::parse_lines"];
    record(card, Scratch::default(), command, path);
}

pub fn go(card: &mut Card) {
    let command = "$(go env GOROOT)/bin/gofmt -l -cpuprofile own.pb $(go env GOROOT)/src/cmd/";
    let recorded = record(card, Scratch::default(), command, ["runtime.goexit", "main.format"]);
    let theirs = peers::go(&recorded.scratch, "own.pb");
    recorded.compare_phases(card, ("Go's profiler", theirs), &["main.parse", "main.format"]);
}
