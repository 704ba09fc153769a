//! Keeps one copy of each value that many records have in common.

use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Interner<T: ?Sized> {
    values: BTreeSet<Arc<T>>,
    /// The size at which unused values are next dropped. Waiting until the set has doubled keeps
    /// the cost for each value constant.
    sweep_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self {
            values: BTreeSet::new(),
            sweep_at: 0,
        }
    }
}

impl<T: Ord + ?Sized> Interner<T> {
    /// Points `value` at the shared copy.
    pub fn share(&mut self, value: &mut Arc<T>) {
        if let Some(shared) = self.values.get(&**value) {
            *value = Arc::clone(shared);
            return;
        }

        if self.values.len() >= self.sweep_at {
            self.values.retain(|shared| Arc::strong_count(shared) > 1);
            self.sweep_at = self.values.len() * 2 + 64;
        }
        self.values.insert(Arc::clone(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_in_use_stay_shared_and_the_others_are_dropped() {
        let mut interner = Interner::<str>::default();
        let mut kept = Arc::from("kept");
        interner.share(&mut kept);
        for number in 0..10_000 {
            interner.share(&mut Arc::from(number.to_string()));
        }

        let mut again = Arc::from("kept");
        interner.share(&mut again);
        assert!(Arc::ptr_eq(&kept, &again));
        assert!(interner.values.len() < 100);
    }
}
