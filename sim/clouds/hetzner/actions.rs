//! Actions, and what they do to a server as time passes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Id;
use super::call::{Answer, Call, Error, Reply};
use super::json::{Json, object, time};
use super::listing::{self, SortKey};
use super::project::Project;
use super::servers::ServerStatus;

/// How long a finished action can be read. The real time is not documented.
const RETENTION: Duration = Duration::from_secs(3600);
const FIRST_ID: Id = 600_000_000_000_001;
const POWER_OFF_TIME: Duration = Duration::from_secs(2);
const SIGNAL_TIME: Duration = Duration::from_secs(1);
/// From the shutdown signal until the server is off.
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
    /// Known from the start when a test asked for it, but shown only at the end.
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

    pub fn json(&self, now: Timestamp) -> Json {
        let since_start = |then: Timestamp| then.duration_since(self.started).as_millis();
        let progress = since_start(now) * 100 / since_start(self.ends).max(1);
        let mut resources = vec![object! {"id": self.server, "type": "server"}];
        if let Command::Attach(network) = self.command {
            resources.push(object! {"id": network, "type": "network"});
        }
        let error = || object! {"code": "action_failed", "message": "Action failed"};
        object! {
            "id": self.id,
            "command": self.command.name(),
            "status": self.status(),
            "progress": if self.finished { 100 } else { progress.min(99) },
            "started": time(self.started),
            "finished": self.finished.then(|| time(self.ends)),
            "resources": Json::list(resources),
            "error": Json::or_null((self.finished && self.fails).then(error)),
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
    made: u64,
    /// By time, then by order of scheduling.
    agenda: BTreeMap<(Timestamp, u64), Event>,
    scheduled: u64,
    /// When each server's last action ends.
    busy_until: BTreeMap<Id, Timestamp>,
    /// How many coming actions of each command fail.
    pub failures: BTreeMap<String, usize>,
}

impl Actions {
    fn schedule(&mut self, due: Timestamp, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((due, self.scheduled), event);
    }

    pub fn next_due(&mut self, now: Timestamp) -> Option<(Timestamp, Event)> {
        let entry = self
            .agenda
            .first_entry()
            .filter(|entry| entry.key().0 <= now)?;
        Some((entry.key().0, entry.remove()))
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

    /// Adds an action that waits for the server's earlier ones, unless it is a delete.
    pub fn add(
        &mut self,
        server: Id,
        command: Command,
        takes: Duration,
        now: Timestamp,
    ) -> &mut Action {
        let waits = self
            .busy_until
            .get(&server)
            .filter(|_| command != Command::Delete);
        let begins = waits.map_or(now, |&until| until.max(now));
        let ends = begins + takes;
        if command != Command::Delete {
            self.busy_until.insert(server, ends);
        }
        let id = FIRST_ID + self.made;
        self.made += 1;
        self.schedule(begins, Event::Begin { action: id });
        self.schedule(ends, Event::End { action: id });
        let failures = self
            .failures
            .get_mut(command.name())
            .filter(|left| **left > 0);
        self.by_id.entry(id).or_insert(Action {
            id,
            command,
            server,
            started: now,
            ends,
            finished: false,
            fails: failures.map(|left| *left -= 1).is_some(),
        })
    }
}

impl Project {
    pub fn happen(&mut self, event: Event) {
        match event {
            Event::Begin { action } => self.begin(action),
            Event::End { action } => self.end(action),
            Event::Halt { server } => self.shift(server, ServerStatus::Running, ServerStatus::Off),
        }
    }

    fn shift(&mut self, id: Id, from: ServerStatus, to: ServerStatus) {
        if self
            .servers
            .get(id)
            .is_some_and(|server| server.status == from)
        {
            self.servers.edit(id, self.now, |server| server.status = to);
        }
    }

    fn begin(&mut self, id: Id) {
        let Some(action) = self.actions.by_id.get_mut(&id) else {
            return;
        };
        let server = action.server;
        if action.command == Command::Start {
            action.fails |= !self
                .servers
                .get(server)
                .is_some_and(|server| server.has_interface());
        }
        match action.command {
            _ if action.fails => {}
            Command::Start => self.shift(server, ServerStatus::Off, ServerStatus::Starting),
            Command::Stop => self.shift(server, ServerStatus::Running, ServerStatus::Stopping),
            _ => {}
        }
    }

    fn end(&mut self, id: Id) {
        let Some(action) = self.actions.by_id.get_mut(&id) else {
            return;
        };
        let (server, command) = (action.server, action.command);
        action.finished = true;
        action.fails |= command != Command::Delete && self.servers.get(server).is_none();
        let failed = action.fails;
        if !self.actions.is_busy(server, self.now) {
            self.actions.busy_until.remove(&server);
        }
        match command {
            Command::Create => self.shift(server, ServerStatus::Initializing, ServerStatus::Off),
            Command::Attach(network) => self.end_attach(server, network, failed),
            _ if failed => {}
            Command::Start => self.shift(server, ServerStatus::Starting, ServerStatus::Running),
            Command::Stop => self.shift(server, ServerStatus::Stopping, ServerStatus::Off),
            Command::Shutdown => self
                .actions
                .schedule(self.now + HALT_TIME, Event::Halt { server }),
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

    pub fn queue_action(&mut self, server: Id, command: Command, takes: Duration) -> Answer {
        self.unlocked_server(server)?;
        let action = self.actions.add(server, command, takes, self.now);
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
        Ok(match self.actions.by_id.get(&call.id) {
            Some(action) => Reply::Ok(object! {"action": action.json(self.now)}),
            None => Reply::Text(404, "404 page not found"),
        })
    }

    /// Unknown ids are left out of the answer.
    pub fn get_actions(&self, call: &Call) -> Answer {
        let mut ids = call.numbers("id")?;
        if ids.is_empty() {
            return Err(Error::withdrawn());
        }
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids.dedup();
        let actions = ids.iter().filter_map(|id| self.actions.by_id.get(id));
        Ok(Reply::Ok(
            object! {"actions": Json::list(actions.map(|action| action.json(self.now)))},
        ))
    }

    /// An attach is missing from a server's own list, so it is not trusted to be in the project's.
    pub fn list_server_actions(&self, call: &Call, server: Option<Id>) -> Answer {
        call.check_choice("status", &["running", "success", "error"])?;
        let ids = call.numbers("id")?;
        let actions = self.actions.by_id.values().filter(|action| {
            server.is_none_or(|id| id == action.server && self.servers.get(id).is_some())
                && !matches!(action.command, Command::Attach(_))
                && (ids.is_empty() || ids.contains(&action.id))
                && call.admits("status", action.status())
        });
        let keys: [SortKey<&Action>; 5] = [
            ("id", |a, b| a.id.cmp(&b.id)),
            ("command", |a, b| a.command.name().cmp(b.command.name())),
            ("status", |a, b| a.status().cmp(b.status())),
            ("started", |a, b| a.started.cmp(&b.started)),
            ("finished", |a, b| {
                a.finished
                    .then_some(a.ends)
                    .cmp(&b.finished.then_some(b.ends))
            }),
        ];
        listing::page(call, "actions", actions.collect(), &keys, |action| {
            action.json(self.now)
        })
    }
}
