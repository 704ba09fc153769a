//! The machines that a config would find outdated.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use crate::backend::Offers;
use crate::model::{Group, Machine, MachineName, Make, Phase, Reason};
use crate::status::words::count;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replaces {
    /// How many at a time.
    pub budget: u32,
    /// Those that are due for their drift or their age. `None` if the cloud was not listed.
    pub due: Option<BTreeMap<MachineName, Reason>>,
}

impl Replaces {
    pub fn of(group: &Group, machines: Option<&[&Machine]>, offers: &Offers) -> Option<Self> {
        let (selection, now) = (offers.selections.get(&group.name), Timestamp::now());
        let reason_of = |machine: &&Machine| {
            let offer = group
                .member_of(machine)
                .and_then(|it| offers.members.get(&it));
            let sized = offer.filter(|it| it.shape.is_some());
            let fingerprint = sized.and_then(|it| group.user_data.fingerprint(group, it));
            let make = Make {
                group,
                offer,
                user_data_hash: fingerprint.as_ref(),
                is_configured: offer.is_some(),
                is_ruled_out: selection.is_some_and(|it| it.rules_out(&machine.machine_type.name)),
            };
            let is_on = !matches!(machine.phase, Phase::Stopped | Phase::Deleting);
            let reason = make.outdates(machine, now).filter(|_| is_on)?;
            Some((machine.name.clone(), reason))
        };
        let size = machines.map_or(0, |it| it.len() as u32);
        Some(Self {
            budget: (group.replace.as_ref()?.budget).of(size.min(group.max_size)),
            due: machines.map(|it| it.iter().filter_map(reason_of).collect()),
        })
    }

    /// Only the cluster can tell which of them would go, so this promises none.
    pub fn text(&self, group: &str) -> Option<String> {
        let due = self.due.as_ref().filter(|due| !due.is_empty())?;
        let reasons = due.values().sorted().dedup_with_count();
        let reasons = reasons
            .map(|(count, reason)| format!("{count} {}", reason.name()))
            .join(", ");

        Some(format!(
            "\nGroup {group} has {} to replace ({reasons}). `davit plan` says what would block any of them.\n",
            count(due.len(), "machine")
        ))
    }
}
