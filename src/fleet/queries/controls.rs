//! What the operators' controls mean for a group.

use super::View;
use crate::model::{GroupName, Pause};

impl<'a> View<'a> {
    pub fn pause_of(self, group: &GroupName) -> Option<&'a Pause> {
        self.cluster.controls()?.pause_of(group, self.calendar)
    }

    /// A process that has just started does not know yet, and must not act in a pause.
    pub fn may_be_paused(self, group: &GroupName) -> bool {
        self.cluster.awaits_controls() || self.pause_of(group).is_some()
    }
}
