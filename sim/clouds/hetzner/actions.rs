//! Actions, which are the API's asynchronous operations, and what they do to a server as time
//! passes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Id;
use super::call::{Answer, Call, Error, Reply};
use super::json::{Json, object, time};
use super::listing::{self, SortKey};
use super::project::Project;
use super::servers::{Server, ServerStatus};

/// How long a finished action can still be read. Hetzner does not document the real time.
const RETENTION: Duration = Duration::from_secs(3600);
const FIRST_ID: Id = 600_000_000_000_001;
const POWER_OFF_TIME: Duration = Duration::from_secs(2);
const SIGNAL_TIME: Duration = Duration::from_secs(1);
/// The time from the shutdown signal until the server is off.
const HALT_TIME: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Create,
    Attach(Id),
    Start,
    Stop,
    Shutdown,
    Delete,
}

impl Command {
    pub const NAMES: [&str; 6] = [
        "create_server",
        "attach_to_network",
        "start_server",
        "stop_server",
        "shutdown_server",
        "delete_server",
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Create => "create_server",
            Self::Attach(_) => "attach_to_network",
            Self::Start => "start_server",
            Self::Stop => "stop_server",
            Self::Shutdown => "shutdown_server",
            Self::Delete => "delete_server",
        }
    }
}

pub struct Action {
    id: Id,
    command: Command,
    server: Id,
    started: Timestamp,
    ends: Timestamp,
    finished: bool,
    /// Whether the action ends in an error. If a test asked for the failure, this is set from the
    /// start, but the API shows it only when the action has finished.
    pub fails: bool,
}

