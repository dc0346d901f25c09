//! Why a loop is likely to be slow or scalar, from its machine code.

use profiler_machine_code::{
    data_flow::{Dependence, Pattern},
    effect::{Effect, Operation},
};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::study::{Study, Trips};

/// An instruction that runs in a smaller share of the iterations explains nothing.
const NOTABLE_SHARE: f64 = 0.05;
/// With fewer sums than this, additions wait for each other.
const ENOUGH_SUMS: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Reason {
    /// `call`, `reduction`, `dependence`, `division`, `gather`, `stride`, `conversion`, `short`, `narrow` or `switch`.
    pub kind: String,
    pub text: String,
}

pub fn describe_dependence(dependence: Dependence) -> &'static str {
    match dependence {
        Dependence::Recurrence => "each iteration needs a result of the one before",
        Dependence::Overlap => "an iteration loads what an earlier one has stored",
        Dependence::SameMemory => "its iterations store to the same memory",
        Dependence::Scatter => {
            "it stores through a loaded index or pointer, so two iterations may store to one place"
        }
    }
}

/// `machine_bits` is the width of the vectors of the machine that it ran on.
pub fn of(
    study: &Study<'_>,
    index: usize,
    trips: Option<&Trips>,
    machine_bits: Option<u32>,
) -> Vec<Reason> {
    let part = study.busiest_part(index);
    let rounds = study.executions(study.function.loops[part].header).unwrap_or(0) as f64;
    let is_notable =
        |it: &usize| study.executions(*it).is_none_or(|runs| runs as f64 >= NOTABLE_SHARE * rounds);
    let own: Vec<usize> = study.function.own(part).filter(is_notable).collect();
    let find =
        |test: &dyn Fn(&Effect) -> bool| own.iter().copied().find(|it| test(&study.effects[*it]));
    let (has_flop, vector_bits) =
        (find(&|it| it.flop.is_some()).is_some(), study.arithmetic(part).1);
    let mut reasons = Vec::new();
    let mut add = |kind: &str, text: Option<String>| {
        reasons.extend(text.map(|text| Reason { kind: kind.into(), text }))
    };

    if !study.is_shape_known(index) {
        add("switch", Some("its extent is uncertain, as its function has several jump tables; so it gets no counts".into()));
        return reasons;
    }
    let call = find(&|it| it.operation == Operation::Call);
    add(
        "call",
        call.map(|it| format!("it calls {}", study.callee(it).unwrap_or("a function".into()))),
    );
    if study.loops.children(Some(index)).next().is_some() {
        return reasons;
    }
    add("short", trips.and_then(|it| too_short(it, machine_bits.filter(|_| has_flop))));
    if let Some(flow) = study.flow(part) {
        let is_in_order = study.arithmetic(part).0 != "vector";
        let reduction = match flow.reductions {
            0 => None,
            _ if is_in_order => Some(
                "a loop-carried reduction: its sum is added in order, which -ffast-math or `omp simd reduction` lifts",
            ),
            1..ENOUGH_SUMS => Some(
                "a loop-carried reduction: each addition waits for the last, which more partial sums avoid",
            ),
            _ => None,
        };
        add("reduction", reduction.map(String::from));
        let dependence = flow.dependence.filter(|it| *it != Dependence::Scatter);
        add(
            "dependence",
            dependence.map(|it| format!("a loop-carried dependence: {}", describe_dependence(it))),
        );
        let patterns =
            || own.iter().filter_map(|it| Some((*flow.patterns.get(it)?, &study.effects[*it])));
        let is_indirect = patterns().any(|(pattern, _)| pattern == Pattern::Indirect);
        add(
            "gather",
            is_indirect.then(|| {
                "it gathers or scatters: addresses come from a loaded index or pointer".into()
            }),
        );
        // An unrolled loop has several operands in each stride.
        let covered = |stride: i64| {
            patterns()
                .filter(|(it, _)| *it == Pattern::Stride(stride))
                .map(|(_, it)| it.loaded.max(it.stored))
                .sum::<u32>()
        };
        let stride = patterns().find_map(|(pattern, _)| match pattern {
            Pattern::Strided => {
                Some("it walks an array with a stride that is known only at run time".into())
            }
            Pattern::Stride(bytes) if bytes.unsigned_abs() > covered(bytes).into() => {
                let part = bytes.unsigned_abs().div_ceil(covered(bytes).max(1).into());
                Some(format!("it walks an array with a stride, and uses about one byte in {part}"))
            }
            _ => None,
        });
        add("stride", stride);
    }
    let division = find(&|it| it.operation == Operation::Divide);
    add(
        "division",
        division.map(|_| {
            "it has a division or a square root, which takes as long as many multiplications".into()
        }),
    );
    let conversion = find(&|it| it.operation == Operation::Convert);
    add(
        "conversion",
        conversion
            .map(|_| "it has a conversion between precisions, or to or from an integer".into()),
    );
    let widths = vector_bits.zip(machine_bits).filter(|(own, widest)| has_flop && own < widest);
    add(
        "narrow",
        widths.map(|(own, widest)| {
            format!("its vectors have {own} bits, and the processor's {widest}")
        }),
    );
    reasons
}

fn too_short(trips: &Trips, machine_bits: Option<u32>) -> Option<String> {
    let (mean, widest) = (trips.mean()?, trips.parts.iter().max_by_key(|it| (it.step, it.rounds))?);
    let step = widest.step.filter(|it| *it > 1);
    let lanes = step.or(machine_bits.map(|it| u64::from(it / 64)))?;
    let is_mostly_remainder = step.is_some()
        && mean < 4.0 * lanes as f64
        && widest.iterations() < trips.iterations / 4 * 3;
    let is_short = mean.round() < lanes as f64 || is_mostly_remainder;
    is_short.then(|| format!("its trip count of {mean:.1} is too short for the vector width, which takes {lanes} iterations at a time"))
}
