//! The pipeline without a kernel: events and a clock go in, and samples come out.

use std::path::Path;

use bytemuck::Zeroable;
use profiler_capture::{
    RawSample,
    sideband::{Change, ProcessEvent},
};
use profiler_common::UserRegisters;
use profiler_cpu::StepError;
use profiler_profile::{FrameKind, Function, key};
use profiler_runtimes::{Context, Detection, Instance, Runtime, Stack, StackFrame};
use profiler_sample::{Frame, NamedFunction, Sample};
use profiler_settings::Rules;
use profiler_sys::{
    SECOND,
    proc::{FileId, Region},
};
use profiler_unwind::{Cursor, Step};

use crate::Stepper;

/// Above any real one.
const PID: u32 = 1 << 23;
const CODE: u64 = 0x10_000;
const STACK: u64 = 0x7000_0000;

/// A runtime whose generated frames are two words, and keep no frame pointer. The function in the first 256
/// bytes of its code is the root, and the others have one inlined into them.
struct Toy;

impl Runtime for Toy {
    fn attach(
        &mut self,
        detection: &Detection<'_>,
        _: &mut Context<'_>,
    ) -> Option<Box<dyn Instance>> {
        detection
            .module
            .filter(|module| module.info.kind == FrameKind::Jit)
            .map(|_| Box::new(Self) as _)
    }
}

impl Instance for Toy {
    fn step(
        &mut self,
        frame: &mut StackFrame,
        cursor: &Cursor<'_>,
        _: &mut Context<'_>,
    ) -> Option<Result<Step, StepError>> {
        let number = (frame.ip - CODE) / 0x100;
        let function = match number {
            0 => NamedFunction::new(Function::named("root")),
            _ => NamedFunction::inlined(
                Function::named("small").into(),
                vec![(Function::named(&format!("f{number}")).into(), 7)],
            ),
        };
        frame.frame = Frame::named(&frame.frame.module, &function, 1);
        let caller = |ip: u64| Step::Call(cursor.registers.with_sp(frame.sp + 16).with_ip(ip));
        Some(if number == 0 { Ok(Step::Root) } else { cursor.stack.word(frame.sp + 8).map(caller) })
    }

    fn complete(&mut self, stack: &mut Stack, _: &mut Context<'_>) {
        stack.labels.add("depth", stack.frames.len());
    }
}

fn with_toy(rules: Rules) -> Stepper {
    Stepper::new(rules, |_| vec![Box::new(Toy)])
}

impl Stepper {
    fn event(&mut self, time: u64, change: Change) {
        self.pipeline.inbox.events.push(ProcessEvent { time, change });
    }

    /// An inode of 0 makes it generated code.
    fn map(&mut self, time: u64, path: &str, inode: u64) {
        let file = FileId { inode, ..FileId::default() };
        let region = Region {
            start: CODE,
            end: CODE + 0x1000,
            offset: 0,
            file,
            path: Path::new(path).into(),
        };
        self.event(time, Change::Map { pid: PID, region });
    }

    /// Function 2, called by function 1, called by the root.
    fn sample(&mut self, time: u64, uid: u32) {
        let registers = UserRegisters { ip: CODE + 0x210, sp: STACK, ..UserRegisters::default() };
        let process_name = *b"toy\0\0\0\0\0\0\0\0\0\0\0\0\0";
        let header = profiler_common::Sample {
            pid: PID,
            tid: PID,
            uid,
            time,
            weight: 10,
            process_name,
            registers,
            ..Zeroable::zeroed()
        };
        let mut raw = RawSample::new(header);
        raw.stack.push(STACK, bytemuck::cast_slice(&[0, CODE + 0x110, 0, CODE + 0x10]));
        self.pipeline.inbox.samples.push(raw);
    }
}

fn describe(sample: &Sample) -> String {
    let names = |frame: &Frame| match &frame.function {
        Some(named) => named
            .inlined_into
            .iter()
            .rev()
            .map(|(it, _)| it)
            .chain([&named.function])
            .map(|it| it.name.clone())
            .collect(),
        None => vec![frame.module.info.path.clone()],
    };
    sample.frames.iter().flat_map(names).collect::<Vec<String>>().join(";")
}

#[test]
fn a_runtime_steps_over_its_own_frames_and_makes_several_of_one() {
    let mut stepper = with_toy(Rules::default());
    stepper.map(1, "//anon", 0);
    stepper.sample(2, 0);
    let samples = stepper.advance_with_workers(3);
    assert_eq!(Vec::from_iter(samples.iter().map(describe)), ["root;f1;small;f2;small"]);
    assert_eq!(
        (samples[0].time, samples[0].weight, samples[0].task.labels.get(key::PROCESS)),
        (1002, 10, Some("toy"))
    );
    assert_eq!(Vec::from_iter(samples[0].labels.iter()), [("depth", "3")]);
}

#[test]
fn a_sample_sees_the_mappings_of_its_own_time_in_whatever_order_they_came() {
    let mut stepper = with_toy(Rules::default());
    for time in [50, 30, 10] {
        stepper.sample(time, 0);
    }
    stepper.event(40, Change::Exec { pid: PID, name: [0; 16] });
    stepper.map(20, "//anon", 0);
    let mut samples = stepper.advance_with_workers(45);
    assert_eq!(samples.len(), 2, "the third is later than the drain");
    samples.extend(stepper.advance_with_workers(60));
    let is_whole = |sample: &Sample| describe(sample).starts_with("root;");
    assert_eq!(Vec::from_iter(samples.iter().map(is_whole)), [false, true, false]);
}

#[test]
fn a_sample_waits_for_a_slow_binary_and_is_then_cut_and_counted() {
    let mut stepper = with_toy(Rules::default());
    stepper.map(1, "/on/a/hung/mount", 7);
    stepper.sample(2, 0);
    assert!(stepper.advance(3).is_empty() && stepper.advance(9 * SECOND).is_empty());
    assert_eq!([2, 3].map(|asked| stepper.pipeline.count_unfinished(asked)), [0, 1]);
    let stacks = Vec::from_iter(stepper.advance(11 * SECOND).iter().map(describe));
    assert_eq!(stacks, ["[truncated: binary unreadable];/on/a/hung/mount"]);
    assert_eq!(stepper.health.truncated.iter().map(|it| it.get()).sum::<u64>(), 1);
}

#[test]
fn an_excluded_sample_is_dropped_and_counted() {
    let exclude = serde_json::from_str(r#"{"users": [5]}"#).unwrap();
    let mut stepper = with_toy(Rules { exclude, ..Rules::default() });
    stepper.map(1, "//anon", 0);
    stepper.sample(2, 5);
    stepper.sample(3, 6);
    let users = Vec::from_iter(stepper.advance_with_workers(4).iter().map(|it| it.task.uid));
    assert_eq!((users, stepper.health.excluded.get()), (vec![6], 1));
}

#[test]
fn the_watermark_waits_for_a_slow_binary_and_never_goes_back() {
    let mut stepper = with_toy(Rules::default());
    stepper.map(1, "/on/a/hung/mount", 7);
    stepper.sample(3 * SECOND + SECOND / 2, 0);
    let steps = [(2, None), (4, None), (9, Some(0)), (20, Some(18 * SECOND)), (22, None)];
    let found = steps.map(|(second, outside)| {
        let samples = stepper.advance(second * SECOND).len();
        (samples, stepper.pipeline.advance_watermark(outside) / SECOND)
    });
    assert_eq!(found, [(0, 1), (0, 3), (0, 3), (1, 18), (0, 21)]);
}
