//! What `resolve` keeps for later orders.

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
    /// A look-up that merely failed leaves a member the plan that it has. So does one that lacks the
    /// member, whose machines may still be on their way.
    pub fn replace(&self, mut plans: BTreeMap<MemberId, Result<Arc<P>>>) {
        let mut known = self.0.lock();
        for (member, plan) in &mut plans {
            if plan.as_ref().is_err_and(|error| error.class.is_transient())
                && let Some(Ok(old)) = known.get(member)
            {
                *plan = Ok(Arc::clone(old));
            }
        }
        known.extend(plans);
    }

    pub fn of_member(&self, member: &str) -> Result<Arc<P>> {
        self.0.lock().get(member).cloned().unwrap_or_else(|| {
            let message = format!("the names of {member} have not been looked up yet");
            Err(CloudError::new(Class::Throttled, message))
        })
    }

    pub fn of_machine(&self, group: &Group, machine: &Machine) -> Option<Arc<P>> {
        self.of_member(&group.member_of(machine)?).ok()
    }

    pub fn find_map<T>(&self, pick: impl Fn(&P) -> Option<T>) -> Option<T> {
        self.0.lock().values().flatten().find_map(|plan| pick(plan))
    }
}
