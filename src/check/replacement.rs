//! Finds the machines that would become replacement candidates under a config.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use crate::backend::Offers;
use crate::model::{Group, LaunchConfig, Machine, MachineName, Phase, Reason};
use crate::status::words::count;

#[derive(Serialize)]
pub struct Replacements {
    /// How many machines may be replaced at a time.
    pub budget: u32,
    /// The machines that have drifted or are too old. `None` if the machines were not listed.
    #[serde(rename = "due")]
    pub candidates: Option<BTreeMap<MachineName, Reason>>,
}

impl Replacements {
    /// Returns `None` for a group that has no `replace` policy.
    pub fn of(group: &Group, machines: Option<&[&Machine]>, offers: &Offers) -> Option<Self> {
        let policy = group.replace.as_ref()?;
        let size = machines.map_or(0, |machines| machines.len() as u32);

        Some(Self {
            budget: policy.budget.of(size.min(group.max_size)),
            candidates: machines.map(|machines| candidates(group, machines, offers)),
        })
    }

    /// Counts the candidates by reason. The text does not promise that any will be replaced, because
    /// that depends on their pods, which a check does not read.
    pub fn text(&self, group: &str) -> Option<String> {
        let candidates = self.candidates.as_ref()?;
        if candidates.is_empty() {
            return None;
        }

        let reasons = candidates
            .values()
            .sorted()
            .dedup_with_count()
            .map(|(count, reason)| format!("{count} {}", reason.name()))
            .join(", ");
        Some(format!(
            "\nGroup {group} has {} to replace ({reasons}). `davit plan` says what would block any \
             of them.\n",
            count(candidates.len(), "machine")
        ))
    }
}

fn candidates(
    group: &Group,
    machines: &[&Machine],
    offers: &Offers,
) -> BTreeMap<MachineName, Reason> {
    let now = Timestamp::now();

    let mut candidates = BTreeMap::new();
    for machine in machines {
        if let Some(reason) = replacement_reason(group, machine, offers, now) {
            candidates.insert(machine.name.clone(), reason);
        }
    }
    candidates
}

fn replacement_reason(
    group: &Group,
    machine: &Machine,
    offers: &Offers,
    now: Timestamp,
) -> Option<Reason> {
    if matches!(machine.phase, Phase::Stopped | Phase::Deleting) {
        return None;
    }

    let member = group.member_of(machine);
    let offer = member.and_then(|member| offers.members.get(&member));
    let user_data_hash = match offer {
        Some(offer) if offer.shape.is_some() => group.user_data.fingerprint(group, offer),
        _ => None,
    };

    let selection = offers.selections.get(&group.name);
    let machine_type = &machine.machine_type.name;
    let launch_config = LaunchConfig {
        group,
        offer,
        user_data_hash: user_data_hash.as_ref(),
        is_configured: offer.is_some(),
        is_ruled_out: selection.is_some_and(|selection| selection.rules_out(machine_type)),
    };
    launch_config.outdated_reason(machine, now)
}
