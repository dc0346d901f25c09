//! Copies of functions with counters. A thread's words are at its `gs` base, which Linux leaves to programs and
//! which next to none uses.

use iced_x86::{Encoder, FlowControl, MemoryOperand, Mnemonic, OpKind, Register, RflagsBits};

use super::{
    effects::{Chooser, chooser, lanes},
    instructions::{Decoded, decoder},
};
use crate::assembler::*;

const CARRY: Flags = RflagsBits::CF;
const ARITHMETIC: Flags =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::PF | CARRY;
/// How many more times a loop goes round while addresses are noted.
const ROUNDS_WORD: u32 = 1;
const ROUNDS: u32 = 24;

/// `lea rsp, [rsp-128]; push rax`. A leaf function may keep data in the 128 bytes below the stack pointer.
const SAVE_RAX: &[u8] = b"\x48\x8d\x64\x24\x80\x50";
/// `pop rax; lea rsp, [rsp+128]`
const RESTORE_RAX: &[u8] = b"\x58\x48\x8d\xa4\x24\x80\x00\x00\x00";
/// `lahf; seto al; push rax`
const SAVE_FLAGS: &[u8] = b"\x9f\x0f\x90\xc0\x50";
/// `pop rax; add al, 127; sahf`
const RESTORE_FLAGS: &[u8] = b"\x58\x04\x7f\x9e";

/// Opcodes with the register field of their ModRM byte, for [`on_word`].
const INCREMENT: (u8, u8) = (0xff, 0);
const DECREMENT: (u8, u8) = (0xff, 1);
const LOAD_RAX: (u8, u8) = (0x8b, 0);
const STORE_RAX: (u8, u8) = (0x89, 0);
const ADD_RAX: (u8, u8) = (0x01, 0);
const SUBTRACT_RAX: (u8, u8) = (0x29, 0);
/// These two are followed by 32 bits.
const STORE_CONSTANT: (u8, u8) = (0xc7, 0);
const TEST_CONSTANT: (u8, u8) = (0xf7, 0);

const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
const IF_ZERO: u8 = 4;
const IF_GREATER: u8 = 15;

pub struct X86Assembler;

fn decode(Original { address, bytes }: Original<'_>) -> Decoded {
    decoder(address, bytes).decode()
}

/// An instruction on the 64 bits at `gs:[8 * word]`.
fn on_word((opcode, register): (u8, u8), word: u32, code: &mut Code) {
    code.bytes.extend([0x65, 0x48, opcode, 0x04 | register << 3, 0x25]);
    code.bytes.extend((8 * word).to_le_bytes());
}

fn with_distance(opcode: &[u8], target: Target, code: &mut Code) {
    code.bytes.extend(opcode.iter().chain(&[0; 4]));
    let end = code.bytes.len();
    code.fixups.push(Fixup { at: end - 4, end, target });
}

fn encode(instruction: Result<Decoded, iced_x86::IcedError>, code: &mut Code) {
    let mut encoder = Encoder::new(64);
    // These are built from the operands of valid instructions.
    if instruction.and_then(|it| encoder.encode(&it, 0)).is_ok() {
        code.bytes.extend(encoder.take_buffer());
    }
}

fn moved(original: Original<'_>, code: &mut Code) {
    let mut decoder = decoder(original.address, original.bytes);
    let (decoded, start) = (decoder.decode(), code.bytes.len());
    code.bytes.extend(original.bytes);
    if decoded.is_ip_rel_memory_operand() {
        let at = start + decoder.get_constant_offsets(&decoded).displacement_offset();
        let target = Target::Address(decoded.ip_rel_memory_address());
        code.fixups.push(Fixup { at, end: code.bytes.len(), target });
    }
}

