//! davit's status: the JSON document at `/status`, and the text and the web page that show it.
//!
//! `summary` reads the fleet into a report, `verdict` turns the report into findings for an operator,
//! and `view` and `page` display both. The metrics are derived from the same report. Scripts depend
//! on the JSON form, so keys may be added but never renamed.

mod autoscaler;
mod controls;
mod cost;
mod document;
mod finding;
mod groups;
mod headline;
mod history;
mod nodes;
mod obstacle;
mod page;
mod pods;
mod replacement;
mod report;
mod summary;
mod table;
mod templates;
#[cfg(test)]
mod tests;
mod verdict;
mod view;
mod volumes;
pub mod words;

pub use autoscaler::{AutoscalerReport, LONGEST_BACKOFF};
pub use controls::{ControlsReport, describe_pause};
pub use document::{PrioritiesReport, ReloadReport, Status};
pub use history::{HistoryKind, HistoryRow};
pub use nodes::{NodeList, NodeRow};
pub use obstacle::Obstacle;
pub use page::{content_security_policy, page};
pub use pods::{PendingPods, PodsReport, Requested, Usage};
pub use replacement::{ReplacementReport, STEPS};
pub use report::{
    BudgetReport, CloudReport, Failing, FleetReport, GroupReport, Leftover, MachineReport,
    MemberReport, NextPurchase, STATES, ScaleDown, SmallSavingReport, UnavailabilityReport,
    WatchProblem,
};
pub use table::{Level, Table, is_unprintable, printable, printable_lines};
pub use templates::Templates;
pub use verdict::Verdict;
pub use view::text;
pub use volumes::ProtectedReport;
