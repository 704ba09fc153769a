//! Follows a new server until it runs, starting from whatever state the cloud shows it in.
//!
//! A create cannot choose a subnet. A server that needs one is created unstarted, then attached,
//! and then powered on. A crash in between leaves it `off`, just like a server that an operator has
//! stopped. Its history distinguishes the two, and when in doubt davit leaves it off.

use hcloud::models::AttachServerToNetworkRequest;
use serde_json::json;
use tokio::time::Instant;

use super::api::{self, Acted, Id, Server};
use super::client::{Call, CallResult};
use super::networks::{Attachment, attachments};
use super::project::Project;
use crate::backend::{Priority, Result, Schedule, inconclusive, invalid};
use crate::model::{Class, CloudError, Machine, Phase};

/// How far `finish_server` follows a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// The server is in its networks, and has been told to start.
    Attached,
    Running,
}

/// The result of one round of work on a server.
enum SetupOutcome {
    /// Nothing is left to do.
    Done,
    /// An action is under way, so the caller waits and then reads the server again.
    Pending,
    /// davit has just powered the server on.
    PoweredOn,
}

impl Project {
    pub async fn finish_server(&self, machine: &Machine, goal: Goal) -> Result<Machine> {
        let id = api::parse_id(&machine.id).ok_or_else(|| gone(machine))?;
        let finished = self.follow(id, machine, goal).await;
        finished.map_err(|error| match self.plan_of(machine) {
            Some(plan) => plan.usage.attribute(error),
            None => error,
        })
    }

    async fn follow(&self, id: Id, wanted: &Machine, goal: Goal) -> Result<Machine> {
        let mut schedule = self.first_schedule(wanted);
        loop {
            let settled = tokio::select! {
                biased;
                settled = self.await_settled(id, schedule) => settled,
                failure = self.await_failure(id) => return Err(failure),
            };
            let Some(server) = settled? else {
                // Hetzner removes a server that it could not place.
                let failure = self.failure_so_far(id).await?;
                self.progress.forget(id);
                return Err(gone_after(failure, wanted));
            };

            let machine = self.recognise(&server).await.map_err(inconclusive)?;
            let machine = machine.ok_or_else(|| gone(wanted))?;
            if machine.phase == Phase::Deleting {
                let failure = self.failure_so_far(id).await?;
                return Err(gone_after(failure, wanted));
            }

            // If the server runs and is in all its networks, its actions succeeded and need no
            // read.
            if machine.phase != Phase::Running || self.lacks_network(&server, &machine) {
                self.await_actions(id).await?;
            }

            let outcome = match machine.phase {
                // Starting the server is part of its order, so these calls get an order's priority.
                Phase::Unfinished => Priority::Order.scope(self.start(&server, &machine)).await?,
                Phase::Running if wanted.phase == Phase::Unfinished && !machine.adopted => {
                    self.attach_missing_network(&server, &machine).await?
                }
                _ => SetupOutcome::Done,
            };

            match outcome {
                SetupOutcome::Pending => {}
                SetupOutcome::PoweredOn if goal == Goal::Attached => return Ok(machine),
                SetupOutcome::PoweredOn => schedule = Schedule::Boot(Instant::now()),
                SetupOutcome::Done => {
                    self.progress.note_run(id);
                    return match machine.phase {
                        Phase::Running => Ok(machine),
                        _ => self.reread(id, wanted).await,
                    };
                }
            }
        }
    }

    fn lacks_network(&self, server: &Server, machine: &Machine) -> bool {
        let settings = self.groups.get(&machine.group);
        settings.is_some_and(|settings| server.private_net.len() < settings.networks.len())
    }

    /// Reads the server again, because one that was seen `off` may have started since.
    async fn reread(&self, id: Id, wanted: &Machine) -> Result<Machine> {
        let server = self.server(id).await.map_err(inconclusive)?;
        let server = server.ok_or_else(|| gone(wanted))?;
        let machine = self.recognise(&server).await.map_err(inconclusive)?;
        machine.ok_or_else(|| gone(wanted))
    }