fn branch(condition: Condition<'_>, is_inverted: bool, target: Target, code: &mut Code) {
    let number = match condition {
        Condition::IsNotAsked => {
            on_word(TEST_CONSTANT, ASKING_WORD, code);
            code.bytes.extend(1_u32.to_le_bytes());
            IF_ZERO
        }
        Condition::KeepsNoting => {
            on_word(DECREMENT, ROUNDS_WORD, code);
            IF_GREATER
        }
        Condition::Of(original) if decode(original).is_jcc_short_or_near() => {
            decode(original).condition_code() as u8 - 1
        }
        // `loop` and `jrcxz` have only a short form, which here skips a jump.
        Condition::Of(Original { bytes, .. }) => {
            code.bytes.extend(&bytes[..bytes.len() - 1]);
            code.bytes.extend(if is_inverted { &[5][..] } else { &[2, SHORT_JUMP, 5] });
            return with_distance(&[JUMP], target, code);
        }
    };
    with_distance(&[0x0f, 0x80 | (number ^ u8::from(is_inverted))], target, code);
}

/// Does `update` with the number of active lanes in `rax`.
fn with_lanes(decoded: &Decoded, update: (u8, u8), word: u32, live: Flags, code: &mut Code) {
    use iced_x86::Code::*;
    let count = lanes(decoded);
    code.bytes.extend(SAVE_RAX);
    code.bytes.extend(if live == 0 { &[] } else { SAVE_FLAGS });
    let bits = match chooser(decoded) {
        Some(Chooser::Mask(mask)) if count > 16 => Some((VEX_Kmovq_r64_kr, Register::RAX, mask)),
        Some(Chooser::Mask(mask)) => Some((VEX_Kmovw_r32_kr, Register::EAX, mask)),
        Some(Chooser::Signs(signs)) => {
            let form = match (decoded.memory_size().element_size(), signs.is_ymm()) {
                (8, true) => VEX_Vmovmskpd_r32_ymm,
                (8, false) => VEX_Vmovmskpd_r32_xmm,
                (_, true) => VEX_Vmovmskps_r32_ymm,
                (_, false) => VEX_Vmovmskps_r32_xmm,
            };
            Some((form, Register::EAX, signs))
        }
        Some(Chooser::Repeat) | None => None,
    };
    if let Some((form, target, source)) = bits {
        encode(Decoded::with2(form, target, source), code);
        // `shl rax, 64 - count; popcnt rax, rax`
        code.bytes.extend([
            0x48,
            0xc1,
            0xe0,
            (64 - count.min(64)) as u8,
            0xf3,
            0x48,
            0x0f,
            0xb8,
            0xc0,
        ]);
    } else {
        encode(Decoded::with2(Mov_r64_rm64, Register::RAX, Register::RCX), code);
    }
    on_word(update, word, code);
    code.bytes.extend(if live == 0 { &[] } else { RESTORE_FLAGS });
    code.bytes.extend(RESTORE_RAX);
}

fn note_address(decoded: &Decoded, word: u32, code: &mut Code) {
    use iced_x86::Code::*;
    let (base, mut index) = (decoded.memory_base(), decoded.memory_index());
    code.bytes.extend(SAVE_RAX);
    // A gather is known by its first lane, whose index goes into a register that the address lacks.
    let spare = if base == Register::RCX { Register::RDX } else { Register::RCX };
    if let Some(has_long_indices) = decoded.vsib() {
        let first = Register::XMM0 + index.number() as u32;
        let form = if index.number() < 16 { VEX_Vmovq_rm64_xmm } else { EVEX_Vmovq_rm64_xmm };
        encode(Decoded::with1(Push_r64, spare), code);
        encode(Decoded::with2(form, spare, first), code);
        if !has_long_indices {
            let low_half = Register::EAX + spare.number() as u32;
            encode(Decoded::with2(Movsxd_r64_rm32, spare, low_half), code);
        }
        index = spare;
    }
    let (scale, displacement) = (decoded.memory_index_scale(), decoded.memory_displacement64());
    let operand = MemoryOperand::new(
        base,
        index,
        scale,
        displacement.cast_signed(),
        8,
        false,
        Register::None,
    );
    encode(Decoded::with2(Lea_r64_m, Register::RAX, operand), code);
    on_word(STORE_RAX, word, code);
    if decoded.is_vsib() {
        encode(Decoded::with1(Pop_r64, spare), code);
    }
    code.bytes.extend(RESTORE_RAX);
}

