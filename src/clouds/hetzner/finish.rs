//! Takes a new server the rest of the way, from whatever state the cloud shows it in.
//!
//! A create cannot choose a subnet. Such a server is created unstarted, then attached, then powered
//! on, and a crash in between leaves it `off`, just like one that an operator stopped. Its history
//! tells the two apart, and in doubt it stays off.

use hcloud::models::AttachServerToNetworkRequest;
use serde_json::json;
use tokio::time::Instant;

use super::api::{self, Acted, Id, Server};
use super::client::Call;
use super::networks::{Attachment, attachments};
use super::project::Project;
use super::refusal::Refusal;
use crate::backend::{Priority, Result, Schedule, inconclusive};
use crate::model::{Class, CloudError, Machine, Phase};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// It is in its networks, and has been told to start.
    Attached,
    Running,
}

enum Step {
    Done,
    /// Something is under way. Wait, then look again.
    Taken,
    PoweredOn,
}

impl Project {
    pub async fn finish_server(&self, machine: &Machine, goal: Goal) -> Result<Machine> {
        let id = api::parse_id(&machine.id).ok_or_else(|| gone(machine))?;
        let finished = self.follow(id, machine, goal).await;
        finished.map_err(|error| match self.plan_of(machine) {
            Some(plan) => plan.draws.bind(error),
            None => error,
        })
    }

    async fn follow(&self, id: Id, wanted: &Machine, goal: Goal) -> Result<Machine> {
        let mut schedule = self.first_schedule(wanted);
        loop {
            let rested = tokio::select! {
                biased;
                rested = self.await_rest(id, schedule) => rested,
                failure = self.await_failure(id) => return Err(failure),
            };
            let Some(server) = rested? else {
                // Hetzner removes a server that it could not place.
                let failure = self.failure_so_far(id).await?;
                self.progress.forget(id);
                return Err(gone_after(failure, wanted));
            };
            let machine = self.own(&server).await.map_err(inconclusive)?;
            let machine = machine.ok_or_else(|| gone(wanted))?;
            if machine.phase == Phase::Deleting {
                return Err(gone_after(self.failure_so_far(id).await?, wanted));
            }
            // A server that runs in all its networks shows that its actions went well.
            if machine.phase != Phase::Running || self.lacks_network(&server, &machine) {
                self.await_actions(id).await?;
            }
            let step = match machine.phase {
                // Until it is started, this is still the order.
                Phase::Unfinished => Priority::Order.scope(self.start(&server, &machine)).await?,
                Phase::Running if wanted.phase == Phase::Unfinished && !machine.adopted => {
                    self.complete(&server, &machine).await?
                }
                _ => Step::Done,
            };
            match step {
                Step::Taken => {}
                Step::PoweredOn if goal == Goal::Attached => return Ok(machine),
                Step::PoweredOn => schedule = Schedule::Boot(Instant::now()),
                Step::Done => {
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

    /// A server that was seen `off` may have started since.
    async fn reread(&self, id: Id, wanted: &Machine) -> Result<Machine> {
        let server = self.server(id).await.map_err(inconclusive)?;
        let server = server.ok_or_else(|| gone(wanted))?;
        let machine = self.own(&server).await.map_err(inconclusive)?;
        machine.ok_or_else(|| gone(wanted))
    }

    /// Attaches and powers on a server that is off, if it has never run.
    async fn start(&self, server: &Server, machine: &Machine) -> Result<Step> {
        let history = self.history(server.id).await?;
        if !history.shows_unstarted(self.awaits_subnet(server)) {
            return Ok(Step::Done);
        }
        let running = history.running();
        if !running.is_empty() {
            self.progress.note_actions(server.id, running);
            return Ok(Step::Taken);
        }
        if let Some(failure) = history.failure() {
            return Err(failure);
        }
        let settings = self.groups.get(&machine.group).ok_or_else(|| {
            let group = &machine.group;
            let message = format!("it never started, and group {group} is no longer configured");
            CloudError::new(Class::Invalid, message)
        })?;
        let networks = self.networks().await.map_err(inconclusive)?;
        for attachment in attachments(settings, &networks)? {
            if !server.is_in(attachment.network)
                && !self.join_network(machine, server, attachment).await?
            {
                return Ok(Step::Taken);
            }
        }
        let call = Call::new("POST /servers/{id}/actions/poweron");
        self.act(machine, server, call).await?;
        Ok(Step::PoweredOn)
    }

    /// A server can start although an attachment failed, and without the reply to the create,
    /// only the missing interface shows that.
    async fn complete(&self, server: &Server, machine: &Machine) -> Result<Step> {
        let settings = self.groups.get(&machine.group).filter(|settings| {
            self.lacks_network(server, machine)
                && self.age(server) < settings.group.provision_time()
        });
        let Some(settings) = settings else {
            return Ok(Step::Done);
        };
        let history = self.history(server.id).await?;
        if !history.reaches_creation() || history.was_interrupted() {
            return Ok(Step::Done);
        }
        let networks = self.networks().await.map_err(inconclusive)?;
        // A fault in the config is no reason to give up a server that runs.
        let mut wanted = attachments(settings, &networks).into_iter().flatten();
        match wanted.find(|attachment| !server.is_in(attachment.network)) {
            Some(missing) => self.join_network(machine, server, missing).await?,
            None => return Ok(Step::Done),
        };
        Ok(Step::Taken)
    }

    /// `false` if an earlier call has asked for the same, which may still be under way.
    async fn join_network(
        &self,
        machine: &Machine,
        server: &Server,
        to: Attachment,
    ) -> Result<bool> {
        let body = AttachServerToNetworkRequest {
            network: to.network.cast_signed(),
            ip_range: to.subnet.map(|subnet| subnet.to_string()),
            ..Default::default()
        };
        let call = Call::new("POST /servers/{id}/actions/attach_to_network").body(json!(body));
        match self.act(machine, server, call).await {
            Ok(()) => self.await_actions(server.id).await.map(|()| true),
            Err(refusal) if refusal.code == "server_already_attached" => Ok(false),
            Err(refusal) => Err(refusal.of_attachment()),
        }
    }

    async fn act(
        &self,
        machine: &Machine,
        server: &Server,
        call: Call,
    ) -> std::result::Result<(), Refusal> {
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
    let message = format!("server {} is gone, or no longer ours", machine.name);
    CloudError::new(Class::Gone, message)
}

/// A shortage keeps its class, so that the member is closed as sold out.
fn gone_after(failure: Option<CloudError>, machine: &Machine) -> CloudError {
    match failure {
        Some(shortage) if shortage.class.is_shortage() => shortage,
        Some(failure) => CloudError::new(Class::Gone, failure.message),
        None => gone(machine),
    }
}