    /// Attaches and powers on a server that is off, if it has never run.
    async fn start(&self, server: &Server, machine: &Machine) -> Result<SetupOutcome> {
        let history = self.history(server.id).await?;
        if !history.shows_unstarted(self.awaits_subnet(server)) {
            return Ok(SetupOutcome::Done);
        }

        let running = history.running();
        if !running.is_empty() {
            self.progress.note_actions(server.id, running);
            return Ok(SetupOutcome::Pending);
        }
        if let Some(failure) = history.failure() {
            return Err(failure);
        }

        let Some(settings) = self.groups.get(&machine.group) else {
            return Err(invalid(format!(
                "the server never started, and its group {} is no longer configured",
                machine.group
            )));
        };
        let networks = self.networks().await.map_err(inconclusive)?;
        for attachment in attachments(settings, &networks)? {
            if server.is_in(attachment.network) {
                continue;
            }
            let is_attached = self.join_network(machine, server, attachment).await?;
            if !is_attached {
                return Ok(SetupOutcome::Pending);
            }
        }

        let call = Call::new("POST /servers/{id}/actions/poweron");
        self.send_action(machine, server, call).await?;
        Ok(SetupOutcome::PoweredOn)
    }

    /// Attaches a new, running server to a network that it lacks.
    ///
    /// A server can start although an attachment failed. If the reply to the create was lost, only
    /// the missing interface shows that.
    async fn attach_missing_network(
        &self,
        server: &Server,
        machine: &Machine,
    ) -> Result<SetupOutcome> {
        let Some(settings) = self.groups.get(&machine.group) else {
            return Ok(SetupOutcome::Done);
        };
        if !self.lacks_network(server, machine)
            || self.age(server) >= settings.group.provision_time()
        {
            return Ok(SetupOutcome::Done);
        }

        let history = self.history(server.id).await?;
        if !history.reaches_creation() || history.was_interrupted() {
            return Ok(SetupOutcome::Done);
        }

        // An error in the config is no reason to give up on a server that is running.
        let networks = self.networks().await.map_err(inconclusive)?;
        let wanted = attachments(settings, &networks).unwrap_or_default();
        let Some(missing) = wanted
            .into_iter()
            .find(|attachment| !server.is_in(attachment.network))
        else {
            return Ok(SetupOutcome::Done);
        };

        self.join_network(machine, server, missing).await?;
        Ok(SetupOutcome::Pending)
    }

    /// Attaches the server and waits for that to end. Returns `false` if an earlier call has
    /// already requested the same attachment, which may still be under way.
    async fn join_network(
        &self,
        machine: &Machine,
        server: &Server,
        attachment: Attachment,
    ) -> Result<bool> {
        let body = AttachServerToNetworkRequest {
            network: attachment.network.cast_signed(),
            ip_range: attachment.subnet.map(|subnet| subnet.to_string()),
            ..Default::default()
        };
        let call = Call::new("POST /servers/{id}/actions/attach_to_network").body(json!(body));

        match self.send_action(machine, server, call).await {
            Ok(()) => {
                self.await_actions(server.id).await?;
                Ok(true)
            }
            Err(refusal) if refusal.code == "server_already_attached" => Ok(false),
            Err(refusal) => Err(refusal.of_attachment()),
        }
    }

    async fn send_action(&self, machine: &Machine, server: &Server, call: Call) -> CallResult<()> {
        match self.client.send::<Acted>(call.id(server.id)).await {
            Ok(Acted { action }) => {
                self.progress
                    .note_actions(server.id, [action.id.cast_unsigned()]);
                Ok(())
            }
            Err(refusal) if refusal.is_absence_of("server") => Err(gone(machine).into()),
            Err(refusal) => Err(refusal),
        }
    }
}

fn gone(machine: &Machine) -> CloudError {
    let message = format!(
        "server {} has been deleted, or no longer has this cluster's ownership labels",
        machine.name
    );
    CloudError::new(Class::Gone, message)
}

/// The error for a server that disappeared. A shortage keeps its class, so that the member becomes
/// unavailable for the right reason.
fn gone_after(failure: Option<CloudError>, machine: &Machine) -> CloudError {
    match failure {
        Some(shortage) if shortage.class.is_shortage() => shortage,
        Some(failure) => CloudError::new(Class::Gone, failure.message),
        None => gone(machine),
    }
}
