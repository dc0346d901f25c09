//! Runs the walk program of a process that has one.
//!
//! Names are copied here, the first time that a function is sampled. By the time the daemon could read
//! them, the function may be freed or the process gone.

use aya_ebpf::{
    helpers::generated::{bpf_probe_read_user, bpf_probe_read_user_str},
    macros::map,
    maps::{Array, LruHashMap},
};
use profiler_common::{
    Attachment, Sample,
    interpreter::{
        Binding, CodePart, FLAGS_SHIFT, FRAMES_A_RECORD, Frame, MAX_PART, MAX_WALK_PROGRAMS,
    },
    mix, record_kind, sample_flag,
    walk_program::{
        Host, LINE_WORDS, MAX_MEASURED, MAX_STEPS, Machine, TAIL_WORDS, WalkProgram, input,
    },
};

use super::{
    memory::{clear, kernel_into, opaque, user_into},
    ring::Ring,
    task::Task,
};

const THREAD_SLOTS: u32 = 4096;
const CODE_SLOTS: u32 = 1 << 15;
/// Three loops, one inside the other, make the most steps. The verifier follows each turn of the innermost.
const STEPS_A_CALL: u32 = 32;
const FAN_OUT: u32 = 64;

/// By [`Sample::image`], or by [`Sample::program`] if the interpreter is part of that. For one process, by its
/// image mixed with its PID.
#[map]
static INTERPRETERS: LruHashMap<u64, Binding> = LruHashMap::with_max_entries(1024, 0);
#[map]
static WALK_PROGRAMS: Array<WalkProgram> = Array::with_max_entries(MAX_WALK_PROGRAMS, 0);
/// By the low bits of a thread's ID, its [`input::MEMO`].
#[map]
static MEMOS: Array<u64> = Array::with_max_entries(THREAD_SLOTS, 0);
/// By some of their bits, the functions that the daemon has been sent.
#[map]
static SENT_CODE: Array<u64> = Array::with_max_entries(CODE_SLOTS, 0);
/// The daemon changes it to have all code sent again.
#[map]
static CODE_EPOCH: Array<u64> = Array::with_max_entries(1, 0);

/// The first two fields are a record as sent.
#[repr(C)]
struct Kernel {
    header: Attachment,
    frames: [Frame; FRAMES_A_RECORD],
    count: u64,
    text: [u8; MAX_MEASURED],
}

#[repr(C)]
pub struct Walk {
    kernel: Kernel,
    machine: Machine,
}

impl Walk {
    /// `None` unless the process is known to run an interpreter. Otherwise, whether its stack is worth copying.
    #[inline(always)]
    pub fn attach_to(&mut self, task: &Task, sample: &mut Sample) -> Option<bool> {
        // SAFETY: the daemon may replace the binding meanwhile, and any value in it is harmless.
        let binding = unsafe {
            match INTERPRETERS.get(sample.image) {
                Some(shared) => {
                    INTERPRETERS.get(mix(sample.image, sample.pid.into())).unwrap_or(shared)
                }
                None => INTERPRETERS.get(sample.program)?,
            }
        };
        let walk_program =
            WALK_PROGRAMS.get(binding.slot).filter(|walk_program| walk_program.id == binding.id)?;
        let memo = MEMOS.get_ptr_mut(sample.tid % THREAD_SLOTS)?;
        sample.flags |= sample_flag::HAS_INTERPRETER | binding.interpreter << FLAGS_SHIFT;
        self.kernel.header =
            Attachment { kind: record_kind::ATTACHMENT, lane: sample.lane, time: sample.time };
        self.kernel.count = 0;
        self.machine.begin(binding.interpreter as u8);

        let epoch = CODE_EPOCH.get(0).copied().unwrap_or(0);
        let (inputs, user) = self.machine.registers.split_at_mut(input::USER.into());
        let user: &mut [u64; (input::COUNT - input::USER) as usize] = user.first_chunk_mut()?;
        kernel_into(user, &raw const sample.registers as u64, 0);
        inputs[usize::from(input::THREAD_POINTER)] = task.thread_pointer();
        inputs[usize::from(input::STACK_END)] = sample.stack_end;
        inputs[usize::from(input::SALT)] = mix(mix(sample.image, sample.uid.into()), epoch);
        // SAFETY: the slot is in a map.
        inputs[usize::from(input::MEMO)] = unsafe { *memo };
        for (register, distance) in
            inputs[input::ADDRESSES.into()..].iter_mut().zip(&binding.addresses)
        {
            *register = distance.wrapping_add(sample.code_start);
        }

        walk_to_end(self, walk_program);
        // SAFETY: as above.
        unsafe { *memo = self.machine.registers[usize::from(input::MEMO)] };
        if !self.kernel.flush() || self.machine.is_cut() {
            sample.flags |= sample_flag::INTERPRETER_CUT;
        }
        Some(self.machine.registers[usize::from(input::STACK_END)] != sample.registers.sp)
    }
}