fn obstacle(decoded: &Decoded) -> Option<&'static str> {
    use Mnemonic::*;
    match decoded.mnemonic() {
        Syscall | Sysenter | Int => Some("it makes system calls"),
        Xbegin => Some("it uses transactional memory"),
        _ => is_data(decoded)
            .then_some("it has data among its instructions, or ones that are unknown"),
    }
}

fn is_data(decoded: &Decoded) -> bool {
    let is_far = decoded.is_jmp_far_indirect() || decoded.is_call_far_indirect();
    let is_privileged = decoded.is_privileged() && decoded.mnemonic() != Mnemonic::Hlt;
    decoded.is_invalid() || is_privileged || is_far || decoded.memory_base() == Register::EIP
}

fn reference(decoded: &Decoded) -> Option<Reference> {
    if decoded.is_ip_rel_memory_operand() {
        return Some(Reference { address: decoded.ip_rel_memory_address(), is_relative: true });
    }
    let absolute = |index: u32| match decoded.op_kind(index) {
        OpKind::Memory if decoded.memory_displ_size() >= 4 => Some(decoded.memory_displacement64()),
        _ if decoded.mnemonic() == Mnemonic::Mov => decoded.try_immediate(index).ok(),
        _ => None,
    };
    let address = (0..decoded.op_count()).rev().find_map(absolute)?;
    Some(Reference { address, is_relative: false })
}

fn traits(decoded: Decoded) -> Traits {
    use Mnemonic::*;
    // With a count of 0, these leave the flags alone.
    let is_shift =
        matches!(decoded.mnemonic(), Shl | Sal | Shr | Sar | Shld | Shrd | Rol | Ror | Rcl | Rcr);
    let may_keep = decoded.is_string_instruction() || is_shift;
    let overwrites = match decoded.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall => ARITHMETIC,
        _ if may_keep => 0,
        _ => decoded.rflags_modified() & ARITHMETIC,
    };
    let mask = match chooser(&decoded) {
        Some(Chooser::Mask(mask)) => {
            Some((lanes(&decoded) << 3 | mask.number() as u32, 1 << (48 + mask.number())))
        }
        _ => None,
    };
    Traits {
        obstacle: obstacle(&decoded),
        conflicts: decoded.segment_prefix() == Register::GS
            || matches!(decoded.mnemonic(), Wrgsbase | Rdgsbase),
        is_data: is_data(&decoded),
        reads: decoded.rflags_read() & ARITHMETIC,
        overwrites,
        reference: reference(&decoded),
        mask,
    }
}

impl Assembler for X86Assembler {
    fn traits(&self, address: u64, bytes: &[u8]) -> Vec<Traits> {
        decoder(address, bytes).into_iter().map(traits).collect()
    }

    fn scan(&self, address: u64, bytes: &[u8], visit: &mut dyn FnMut(u64, u64)) {
        for (offset, [first, second, distance @ ..]) in bytes.array_windows::<6>().enumerate() {
            // A call, a jump, a ModRM byte for `[rip+distance]`, or a conditional branch.
            if second & 0xfe == 0xe8
                || second & 0xc7 == 0x05
                || (*first == 0x0f && second & 0xf0 == 0x80)
            {
                let end = address + offset as u64 + 6;
                visit(end - 1, end.wrapping_add_signed(i32::from_le_bytes(*distance).into()));
            }
        }
    }

    fn all_flags(&self) -> Flags {
        ARITHMETIC
    }

