//! Counts a member's entries by what they mean for its size and its spend.

use super::{Entry, Stage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Machines of the member, and the orders that are expected to become one.
    pub live: u32,
    /// Failed placeholders that the autoscaler has not deleted yet.
    pub failed: u32,
    /// Entries that the autoscaler does not count, but that may yet become or stay machines of the group.
    pub uncertain: u32,
    /// Machines that are being deleted. They are billed until they are gone.
    pub leaving: u32,
    /// How many of the live entries are retiring.
    pub retiring: u32,
    /// How many of the uncertain entries are orders for successors.
    pub successor_orders: u32,
}

impl Counts {
    /// The size of the member as the autoscaler sees it, without the failed placeholders.
    pub fn size(self) -> u32 {
        self.live - self.retiring
    }

    /// How many entries count toward spend. Orders do, and so do machines until they are gone.
    pub fn billed(self) -> u32 {
        self.live + self.uncertain + self.leaving
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        self.adjust(entry, |count| *count += 1);
    }

    pub(super) fn subtract(&mut self, entry: &Entry) {
        self.adjust(entry, |count| *count -= 1);
    }

    /// Applies `adjust` to each count that includes the entry.
    fn adjust(&mut self, entry: &Entry, adjust: fn(&mut u32)) {
        match entry.stage() {
            Stage::Failed => adjust(&mut self.failed),
            Stage::Withdrawn => adjust(&mut self.uncertain),
            Stage::Gone if entry.needs_confirmation() => adjust(&mut self.uncertain),
            Stage::Gone => {}
            Stage::Deleting if entry.calls.failures > 0 => adjust(&mut self.uncertain),
            Stage::Deleting | Stage::Broken | Stage::Vanishing => adjust(&mut self.leaving),
            Stage::Ordered if entry.is_successor_order() => {
                adjust(&mut self.uncertain);
                adjust(&mut self.successor_orders);
            }
            Stage::Ordered | Stage::Creating | Stage::Running | Stage::Stopped => {
                adjust(&mut self.live);
                if entry.is_retiring {
                    adjust(&mut self.retiring);
                }
            }
        }
    }
}
