//! Writes one log line for each of the fleet's events.

use crate::fleet::{Event, Severity};

pub fn write(Event { subject, kind }: &Event) {
    let cloud = subject.cloud.as_deref();
    let group = subject.group.as_deref();
    let machine = subject.machine.as_deref();
    // A member that has the name of its group would only repeat it.
    let member = subject.member.as_deref().filter(|id| Some(*id) != group);

    match kind.severity() {
        Severity::Detail => tracing::debug!(cloud, group, member, machine, "{kind}"),
        Severity::Info => tracing::info!(cloud, group, member, machine, "{kind}"),
        Severity::Warning => tracing::warn!(cloud, group, member, machine, "{kind}"),
    }
}