impl Action {
    fn status(&self) -> &'static str {
        match (self.finished, self.fails) {
            (false, _) => "running",
            (true, false) => "success",
            (true, true) => "error",
        }
    }

    fn finished_at(&self) -> Option<Timestamp> {
        self.finished.then_some(self.ends)
    }

    /// The progress in percent, which reaches 100 only when the action has finished.
    fn progress(&self, now: Timestamp) -> i128 {
        if self.finished {
            return 100;
        }

        let elapsed = now.duration_since(self.started).as_millis();
        let total = self.ends.duration_since(self.started).as_millis();
        let percent = elapsed * 100 / total.max(1);
        percent.min(99)
    }

    pub fn json(&self, now: Timestamp) -> Json {
        let mut resources = vec![object! {"id": self.server, "type": "server"}];
        if let Command::Attach(network) = self.command {
            resources.push(object! {"id": network, "type": "network"});
        }

        let error = if self.finished && self.fails {
            object! {"code": "action_failed", "message": "Action failed"}
        } else {
            Json::null()
        };

        object! {
            "id": self.id,
            "command": self.command.name(),
            "status": self.status(),
            "progress": self.progress(now),
            "started": time(self.started),
            "finished": self.finished_at().map(time),
            "resources": Json::list(resources),
            "error": error,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Event {
    Begin { action: Id },
    End { action: Id },
    Halt { server: Id },
}

#[derive(Default)]
pub struct Actions {
    by_id: BTreeMap<Id, Action>,
    actions_created: u64,
    /// The coming events, by their time and then by the order in which they were scheduled.
    events: BTreeMap<(Timestamp, u64), Event>,
    events_scheduled: u64,
    /// When each server's last action ends.
    busy_until: BTreeMap<Id, Timestamp>,
    /// How many coming actions of each command fail.
    pub failures: BTreeMap<String, usize>,
}

impl Actions {
    fn schedule(&mut self, at: Timestamp, event: Event) {
        self.events_scheduled += 1;
        self.events.insert((at, self.events_scheduled), event);
    }

    /// Removes and returns the earliest event, if its time has come.
    pub fn pop_event(&mut self, now: Timestamp) -> Option<(Timestamp, Event)> {
        let earliest = self.events.first_entry()?;
        let (at, _) = *earliest.key();
        if at > now {
            return None;
        }
        Some((at, earliest.remove()))
    }

    pub fn prune(&mut self, now: Timestamp) {
        while let Some(oldest) = self.by_id.first_entry()
            && oldest.get().ends + RETENTION < now
        {
            oldest.remove();
        }
    }

    pub fn is_busy(&self, server: Id, now: Timestamp) -> bool {
        self.busy_until
            .get(&server)
            .is_some_and(|&until| until > now)
    }

    /// Adds an action. It waits for the server's earlier actions, unless it is a delete.
    pub fn add(
        &mut self,
        server: Id,
        command: Command,
        duration: Duration,
        now: Timestamp,
    ) -> &mut Action {
        let is_queued = command != Command::Delete;
        let begins = match self.busy_until.get(&server) {
            Some(&until) if is_queued => until.max(now),
            _ => now,
        };
        let ends = begins + duration;
        if is_queued {
            self.busy_until.insert(server, ends);
        }

        let id = FIRST_ID + self.actions_created;
        self.actions_created += 1;
        self.schedule(begins, Event::Begin { action: id });
        self.schedule(ends, Event::End { action: id });

        let fails = self.take_injected_failure(command);
        self.by_id.entry(id).or_insert(Action {
            id,
            command,
            server,
            started: now,
            ends,
            finished: false,
            fails,
        })
    }

    /// Uses up one of the failures that a test has asked for. Returns whether there was one.
    fn take_injected_failure(&mut self, command: Command) -> bool {
        match self.failures.get_mut(command.name()) {
            Some(remaining) if *remaining > 0 => {
                *remaining -= 1;
                true
            }
            _ => false,
        }
    }
}

impl Project {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Begin { action } => self.begin_action(action),
            Event::End { action } => self.end_action(action),
            Event::Halt { server } => {
                self.transition(server, ServerStatus::Running, ServerStatus::Off)
            }
        }
    }

    /// Changes a server's status, unless the server is gone or has left the status `from`.
    fn transition(&mut self, id: Id, from: ServerStatus, to: ServerStatus) {
        let server = self.servers.get(id);
        if server.is_some_and(|server| server.status == from) {
            self.servers.edit(id, self.now, |server| server.status = to);
        }
    }

    fn begin_action(&mut self, id: Id) {
        let Some(action) = self.actions.by_id.get_mut(&id) else {
            return;
        };
        let server = action.server;

        // A server cannot start without a network interface.
        if action.command == Command::Start {
            action.fails |= !self.servers.get(server).is_some_and(Server::has_interface);
        }
        if action.fails {
            return;
        }

        match action.command {
            Command::Start => self.transition(server, ServerStatus::Off, ServerStatus::Starting),
            Command::Stop => self.transition(server, ServerStatus::Running, ServerStatus::Stopping),
            _ => {}
        }
    }

    fn end_action(&mut self, id: Id) {
        let Some(action) = self.actions.by_id.get_mut(&id) else {
            return;
        };
        let server = action.server;
        let command = action.command;

        // An action fails if its server was deleted while it ran.
        action.fails |= command != Command::Delete && self.servers.get(server).is_none();
        action.finished = true;
        let failed = action.fails;

        if !self.actions.is_busy(server, self.now) {
            self.actions.busy_until.remove(&server);
        }

        match command {
            Command::Create => {
                self.transition(server, ServerStatus::Initializing, ServerStatus::Off)
            }
            Command::Attach(network) => self.end_attach(server, network, failed),
            _ if failed => {}
            Command::Start => {
                self.transition(server, ServerStatus::Starting, ServerStatus::Running)
            }
            Command::Stop => self.transition(server, ServerStatus::Stopping, ServerStatus::Off),
            Command::Shutdown => {
                let halts_at = self.now + HALT_TIME;
                self.actions.schedule(halts_at, Event::Halt { server });
            }
            Command::Delete => {}
        }
    }

    fn end_attach(&mut self, server: Id, network: Id, failed: bool) {
        let Some(network) = self.networks.get_mut(&network) else {
            return;
        };
        if failed {
            network.leave(server);
        } else if let Some(interface) = network.interface(server).cloned() {
            self.servers
                .edit(server, self.now, |server| server.interfaces.push(interface));
        }
    }

    pub fn queue_action(&mut self, server: Id, command: Command, duration: Duration) -> Answer {
        self.unlocked_server(server)?;
        let action = self.actions.add(server, command, duration, self.now);
        Ok(Reply::Created(object! {"action": action.json(self.now)}))
    }

    /// The part of the boot time that a new server spends initializing: 4 s of 15.
    pub fn creation_time(&self) -> Duration {
        self.settings.boot_time * 4 / 15
    }

    pub fn start_time(&self) -> Duration {
        self.settings.boot_time - self.creation_time()
    }

    pub fn power_on(&mut self, call: &Call) -> Answer {
        self.queue_action(call.id, Command::Start, self.start_time())
    }

    pub fn power_off(&mut self, call: &Call) -> Answer {
        self.queue_action(call.id, Command::Stop, POWER_OFF_TIME)
    }

    pub fn shut_down(&mut self, call: &Call) -> Answer {
        self.queue_action(call.id, Command::Shutdown, SIGNAL_TIME)
    }

    pub fn get_action(&self, call: &Call) -> Answer {
        match self.actions.by_id.get(&call.id) {
            Some(action) => Ok(Reply::Ok(object! {"action": action.json(self.now)})),
            None => Ok(Reply::Text(404, "404 page not found")),
        }
    }

    /// Answers with the actions that the query names, newest first. Unknown ids are left out.
    pub fn get_actions(&self, call: &Call) -> Answer {
        let mut ids = call.numbers("id")?;
        if ids.is_empty() {
            return Err(Error::withdrawn());
        }
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids.dedup();

        let actions = ids
            .iter()
            .filter_map(|id| self.actions.by_id.get(id))
            .map(|action| action.json(self.now));
        Ok(Reply::Ok(object! {"actions": Json::list(actions)}))
    }

    /// Lists the actions of one server, or of all servers.
    ///
    /// Hetzner leaves an attach out of a server's own list. A client should not rely on finding it
    /// in the list for all servers either, so the simulator leaves it out of both.
    pub fn list_server_actions(&self, call: &Call, server: Option<Id>) -> Answer {
        call.check_choice("status", &["running", "success", "error"])?;
        let ids = call.numbers("id")?;

        let actions = self.actions.by_id.values().filter(|action| {
            server.is_none_or(|id| id == action.server && self.servers.get(id).is_some())
                && !matches!(action.command, Command::Attach(_))
                && (ids.is_empty() || ids.contains(&action.id))
                && call.passes_filter("status", action.status())
        });

        let keys: [SortKey<&Action>; 5] = [
            ("id", |a, b| a.id.cmp(&b.id)),
            ("command", |a, b| a.command.name().cmp(b.command.name())),
            ("status", |a, b| a.status().cmp(b.status())),
            ("started", |a, b| a.started.cmp(&b.started)),
            ("finished", |a, b| a.finished_at().cmp(&b.finished_at())),
        ];
        listing::page(call, "actions", actions.collect(), &keys, |action| {
            action.json(self.now)
        })
    }
}
