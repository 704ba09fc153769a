//! Reads a server's past actions, to find out whether a server that is off has ever run.

use hcloud::models::Action;
use hcloud::models::action::Status;

use super::api::Id;
use super::client::Call;
use super::project::Project;
use super::refusal;
use crate::backend::{Result, inconclusive};
use crate::model::CloudError;

/// How the commands begin that stop or restart a server.
const INTERRUPTIONS: [&str; 5] = ["stop_", "shutdown_", "reboot_", "reset_", "rebuild_"];

/// A server's own list of actions. It lacks network attachments, and Hetzner may drop old entries.
pub struct History(Vec<Action>);

impl Project {
    pub async fn history(&self, server: Id) -> Result<History> {
        let call = Call::new("GET /servers/{id}/actions").id(server);
        let actions = self.client.all(call.oldest_first()).await;
        actions.map(History).map_err(inconclusive)
    }
}

impl History {
    pub fn reaches_creation(&self) -> bool {
        self.commands().any(|command| command == "create_server")
    }

    /// Whether it is certain that the server has never run. A list that does not reach back to
    /// the create proves nothing by itself.
    pub fn shows_unstarted(&self, awaits_subnet: bool) -> bool {
        !self.has_run() && (self.reaches_creation() || awaits_subnet)
    }

    fn has_run(&self) -> bool {
        let mut succeeded = self.with_status(Status::Success);
        self.was_interrupted() || succeeded.any(|action| action.command == "start_server")
    }

    /// Whether someone has stopped or restarted the server.
    pub fn was_interrupted(&self) -> bool {
        self.commands()
            .any(|command| INTERRUPTIONS.iter().any(|verb| command.starts_with(verb)))
    }

    /// The error of the first action that failed.
    pub fn failure(&self) -> Option<CloudError> {
        self.with_status(Status::Error)
            .next()
            .map(refusal::of_action)
    }

    /// The ids of the actions that are still under way.
    pub fn running(&self) -> Vec<Id> {
        let running = self.with_status(Status::Running);
        running.map(|action| action.id.cast_unsigned()).collect()
    }

    fn with_status(&self, status: Status) -> impl Iterator<Item = &Action> {
        self.0.iter().filter(move |action| action.status == status)
    }

    fn commands(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|action| action.command.as_str())
    }
}
