//! Numbers that look random, for rounding without bias. Not for secrets.

/// A linear congruential generator with Knuth's constants. The same seed gives the same numbers.
#[derive(Default)]
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((u128::from(self.0) * u128::from(bound)) >> 64) as u64
    }
}
