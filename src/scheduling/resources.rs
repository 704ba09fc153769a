//! Amounts of CPU, memory and other resources.

use super::Interner;
use crate::model::{Quantity, Text};

/// The entries are sorted by name and none is zero, so that equal amounts compare as equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources(Vec<(Text, Quantity)>);

impl Resources {
    pub fn get(&self, name: &str) -> Quantity {
        let found = self.0.iter().find(|(own, _)| **own == *name);
        found.map_or(Quantity::ZERO, |(_, amount)| *amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Text, Quantity)> {
        self.0.iter()
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, Quantity::plus);
    }

    /// No amount goes below zero.
    pub fn subtract(&mut self, other: &Self) {
        for (name, amount) in &mut self.0 {
            *amount = amount.minus(other.get(name));
        }
        self.0.retain(|(_, amount)| *amount > Quantity::ZERO);
    }

    /// Whether this has at least as much of every resource as `other`.
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(name, amount)| self.get(name) >= *amount)
    }

    /// Takes the larger amount of each resource.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, Quantity::max);
    }

    pub fn share(&mut self, texts: &mut Interner<str>) {
        self.0.shrink_to_fit();
        for (name, _) in &mut self.0 {
            texts.share(name);
        }
    }

    fn combine(&mut self, other: &Self, operation: fn(Quantity, Quantity) -> Quantity) {
        for (name, amount) in &other.0 {
            match self.0.binary_search_by(|(own, _)| own.cmp(name)) {
                Ok(index) => self.0[index].1 = operation(self.0[index].1, *amount),
                Err(index) => self.0.insert(index, (name.clone(), *amount)),
            }
        }
    }
}

/// If a resource appears twice, the later amount wins.
impl<N: Into<Text>> FromIterator<(N, Quantity)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, Quantity)>>(amounts: I) -> Self {
        let mut sorted = std::collections::BTreeMap::new();
        for (name, amount) in amounts {
            sorted.insert(name.into(), amount);
        }
        sorted.retain(|_, amount| *amount > Quantity::ZERO);
        Self(sorted.into_iter().collect())
    }
}
