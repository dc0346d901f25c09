//! Finds the places in x86-64 code at which the hooked system calls are made.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use profiler_agent::call;

/// A jump takes the place of so many bytes.
pub const JUMP_LEN: usize = 5;
const SYSTEM_CALL: &[u8] = b"\x0f\x05";
/// The farthest that a call's number is set before the call.
const MAX_LEAD: usize = 48;
/// Every C library makes this call when it starts.
const SET_TID_ADDRESS: u32 = 218;

/// Code that does not just set a number, each with the number if it has one. No branch leads into its middle.
const IDIOMS: [(&[u8], Option<u32>); 3] = [
    // glibc's `syscall`: mov r9, [rsp+8]; syscall
    (b"\x4c\x8b\x4c\x24\x08\x0f\x05", None),
    // Go's `Syscall6`: mov rsi, rcx; mov rdi, rbx; syscall
    (b"\x48\x89\xce\x48\x89\xdf\x0f\x05", None),
    // musl's `__clone`: xor eax, eax; mov al, 56; mov r11, rdi
    (b"\x31\xc0\xb0\x38\x49\x89\xfb", Some(call::CLONE)),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Site {
    pub address: u64,
    /// The instructions from there up to the system call, which do not branch.
    pub lead: Vec<u8>,
}

impl Site {
    /// The lead, for a place that is `distance` bytes after its own. `None` if that is too far from what it refers to.
    pub fn lead_moved_by(&self, distance: i64) -> Option<Vec<u8>> {
        let (mut decoder, mut moved) =
            (Decoder::new(64, &self.lead, DecoderOptions::NONE), self.lead.clone());
        while decoder.can_decode() {
            let instruction = decoder.decode();
            if instruction.is_ip_rel_memory_operand() {
                let at = instruction.ip() as usize
                    + decoder.get_constant_offsets(&instruction).displacement_offset();
                let field = moved.get_mut(at..)?.first_chunk_mut()?;
                *field = i32::try_from(i64::from(i32::from_le_bytes(*field)) - distance)
                    .ok()?
                    .to_le_bytes();
            }
        }
        Some(moved)
    }
}

#[derive(Default)]
pub struct Sites {
    pub hooked: Vec<Site>,
    /// Whether the code is a C library or Go's runtime, so that the program's handlers are set through it.
    pub is_runtime: bool,
}

impl Sites {
    /// For the C library's function `syscall`, whose `code` makes any call by its number.
    pub fn add_any_call(&mut self, address: u64, code: &[u8]) -> Option<()> {
        let all = Vec::from_iter(Decoder::new(64, code, DecoderOptions::NONE));
        let end = all.iter().find(|it| it.mnemonic() == Mnemonic::Syscall)?.ip() as usize;
        let start = all.iter().map(|it| it.ip() as usize).rfind(|it| it + JUMP_LEN <= end)?;
        let is_straight = all
            .iter()
            .take_while(|it| (it.ip() as usize) < end)
            .all(|it| it.flow_control() == FlowControl::Next);
        let is_new =
            !self.hooked.iter().any(|it| it.address + it.lead.len() as u64 == address + end as u64);
        (is_straight && is_new).then(|| {
            self.hooked
                .push(Site { address: address + start as u64, lead: code[start..end].into() })
        })
    }

    pub fn add(&mut self, address: u64, code: &[u8], is_counting: bool) {
        for end in memchr::memmem::find_iter(code, SYSTEM_CALL) {
            let mut starts = (end.saturating_sub(MAX_LEAD)..=end.saturating_sub(JUMP_LEN)).rev();
            let is_known = |number: u32| {
                call::ALWAYS.contains(&number)
                    || number == SET_TID_ADDRESS
                    || (is_counting && call::FOR_COUNTING.contains(&number))
            };
            let found = starts.find_map(|start| {
                let (len, number) = beginning(&code[start..])?;
                let is_site = number.is_none_or(is_known)
                    && start + len <= end
                    && can_move(&code[start + len..end])
                    && begins_instruction(code, start);
                is_site.then_some((start, number))
            });
            let Some((start, number)) = found else { continue };
            self.is_runtime |= matches!(number, Some(call::SIGACTION | SET_TID_ADDRESS));
            if number != Some(SET_TID_ADDRESS) {
                self.hooked
                    .push(Site { address: address + start as u64, lead: code[start..end].into() });
            }
        }
    }
}

/// If a site may begin here: the length of its beginning, and its call's number unless that can be any.
fn beginning(code: &[u8]) -> Option<(usize, Option<u32>)> {
    let number = |at: usize| code.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
    match code {
        // mov eax, NUMBER, and mov rax, NUMBER
        [0xb8, ..] => Some((5, Some(number(1)?))),
        [0x48, 0xc7, 0xc0, ..] => Some((7, Some(number(3)?))),
        _ => {
            let (idiom, number) = IDIOMS.iter().find(|(idiom, _)| code.starts_with(idiom))?;
            Some((idiom.strip_suffix(SYSTEM_CALL).unwrap_or(idiom).len(), *number))
        }
    }
}

/// Whether these are whole instructions that leave the number alone, and do not branch.
fn can_move(code: &[u8]) -> bool {
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().all(|it| {
        let sets_number = it.op_count() > 0
            && it.op0_kind() == OpKind::Register
            && [Register::AL, Register::AX, Register::EAX, Register::RAX]
                .contains(&it.op0_register());
        it.flow_control() == FlowControl::Next && !sets_number
    })
}

/// Decoding that begins within an instruction falls into step after a few.
fn begins_instruction(code: &[u8], offset: usize) -> bool {
    let arrives = |distance: &usize| {
        let start = offset.saturating_sub(*distance);
        let decoder = Decoder::with_ip(64, &code[start..], start as u64, DecoderOptions::NONE);
        decoder.into_iter().map(|it| it.ip() as usize).find(|it| *it >= offset) == Some(offset)
    };
    [67, 130, 257].iter().filter(|it| arrives(it)).count() >= 2
}

/// Whether a jump fits over an empty function: it has only a return, and padding.
pub fn is_empty_function(code: &[u8]) -> bool {
    let decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let covered =
        Vec::from_iter(decoder.into_iter().take_while(|it| (it.ip() as usize) < JUMP_LEN));
    let mut kinds =
        covered.iter().map(|it| it.mnemonic()).skip_while(|it| *it == Mnemonic::Endbr64);
    kinds.next() == Some(Mnemonic::Ret)
        && kinds.all(|it| [Mnemonic::Nop, Mnemonic::Int3].contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each site's offset and the length of its lead.
    fn sites(code: &[u8]) -> Vec<(u64, usize)> {
        let mut sites = Sites::default();
        sites.add(0, code, false);
        sites.hooked.iter().map(|it| (it.address, it.lead.len())).collect()
    }

    #[test]
    fn a_site_begins_where_its_number_is_set() {
        // nop; mov eax, 59; mov rdi, rbx; syscall
        assert_eq!(sites(b"\x90\xb8\x3b\0\0\0\x48\x89\xdf\x0f\x05"), [(1, 8)]);
        // mov eax, 1; syscall
        assert_eq!(sites(b"\xb8\x01\0\0\0\x0f\x05"), []);
    }

    #[test]
    fn bytes_that_only_look_like_a_site_are_left_alone() {
        // mov eax, 9; mov r8d, 13; syscall
        assert_eq!(sites(b"\xb8\x09\0\0\0\x41\xb8\x0d\0\0\0\x0f\x05"), []);
        // mov eax, 13; mov ecx, 0x50f
        assert_eq!(sites(b"\xb8\x0d\0\0\0\xb9\x0f\x05\0\0"), []);
        // mov eax, 13; jne +0; syscall
        assert_eq!(sites(b"\xb8\x0d\0\0\0\x75\x00\x0f\x05"), []);
    }

    #[test]
    fn a_lead_refers_to_the_same_address_where_it_is_moved() {
        // mov eax, 13; lea rsi, [rip+0x20]
        let site = Site { address: 0, lead: b"\xb8\x0d\0\0\0\x48\x8d\x35\x20\0\0\0".into() };
        assert_eq!(site.lead_moved_by(0x18).unwrap(), b"\xb8\x0d\0\0\0\x48\x8d\x35\x08\0\0\0");
        assert_eq!(site.lead_moved_by(1 << 32), None);
    }

    #[test]
    fn a_jump_does_not_reach_into_the_next_function() {
        assert!(
            is_empty_function(b"\xc3\x0f\x1f\x40\x00")
                && is_empty_function(b"\xf3\x0f\x1e\xfa\xc3")
        );
        assert!(!is_empty_function(b"\xc3\x55\x48\x89\xe5"));
    }
}
