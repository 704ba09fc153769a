//! Whether an operator has paused a group.

use super::View;
use crate::model::{GroupName, Pause};

impl<'a> View<'a> {
    pub fn pause_of(self, group: &GroupName) -> Option<&'a Pause> {
        self.cluster.controls()?.pause_of(group, self.calendar)
    }

    /// Whether the group is paused, or davit cannot know yet. A process that has just started has
    /// not read the controls, and must not act during a pause.
    pub fn may_be_paused(self, group: &GroupName) -> bool {
        self.cluster.awaits_controls() || self.pause_of(group).is_some()
    }
}
