//! Decides how each entry of a function leads to the copy.

use std::collections::{BTreeMap, BTreeSet};

use profiler_cpu::{Flow, assembler::Jumps};

use super::function::Function;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Near,
    /// A short jump to a near one, which is at this offset.
    Short(usize),
    /// The agent's signal handler must help, which takes a thousand times as long.
    Trap,
}

pub struct Patch {
    /// The instructions that run where they are: calls, and those that leave no room for a door.
    pub in_place: BTreeSet<usize>,
    /// By instruction.
    pub doors: BTreeMap<usize, Door>,
    /// The function's bytes, and the padding after it that may be overwritten.
    pub len: usize,
}

impl Patch {
    pub fn new(
        function: &Function,
        entries: &BTreeSet<usize>,
        padding: usize,
        jumps: &Jumps,
    ) -> Result<Self, &'static str> {
        let instructions = 0..function.instructions.len();
        // Padding may consist of traps.
        let is_dead = |index: usize| {
            function.instructions[index].is_padding
                && index > 0
                && function.instructions[index - 1].flow != Flow::Next
        };
        let in_place =
            instructions.filter(|it| function.is_call_or_trap(*it) && !is_dead(*it)).collect();
        let mut patch =
            Self { in_place, doors: BTreeMap::new(), len: function.bytes.len() + padding };
        loop {
            patch.place_doors(function, entries, jumps);
            let can_stay = |index: &usize| {
                let is_plain =
                    matches!(function.instructions[*index].flow, Flow::Next | Flow::Return);
                *index != 0 && is_plain && !function.effects[*index].is_variable
            };
            let trapped = patch
                .doors
                .iter()
                .filter(|(_, door)| **door == Door::Trap)
                .map(|(index, _)| *index);
            let staying: Vec<usize> = trapped.filter(can_stay).collect();
            if staying.is_empty() {
                let is_shut = patch.doors.get(&0) == Some(&Door::Trap);
                return if is_shut {
                    Err("it has no room for a jump at its start")
                } else {
                    Ok(patch)
                };
            }
            patch.in_place.extend(staying);
        }
    }

    /// The instruction that follows one that is in place, if control can go on to it.
    pub fn successor(function: &Function, index: usize) -> Option<usize> {
        let goes_on = function.instructions[index].flow != Flow::Return;
        Some(index + 1).filter(|next| goes_on && *next < function.instructions.len())
    }

    fn place_doors(&mut self, function: &Function, entries: &BTreeSet<usize>, jumps: &Jumps) {
        let successors = self.in_place.iter().filter_map(|index| Self::successor(function, *index));
        let wanted: BTreeSet<usize> = successors
            .chain(entries.iter().copied())
            .filter(|it| !self.in_place.contains(it))
            .collect();
        let mut is_free = vec![true; self.len];
        self.in_place.iter().for_each(|index| is_free[function.bytes_of(*index)].fill(false));
        wanted.iter().for_each(|index| is_free[function.offset_of(*index)] = false);
        let mut take = |start: usize, len: usize| {
            let bytes =
                is_free.get_mut(start..start + len).filter(|it| it.iter().all(|is_free| *is_free));
            bytes.map(|it| it.fill(false)).is_some()
        };

        self.doors.clear();
        let mut short = Vec::new();
        for index in wanted {
            let rest = function.offset_of(index) + 1;
            let is_near = take(rest, jumps.near_len - 1);
            short.extend((!is_near && take(rest, jumps.short_len - 1)).then_some(index));
            self.doors.insert(index, if is_near { Door::Near } else { Door::Trap });
        }
        for index in short {
            let end = function.offset_of(index) + jumps.short_len;
            let mut places = end.saturating_sub(jumps.short_reach)..=end + jumps.short_reach;
            self.doors.extend(
                places.find(|it| take(*it, jumps.near_len)).map(|it| (index, Door::Short(it))),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Doors = Vec<(usize, Door)>;

    fn patch(code: &[u8]) -> Result<(Vec<usize>, Doors), &'static str> {
        let assembler = profiler_cpu::HOST.assembler().unwrap();
        let patch = Patch::new(
            &Function::decode(assembler, 0x1000, code.into()),
            &[0].into(),
            0,
            assembler.jumps(),
        )?;
        Ok((patch.in_place.into_iter().collect(), patch.doors.into_iter().collect()))
    }

    #[test]
    fn what_has_no_room_for_a_jump_runs_in_place() {
        // mov rax, 1 (10 bytes); call rax; mov edi, eax; call rax; push rax; call rax; ret
        let code = b"\x48\xb8\x01\0\0\0\0\0\0\0\xff\xd0\x89\xc7\xff\xd0\x50\xff\xd0\xc3";
        assert_eq!(
            patch(code),
            Ok((vec![1, 3, 4, 5, 6], vec![(0, Door::Near), (2, Door::Short(5))]))
        );
        assert!(patch(b"\x31\xc0\xc3").is_err());
    }
}