    fn emit(&self, piece: Piece<'_>, code: &mut Code) {
        match piece {
            Piece::Moved(original) => moved(original, code),
            Piece::Jump(target) => with_distance(&[JUMP], target, code),
            Piece::Branch { condition, is_inverted, target } => {
                branch(condition, is_inverted, target, code)
            }
            Piece::Count { word, live } if live & !CARRY == 0 => on_word(INCREMENT, word, code),
            Piece::Count { word, .. } => {
                code.bytes.extend(SAVE_RAX);
                on_word(LOAD_RAX, word, code);
                // `lea rax, [rax+1]`
                code.bytes.extend(b"\x48\x8d\x40\x01");
                on_word(STORE_RAX, word, code);
                code.bytes.extend(RESTORE_RAX);
            }
            Piece::LanesBefore { of, word, live } => {
                with_lanes(&decode(of), ADD_RAX, word, live, code)
            }
            // A comparison may end before its count does.
            Piece::LanesAfter { of, word, live } => {
                if chooser(&decode(of)) == Some(Chooser::Repeat) {
                    with_lanes(&decode(of), SUBTRACT_RAX, word, live, code);
                }
            }
            Piece::NoteAddress { of, word } => {
                let decoded = decode(of);
                if decoded.segment_prefix() != Register::FS {
                    note_address(&decoded, word, code);
                }
            }
            Piece::BeginNoting(number) => {
                for (word, value) in [(ASKING_WORD, 2 * number), (ROUNDS_WORD, ROUNDS)] {
                    on_word(STORE_CONSTANT, word, code);
                    code.bytes.extend(value.to_le_bytes());
                }
            }
        }
    }

    fn fix(&self, field: &mut [u8], distance: i64) -> Option<()> {
        *field.first_chunk_mut()? = i32::try_from(distance).ok()?.to_le_bytes();
        Some(())
    }

    fn jumps(&self) -> &'static Jumps {
        &Jumps { near_len: 5, short_len: 2, short_reach: 127, trap: 0xcc }
    }

    fn jump(&self, distance: i64, is_short: bool) -> Option<Vec<u8>> {
        Some(if is_short {
            vec![SHORT_JUMP, i8::try_from(distance - 2).ok()?.cast_unsigned()]
        } else {
            [&[JUMP][..], &i32::try_from(distance - 5).ok()?.to_le_bytes()].concat()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{super::instructions::disassemble, *};

    fn text(piece: Piece<'_>) -> String {
        let mut code = Code::default();
        X86Assembler.emit(piece, &mut code);
        let words =
            |line: String| Vec::from_iter(line.split_whitespace().map(String::from)).join(" ");
        Vec::from_iter(disassemble(0, &code.bytes).into_iter().map(words)).join("; ")
    }

    fn original(bytes: &[u8]) -> Original<'_> {
        Original { address: 0, bytes }
    }

    #[test]
    fn a_counter_keeps_the_flags_that_are_live() {
        assert_eq!(text(Piece::Count { word: 2, live: CARRY }), "inc qword ptr gs:[0x10]");
        assert_eq!(
            text(Piece::Count { word: 2, live: RflagsBits::ZF }),
            "lea rsp, [rsp-0x80]; push rax; mov rax, gs:[0x10]; lea rax, [rax+1]; mov gs:[0x10], rax; pop rax; lea rsp, [rsp+0x80]"
        );
    }

    #[test]
    fn every_condition_is_kept_or_inverted() {
        for number in 0..16 {
            for is_inverted in [false, true] {
                let (bytes, mut code) = ([0x70 | number, 0], Code::default());
                branch(Condition::Of(original(&bytes)), is_inverted, Target::Label(0), &mut code);
                assert_eq!(code.bytes[..2], [0x0f, 0x80 | (number ^ u8::from(is_inverted))]);
            }
        }
    }

    #[test]
    fn masks_and_gathers() {
        // `vaddps zmm0{k1}, zmm1, zmm2` and `vgatherdpd ymm0, [rdi+xmm1*8], ymm2`
        let (add, gather) =
            (original(b"\x62\xf1\x74\x49\x58\xc2"), original(b"\xc4\xe2\xed\x92\x04\xcf"));
        let lanes = |of| text(Piece::LanesBefore { of, word: 2, live: 0 });
        assert!(
            lanes(add)
                .contains("kmovw eax, k1; shl rax, 0x30; popcnt rax, rax; add gs:[0x10], rax")
        );
        assert!(lanes(gather).contains("vmovmskpd eax, ymm2; shl rax, 0x3c;"));
        let noted = text(Piece::NoteAddress { of: gather, word: 2 });
        assert!(
            noted.contains("push rcx; vmovq rcx, xmm1; movsxd rcx, ecx; lea rax, [rdi+rcx*8]"),
            "{noted}"
        );
    }
}
