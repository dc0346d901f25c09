//! The verdicts, and their totals.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Right,
    Wrong,
    /// The answer says that it cannot tell.
    Unknown,
}

impl Verdict {
    const ALL: [Self; 3] = [Self::Right, Self::Wrong, Self::Unknown];

    /// Of a figure that is off by `error`. Our answer itself has said that it may be off by `admitted`.
    pub fn of_error(error: f64, tolerance: f64, admitted: f64) -> Self {
        match error.abs() {
            error if error <= tolerance => Self::Right,
            error if error <= tolerance + admitted => Self::Unknown,
            _ => Self::Wrong,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Right => "right",
            Self::Wrong => "wrong",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Default)]
pub struct Card(Vec<Verdict>);

impl Card {
    /// `evidence` gives our answer and the known one.
    pub fn add(&mut self, verdict: Verdict, question: &str, evidence: &str) {
        println!("  {:<8} {question:<72} {evidence}", verdict.name());
        self.0.push(verdict);
    }
}

impl fmt::Display for Card {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = |verdict: Verdict| {
            format!("{} {}", self.0.iter().filter(|it| **it == verdict).count(), verdict.name())
        };
        write!(formatter, "{} questions: {}", self.0.len(), Verdict::ALL.map(total).join(", "))
    }
}
