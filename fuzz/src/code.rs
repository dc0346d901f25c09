//! Entry points for machine code, and for what the helper and the counting read in a binary.

use profiler_binary::{
    elf::Elf,
    load::{Identity, Layout},
    open::Root,
};
use profiler_counting::{Plan, Wanted};
use profiler_machine_code::{data_flow, loops};
use profiler_profile::code::{Architecture, FunctionCode};

/// Reads the bytes as code of each processor. Returns the number of loops found.
pub fn machine_code(bytes: &[u8]) -> usize {
    const ADDRESS: u64 = 0x1000;
    // More would only make each run slower.
    let bytes = &bytes[..bytes.len().min(512)];
    let code_at = |address: u64| bytes.get(address.checked_sub(ADDRESS)? as usize..);
    let loops_of = |cpu: &dyn profiler_cpu::Cpu| {
        for address in ADDRESS..ADDRESS + 8 {
            _ = cpu.scan(address, address % 8 >= 4, &code_at);
            cpu.signal_return_around(address, &code_at);
            cpu.call_ending_at(address, &code_at);
        }
        cpu.follow(bytes, None);
        cpu.follow(bytes, Some(cpu.frame_of_size(64)));

        let code = FunctionCode {
            architecture: Architecture(cpu.name().into()),
            address: ADDRESS,
            bytes: bytes.into(),
            ..FunctionCode::default()
        };
        let (instructions, effects) =
            (profiler_machine_code::instructions(&code), profiler_machine_code::effects(&code));
        assert_eq!(effects.len(), instructions.len());
        assert_eq!(profiler_machine_code::disassemble(&code).len(), instructions.len());
        let (found, successors) = (loops::find(&instructions), loops::successors(&instructions));
        found.iter().for_each(|it| drop(data_flow::of_loop(&effects, &successors, it)));
        found.len()
    };
    profiler_cpu::ALL.into_iter().map(loops_of).sum()
}

/// Has the helper's readers name functions all over a binary, and plans their counters.
/// Returns the names found, and whether there is a plan.
pub fn debug_info(bytes: &[u8]) -> Option<(Vec<String>, bool)> {
    const PROBES: u64 = 64;
    let hull = Layout::of(&Elf::parse(&bytes).ok()?).hull();
    let stride = hull.end.wrapping_sub(hull.start) / PROBES;
    let addresses = Vec::from_iter((0..PROBES).map(|it| hull.start.wrapping_add(it * stride)));
    let copy = profiler_sys::copy_to_memory(bytes).ok()?;
    let path = profiler_sys::fd_path(&copy);
    let file = Root::default().open(&path).ok()?;

    let (functions, found) =
        profiler_symbolize::helper::read_unconfined(file.reader().ok()?, &addresses, "main");
    let identity = Identity::read(&file).ok()?;
    let wanted =
        Wanted { path, file: &file, identity: &identity, functions: functions.iter().collect() };
    let is_planned = Plan::new(vec![wanted]).is_ok();
    let sources = functions.iter().flat_map(|code| &code.functions).map(|it| it.name.clone());
    let callees = functions.iter().flat_map(|code| code.callees.values().flat_map(|it| &it.name));
    Some((sources.chain(callees.cloned()).chain(found.entries.into_values()).collect(), is_planned))
}
