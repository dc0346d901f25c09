//! Decodes x86-64 instructions, and says what each means for control flow and arithmetic.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, IntelFormatter, OpKind};

const FLOAT_OPERATIONS: [&str; 14] = [
    "add", "sub", "mul", "div", "sqrt", "min", "max", "fmadd", "fmsub", "fnm", "rcp", "rsqrt",
    "hadd", "dp",
];
const PACKED_INTEGER_OPERATIONS: [&str; 14] = [
    "padd", "psub", "pmul", "pmadd", "pmin", "pmax", "psll", "psrl", "psra", "pavg", "psad",
    "pcmp", "pand", "pdp",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Calls are this too: control comes back.
    Next,
    Jump(u64),
    Branch(u64),
    /// To an address in a register or table, as a `switch` does.
    Computed,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    ScalarFloat,
    /// With the register's width in bits.
    Vector(u32),
}

pub struct Instruction {
    decoded: iced_x86::Instruction,
    /// Set for a call that never returns.
    pub(super) ends_flow: bool,
}

pub fn decode(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
        .into_iter()
        .map(|decoded| Instruction { decoded, ends_flow: false })
        .collect()
}

/// In Intel's syntax.
pub fn disassemble(instructions: &[Instruction]) -> Vec<String> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(8);
    let format = |instruction: &Instruction| {
        let mut text = String::new();
        formatter.format(&instruction.decoded, &mut text);
        text
    };
    instructions.iter().map(format).collect()
}

impl Instruction {
    pub fn address(&self) -> u64 {
        self.decoded.ip()
    }

    pub fn call_target(&self) -> Option<u64> {
        self.decoded.is_call_near().then(|| self.decoded.near_branch_target())
    }

    pub fn flow(&self) -> Flow {
        match self.decoded.flow_control() {
            _ if self.ends_flow => Flow::Stop,
            FlowControl::UnconditionalBranch => Flow::Jump(self.decoded.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::Branch(self.decoded.near_branch_target()),
            FlowControl::IndirectBranch if !self.decoded.is_ip_rel_memory_operand() => {
                Flow::Computed
            }
            FlowControl::IndirectBranch
            | FlowControl::Return
            | FlowControl::Exception
            | FlowControl::Interrupt => Flow::Stop,
            _ => Flow::Next,
        }
    }

    /// Whether control may go from here to the caller, or to code outside `function` that returns to it.
    pub fn may_return(&self, function: &std::ops::Range<u64>) -> bool {
        match self.flow() {
            Flow::Jump(target) | Flow::Branch(target) => !function.contains(&target),
            _ => matches!(
                self.decoded.flow_control(),
                FlowControl::Return | FlowControl::IndirectBranch
            ),
        }
    }

    pub fn is_padding(&self) -> bool {
        matches!(self.decoded.mnemonic(), iced_x86::Mnemonic::Nop | iced_x86::Mnemonic::Int3)
    }

    /// `None` for everything else, scalar integer arithmetic included: every loop has that.
    pub fn arithmetic(&self) -> Option<Arithmetic> {
        let registers = (0..self.decoded.op_count())
            .filter(|index| self.decoded.op_kind(*index) == OpKind::Register);
        let widest = registers
            .map(|index| self.decoded.op_register(index))
            .filter(|it| it.is_vector_register())
            .map(|it| it.size())
            .max()?;
        let name = format!("{:?}", self.decoded.mnemonic()).to_lowercase();
        let name = name.strip_prefix('v').unwrap_or(&name);
        let is_float = FLOAT_OPERATIONS.iter().any(|operation| name.starts_with(operation));
        if is_float && ["ss", "sd", "sh"].iter().any(|suffix| name.ends_with(suffix)) {
            return Some(Arithmetic::ScalarFloat);
        }
        let is_packed = is_float
            || PACKED_INTEGER_OPERATIONS.iter().any(|operation| name.starts_with(operation));
        is_packed.then_some(Arithmetic::Vector(widest as u32 * 8))
    }
}
