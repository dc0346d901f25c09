//! Writes the x86-64 code between a hook and the agent.

use profiler_agent::{STUB_MARK, call, verdict};

use crate::sites::{JUMP_LEN, Site};

const JUMP: &[u8] = b"\xe9";
const JUMP_IF_BELOW: &[u8] = b"\x0f\x82";
const JUMP_IF_EQUAL: &[u8] = b"\x0f\x84";
const JUMP_UNLESS_EQUAL: &[u8] = b"\x0f\x85";
/// The indices of [`Installed::entries`](profiler_agent::Installed::entries).
const BEFORE_CALL: u64 = 0;
const IN_CHILD: u64 = 1;

/// The stubs of one binary. They begin with the addresses of the agent's entries.
pub struct Stubs {
    address: u64,
    pub code: Vec<u8>,
    /// What leads to them, each with where it goes.
    pub jumps: Vec<(u64, Vec<u8>)>,
}

/// An instruction at `from` that ends with its distance to `to`. `None` if that is too far.
fn relative(opcode: &[u8], from: u64, to: u64) -> Option<Vec<u8>> {
    let distance = to.wrapping_sub(from + opcode.len() as u64 + 4).cast_signed();
    Some([opcode, &i32::try_from(distance).ok()?.to_le_bytes()].concat())
}

impl Stubs {
    pub fn new(address: u64, entries: [u64; 2]) -> Self {
        Self { address, code: bytemuck::bytes_of(&entries).into(), jumps: Vec::new() }
    }

    fn end(&self) -> u64 {
        self.address + self.code.len() as u64
    }

    fn branch(&mut self, opcode: &[u8], target: u64) -> Option<()> {
        self.code.extend(relative(opcode, self.end(), target)?);
        Some(())
    }

    fn begin(&mut self, hook: u64) -> Option<()> {
        let jump = relative(JUMP, hook, self.end()).filter(|it| it.len() == JUMP_LEN)?;
        self.jumps.push((hook, jump));
        Some(())
    }

    /// The hooked code may keep data in the 128 bytes below the stack pointer.
    fn call(&mut self, entry: u64) -> Option<()> {
        // lea rsp, [rsp-128]; call [ENTRY]; lea rsp, [rsp+128]
        self.code.extend(b"\x48\x8d\x64\x24\x80");
        self.branch(b"\xff\x15", self.address + 8 * entry)?;
        self.code.extend(b"\x48\x8d\xa4\x24\x80\0\0\0");
        Some(())
    }

    /// A call that the agent leaves alone is made by its own instruction, where unwinders and debuggers expect it.
    pub fn add_site(&mut self, address: u64, site: &Site) -> Option<()> {
        let instruction = address + site.lead.len() as u64;
        let after = instruction + 2;
        self.begin(address)?;
        self.code.extend(site.lead_moved_by(self.end().wrapping_sub(address).cast_signed())?);
        self.call(BEFORE_CALL)?;
        // cmp ecx, PLAIN
        self.code.extend([0x83, 0xf9, verdict::PLAIN as u8]);
        self.branch(JUMP_IF_EQUAL, instruction)?;
        self.branch(JUMP_IF_BELOW, after)?;
        // syscall; MARK; test rax, rax
        self.code.extend([&b"\x0f\x05"[..], &STUB_MARK, b"\x48\x85\xc0"].concat());
        self.branch(JUMP_UNLESS_EQUAL, after)?;
        self.call(IN_CHILD)?;
        self.branch(JUMP, after)
    }

    /// Its callers may know that the function is empty, and so keep any register across it.
    pub fn add_loader_hook(&mut self, address: u64) -> Option<()> {
        self.begin(address)?;
        // push rax; push rcx; push r11; mov eax, LOADER
        self.code.extend([&b"\x50\x51\x41\x53\xb8"[..], &call::LOADER.to_le_bytes()].concat());
        self.call(BEFORE_CALL)?;
        // pop r11; pop rcx; pop rax; ret
        self.code.extend(b"\x41\x5b\x59\x58\xc3");
        Some(())
    }
}
