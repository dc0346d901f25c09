//! Attaches the programs that the events need besides the timers. One that fails costs only its own events.

use std::{collections::BTreeMap, fs::File, io::Read};

use anyhow::{Context, Result, anyhow, ensure};
use aya::{
    Btf, Ebpf,
    programs::{Iter, RawTracePoint, raw_trace_point::RawTracePointLinkId},
};
use profiler_common::Offsets;
use profiler_profile::{Event, EventSet};
use profiler_sys::bytes::read;

use crate::{
    Inbox,
    object::{explain_rejection, program},
};

/// What an event needs of the kernel.
#[derive(Default)]
struct Needs {
    /// Each is also the name of its program.
    tracepoints: &'static [&'static str],
    has_census: bool,
    /// A field that some kernels lack, and why they do.
    field: Option<(Field, &'static str)>,
}

type Field = fn(&Offsets) -> bool;

// The kernel program knows events by their positions.
const _: () = {
    use profiler_common::event as index;
    assert!(Event::CPU.index() as u64 == index::CPU);
    assert!(Event::OFF_CPU.index() as u64 == index::OFF_CPU);
    assert!(Event::RUN_QUEUE.index() as u64 == index::RUN_QUEUE);
    assert!(Event::MEMORY.index() as u64 == index::MEMORY);
    assert!(Event::RESIDENT.index() as u64 == index::RESIDENT);
    assert!(Event::OOM_KILLS.index() as u64 == index::OOM_KILLS);
    assert!(Event::ALLOCATED.index() as u64 == index::ALLOC_SPACE);
};

fn needs_of(event: Event) -> Needs {
    const EXIT: &str = "sched_process_exit";
    let needs = |tracepoints, has_census, field| Needs { tracepoints, has_census, field };
    let pages: (Field, _) = (|it| it.mm_pages != 0, "its BTF has no mm_struct.rss_stat");
    let delay: (Field, _) = (|it| it.task_run_delay != 0, "it was built without CONFIG_SCHED_INFO");
    let victim: (Field, _) = (|it| it.signal_oom_mm != 0, "its BTF has no signal_struct.oom_mm");
    match event {
        Event::OFF_CPU => needs(&[EXIT, "sched_waking", "sched_switch"], true, None),
        Event::RUN_QUEUE => needs(&[EXIT, "sched_switch"], false, Some(delay)),
        Event::MEMORY => needs(&["rss_stat"], false, Some(pages)),
        Event::RESIDENT => needs(&[], true, Some(pages)),
        Event::OOM_KILLS => needs(&[EXIT], false, Some(victim)),
        Event::ALLOCATED => needs(&[EXIT], true, None),
        _ => Needs::default(),
    }
}

#[derive(Default)]
pub struct Hooks {
    attached: BTreeMap<&'static str, RawTracePointLinkId>,
    has_census: bool,
}

impl Hooks {
    pub fn attach(&mut self, ebpf: &mut Ebpf, event: Event, offsets: &Offsets) -> Result<()> {
        let Needs { tracepoints, has_census, field } = needs_of(event);
        if let Some((is_there, lack)) = field {
            ensure!(is_there(offsets), "this kernel does not tell of it, as {lack}");
        }
        if has_census && !self.has_census {
            // aya finds the iterator's type only in a reading of its own.
            program::<Iter>(ebpf, "census")?
                .load("task", &Btf::from_sys_fs()?)
                .map_err(explain_rejection)?;
            profiler_sys::release_free_memory();
            self.has_census = true;
        }
        for name in tracepoints {
            if self.attached.contains_key(name) {
                continue;
            }
            let program: &mut RawTracePoint = program(ebpf, name)?;
            if program.fd().is_err() {
                program.load().map_err(explain_rejection)?;
            }
            let link = program
                .attach(name)
                .with_context(|| format!("cannot attach to the tracepoint {name}"))?;
            self.attached.insert(name, link);
        }
        Ok(())
    }

    pub fn keep_only(&mut self, ebpf: &mut Ebpf, events: EventSet) {
        let is_needed =
            |name: &str| events.iter().any(|event| needs_of(event).tracepoints.contains(&name));
        for (name, link) in self.attached.extract_if(.., |name, _| !is_needed(name)) {
            _ = program::<RawTracePoint>(ebpf, name).map(|program| program.detach(link));
        }
    }

    pub fn take_census(&self, ebpf: &mut Ebpf, inbox: &mut Inbox) -> Result<()> {
        let census: &mut Iter = program(ebpf, "census")?;
        let link = census.attach()?;
        let mut file: File = census.take_link(link)?.into_file()?;
        // Half of the kernel's buffer, which then never overflows.
        let (mut piece, mut bytes) = (vec![0; 16 << 10], Vec::new());
        loop {
            match file.read(&mut piece) {
                Ok(0) => break,
                Ok(len) => bytes.extend_from_slice(&piece[..len]),
                // Very many tasks in a row had nothing to say.
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
        let mut rest = bytes.as_slice();
        while let Some(len) = read::<u64>(rest, 0) {
            let record;
            (record, rest) = rest[size_of::<u64>()..]
                .split_at_checked(len as usize)
                .ok_or_else(|| anyhow!("a record is cut off"))?;
            inbox.receive_whole(record);
        }
        Ok(())
    }
}
