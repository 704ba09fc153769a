//! One log line for each event.

use crate::fleet::{Event, Severity};

pub fn write(Event { subject, kind }: &Event) {
    let (cloud, group) = (subject.cloud.as_deref(), subject.group.as_deref());
    let member = subject.member.as_deref().filter(|it| Some(*it) != group);
    let machine = subject.machine.as_deref();
    macro_rules! line {
        ($level:ident) => {
            tracing::$level!(cloud, group, member, machine, "{kind}")
        };
    }
    match kind.severity() {
        Severity::Detail => line!(debug),
        Severity::Info => line!(info),
        Severity::Warning => line!(warn),
    }
}
