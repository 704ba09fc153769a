//! The ids that `resolve` has looked up for each member, kept for later orders.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Result;
use crate::model::{Class, CloudError, Group, Machine, MemberId};

/// By member id: how to order a machine, or why that is not possible.
pub struct Plans<P>(Mutex<BTreeMap<MemberId, Result<Arc<P>>>>);

impl<P> Default for Plans<P> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<P> Plans<P> {
    /// Stores the plans of a new `resolve`.
    ///
    /// A member keeps its old plan if its look-up failed with a transient error. It also keeps it
    /// if it is missing from `plans`, because its machines may still be on their way.
    pub fn replace(&self, plans: BTreeMap<MemberId, Result<Arc<P>>>) {
        let mut known = self.0.lock();
        for (member, plan) in plans {
            let failed_transiently = plan.as_ref().is_err_and(|error| error.class.is_transient());
            let has_old_plan = matches!(known.get(&member), Some(Ok(_)));
            if failed_transiently && has_old_plan {
                continue;
            }
            known.insert(member, plan);
        }
    }

    pub fn of_member(&self, member: &str) -> Result<Arc<P>> {
        if let Some(plan) = self.0.lock().get(member) {
            return plan.clone();
        }

        let message =
            format!("davit has not yet looked up the type, location and image of {member}");
        Err(CloudError::new(Class::Throttled, message))
    }

    pub fn of_machine(&self, group: &Group, machine: &Machine) -> Option<Arc<P>> {
        self.of_member(&group.member_of(machine)?).ok()
    }

    pub fn find_map<T>(&self, pick: impl Fn(&P) -> Option<T>) -> Option<T> {
        self.0.lock().values().flatten().find_map(|plan| pick(plan))
    }
}