/// The verifier checks an exported function once, and not at each call, so these take it little time
/// however many steps they make. It lets their pointers be null. Each returns 0 once the walk has ended.
macro_rules! repeat {
    ($name:ident, $times:expr, $inner:ident) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(walk: *mut Walk, walk_program: *const WalkProgram) -> u64 {
            for _ in 0..opaque($times.into()).min($times.into()) {
                if $inner(walk, walk_program) == 0 {
                    return opaque(0);
                }
            }
            opaque(1)
        }
    };
}
repeat!(walk_to_end, MAX_STEPS / FAN_OUT / STEPS_A_CALL, walk_far);
repeat!(walk_far, FAN_OUT, walk_on);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_on(walk: *mut Walk, walk_program: *const WalkProgram) -> u64 {
    if walk.is_null() || walk_program.is_null() {
        return opaque(0);
    }
    for _ in 0..opaque(STEPS_A_CALL.into()).min(STEPS_A_CALL.into()) {
        // SAFETY: they are the references of `attach_to`, which waits for this.
        if !unsafe { (*walk).machine.try_step_alone(&*walk_program) }
            && walk_one_step(walk, walk_program) == 0
        {
            return opaque(0);
        }
    }
    opaque(1)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_one_step(walk: *mut Walk, walk_program: *const WalkProgram) -> u64 {
    // SAFETY: they are the references of `attach_to`, which waits for this.
    let (Some(walk), Some(walk_program)) = (unsafe { (walk.as_mut(), walk_program.as_ref()) })
    else {
        return 0;
    };
    walk.machine.step_with(walk_program, &mut walk.kernel).into()
}

impl Kernel {
    #[inline(always)]
    fn flush(&mut self) -> bool {
        let count = core::mem::take(&mut self.count);
        // Older verifiers follow a mask, but lose track of a comparison.
        let last = opaque(count.wrapping_sub(1)) as usize % FRAMES_A_RECORD;
        let len = size_of::<Attachment>() + (last + 1) * size_of::<Frame>();
        // SAFETY: the header and the frames are adjacent, and the length stays within them.
        count == 0
            || Ring::of_this_cpu()
                .is_some_and(|it| unsafe { it.send((&raw mut *self).cast(), len, false) })
    }
}

impl Host for Kernel {
    #[inline(always)]
    fn read_line(&mut self, line: &mut [u64; LINE_WORDS], address: u64) -> bool {
        let len = size_of_val(line) as u32;
        // SAFETY: the helper writes the whole line, with zeroes on failure.
        unsafe { bpf_probe_read_user(line.as_mut_ptr().cast(), len, address as *const _) == 0 }
    }

    #[inline(always)]
    fn read_tail(&mut self, tail: &mut [u64; TAIL_WORDS], address: u64, len: u64) -> bool {
        tail.iter_mut().for_each(clear);
        user_into(tail, address, len)
    }

    #[inline(always)]
    fn measure(&mut self, address: u64) -> Option<u64> {
        let text = self.text.as_mut_ptr().cast();
        // SAFETY: the helper writes no more than the buffer holds.
        let copied =
            unsafe { bpf_probe_read_user_str(text, MAX_MEASURED as u32, address as *const _) };
        u64::try_from(copied - 1).ok()
    }

    #[inline(always)]
    fn is_sent(&mut self, code: u64) -> bool {
        SENT_CODE.get((code >> 32) as u32 % CODE_SLOTS) == Some(&code)
    }

    #[inline(always)]
    fn set_sent(&mut self, code: u64) {
        if let Some(slot) = SENT_CODE.get_ptr_mut((code >> 32) as u32 % CODE_SLOTS) {
            // SAFETY: the slot is in a map. A race between CPUs costs only a second copy.
            unsafe { *slot = code };
        }
    }

    #[inline(always)]
    fn send(&mut self, part: &CodePart, address: u64) -> bool {
        let Some(ring) = Ring::of_this_cpu() else { return false };
        let sent = match part.len {
            0..=104 => send_bytes::<104>(&ring, part, address),
            105..=1000 => send_bytes::<1000>(&ring, part, address),
            _ if ring.has_room_for(MAX_PART) => send_bytes::<MAX_PART>(&ring, part, address),
            _ => None,
        };
        sent == Some(true)
    }

    #[inline(always)]
    fn add_frame(&mut self, frame: &Frame) -> bool {
        self.frames[opaque(self.count) as usize % FRAMES_A_RECORD] = *frame;
        self.count += 1;
        self.count < FRAMES_A_RECORD as u64 || self.flush()
    }
}

#[inline(always)]
fn send_bytes<const CLASS: u64>(ring: &Ring, header: &CodePart, address: u64) -> Option<bool> {
    ring.write(size_of::<CodePart>() + CLASS as usize, |record: *mut CodePart| {
        let len = opaque(header.len.into());
        // SAFETY: the reservation is a header and `CLASS` bytes, and `len` is checked against it.
        unsafe {
            record.write(*header);
            len == 0
                || len <= CLASS
                    && bpf_probe_read_user(record.add(1).cast(), len as u32, address as *const _)
                        == 0
        }
    })
}
