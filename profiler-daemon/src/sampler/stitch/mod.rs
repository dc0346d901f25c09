//! Gives the workers of OpenMP and TBB the callers of the thread that opened their region.
//!
//! A stitched stack is the opener's callers, a joint, and then the worker's whole own stack, so
//! that a query can show either. Samples of a parallel program are held for a moment, because the
//! evidence for one may come after it.

mod program;
mod shape;

use std::{collections::VecDeque, sync::Arc};

use profiler_analysis::{parallel::Joint, profile::FrameKind};
use rustc_hash::FxHashMap;

use self::{program::Program, shape::Shape};
use crate::{
    event::Event,
    sample::{Frame, Module, Sample},
    sys::NANOS_PER_SECOND,
};

pub const HOLD_NANOS: i64 = NANOS_PER_SECOND * 3 / 4;
const ACTIVE_NANOS: i64 = 10 * NANOS_PER_SECOND;
const MAX_HELD_FRAMES: usize = 400_000;
const MAX_PROGRAMS: usize = 4096;
/// Of all programs together, the sleeping threads that may be looked at in a second.
const LOOKS_A_SECOND: i64 = 200;

pub struct Stitcher {
    /// By PID.
    programs: FxHashMap<u32, Program>,
    held: VecDeque<(Sample, Shape)>,
    held_frames: usize,
    /// In the order of [`Joint::ALL`].
    joints: [Arc<Module>; Joint::ALL.len()],
    /// Until when the looks that were asked for have used up the allowance.
    looked_until: i64,
    pub cpus: u32,
}

impl Default for Stitcher {
    fn default() -> Self {
        let (programs, held) = Default::default();
        let joints = Joint::ALL.map(|joint| Module::marker(joint.frame_name()));
        Self { programs, held, held_frames: 0, joints, looked_until: 0, cpus: 1 }
    }
}

impl Stitcher {
    /// Passes the sample to `out` unless it is held. Returns whether to look at the sleeping
    /// threads of its process, which has `threads` in all.
    pub fn add(&mut self, sample: Sample, threads: usize, out: &mut Vec<Sample>) -> bool {
        let (pid, shape) =
            (sample.task.pid, Shape::of(&sample.frames, sample.tid == sample.task.pid));
        let is_known = self.programs.get(&pid).is_some_and(|it| it.is_of(&sample.task));
        if !is_known && !shape.levels.is_empty() && self.programs.len() < MAX_PROGRAMS {
            self.programs.insert(pid, Program::new(&sample));
        }
        let Some(program) = self.programs.get_mut(&pid) else {
            out.push(sample);
            return false;
        };
        if sample.event == Event::CPU {
            program.period = sample.weight as i64;
        }
        program.observe(sample.time, sample.tid, &sample.frames, &shape);
        let may_look = self.looked_until < sample.time + NANOS_PER_SECOND;
        let wants_look = may_look && program.wants_look(sample.time, &shape, threads);
        if wants_look {
            let cost = threads.min(crate::process::sleepers::MAX_THREADS) as i64;
            self.looked_until =
                self.looked_until.max(sample.time) + cost * NANOS_PER_SECOND / LOOKS_A_SECOND;
        }
        if shape.levels.is_empty() {
            out.push(sample);
        } else {
            self.held_frames += sample.frames.len();
            self.held.push_back((sample, shape));
        }
        wants_look
    }

    /// Whether a parallel program has run lately.
    pub fn is_active(&self, now: i64) -> bool {
        self.programs.values().any(|program| (now - program.last_seen).abs() < ACTIVE_NANOS)
    }

    /// Takes the stack of a sleeping thread as evidence.
    pub fn observe_sleeper(&mut self, (pid, tid): (u32, u32), time: i64, frames: &[Frame]) {
        if let Some(program) = self.programs.get_mut(&pid) {
            let shape = Shape::of(frames, tid == pid);
            // It has no frames of Python or names of generated code, so a sampled opener tells more.
            let is_poor = frames
                .iter()
                .any(|it| it.module.info.is_interpreter || it.module.info.kind == FrameKind::Jit);
            if !(is_poor
                && shape
                    .levels
                    .first()
                    .and_then(|it| it.site)
                    .is_some_and(|site| program.knows(site)))
            {
                program.observe(time, tid, frames, &shape);
            }
        }
    }

    pub fn thread_exited(&mut self, pid: u32, tid: u32, time: i64) {
        if let Some(program) = self.programs.get_mut(&pid) {
            program.thread_exited(tid, time);
        }
    }

    /// Hands on the samples that have been held for `hold` by `now`, or all without it.
    pub fn release(&mut self, now: i64, hold: Option<i64>, out: &mut Vec<Sample>) {
        // The distance is taken either way, as the clock may have been set back.
        let is_due = |time: i64| hold.is_none_or(|hold| (now - time).abs() > hold);
        while let Some((mut sample, shape)) =
            self.held.pop_front_if(|(it, _)| is_due(it.time) || self.held_frames > MAX_HELD_FRAMES)
        {
            self.held_frames -= sample.frames.len();
            let program = self.programs.get_mut(&sample.task.pid);
            if let Some(program) = program.filter(|it| it.is_of(&sample.task)) {
                let joint = |joint: Joint| Frame::whole(&self.joints[joint as usize]);
                program.finish(&mut sample, &shape, self.cpus, joint);
            }
            out.push(sample);
        }
    }

    /// Forgets old evidence, and with it the files that its frames keep open.
    pub fn sweep(&mut self, now: i64, is_alive: impl Fn(u32) -> bool) {
        let oldest_held = self.held.front().map_or(now, |(sample, _)| sample.time);
        self.programs.retain(|pid, program| {
            program.forget_before(oldest_held.min(now) - HOLD_NANOS);
            is_alive(*pid) || program.last_seen >= oldest_held
        });
    }
}
