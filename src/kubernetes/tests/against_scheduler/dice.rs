//! Random choices that a seed repeats.

use std::cell::RefCell;
use std::ops::RangeInclusive;

pub struct Dice(RefCell<fastrand::Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn number(&self, range: RangeInclusive<usize>) -> usize {
        self.0.borrow_mut().usize(range)
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.number(1..=100) <= chance
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.number(0..=choices.len() - 1)].clone()
    }
}
