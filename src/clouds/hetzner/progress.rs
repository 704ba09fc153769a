//! How far new servers have come. All waiters share each poll.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use hcloud::models::Action;
use hcloud::models::action::Status;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::api::{Actions, Id, Server};
use super::client::{Call, PARALLEL_READS};
use super::ownership::marked_group;
use super::project::Project;
use super::refusal;
use crate::backend::{Result, Row, Schedule, Watch, inconclusive};
use crate::model::{CloudError, Machine, Phase};

/// A page shows 50 booting servers, whose 150 actions take six calls. So servers are polled, and
/// their actions are read only when a server does not end up as it should.
const ACTION_POLLS: Schedule = Schedule::Every(Duration::from_secs(2));
/// Long enough for the waiters of one batch to share a search for failed actions.
const FAILURE_POLLS: Schedule = Schedule::Every(Duration::from_secs(10));
/// How long a server takes to come to rest if it is not started.
const REST_TIME: Duration = Duration::from_secs(4);
/// Before the first search for a failed action, and before each later one.
const FAILURE_SEARCH_PAUSES: (Duration, Duration) =
    (Duration::from_secs(35), Duration::from_secs(200));
/// As many as Hetzner's own client asks for.
const ACTIONS_PER_CALL: usize = 25;
/// Keeps a listing that lags from costing a call for each new server in each poll.
const MAX_SINGLE_READS: usize = 16;
/// A server that is off at this age counts as stopped, whatever its past.
const YOUTH: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Progress {
    /// The servers that this backend is making: since when, and the actions that it has set off.
    making: Mutex<BTreeMap<Id, (Instant, Vec<Id>)>>,
    /// Servers that are known to have run.
    have_run: Mutex<BTreeSet<Id>>,
    /// `None` is a server that is gone.
    servers: Watch<Id, Option<Arc<Server>>>,
    actions: Watch<Id, Result<()>>,
    /// By server.
    failures: Watch<Id, Option<CloudError>>,
}

impl Progress {
    pub fn note_actions(&self, server: Id, actions: impl IntoIterator<Item = Id>) {
        let mut making = self.making.lock();
        let (_, known) = making.entry(server).or_insert((Instant::now(), Vec::new()));
        known.extend(actions);
    }

    pub fn note_run(&self, server: Id) {
        self.making.lock().remove(&server);
        self.have_run.lock().insert(server);
    }

    pub fn is_making(&self, server: Id) -> bool {
        self.making.lock().contains_key(&server)
    }

    pub fn forget(&self, server: Id) {
        self.making.lock().remove(&server);
        self.have_run.lock().remove(&server);
    }

    pub fn prune(&self, is_listed: impl Fn(Id) -> bool) {
        let making = &mut self.making.lock();
        making.retain(|_, (since, _)| since.elapsed() < YOUTH);
        self.have_run.lock().retain(|id| is_listed(*id));
    }

    fn open_actions(&self, server: Id) -> Vec<Id> {
        let making = self.making.lock();
        let open = making.get(&server).map(|(_, actions)| actions.clone());
        open.unwrap_or_default()
    }

    fn close_actions(&self, server: Id, ended: &[Id]) {
        if let Some((_, actions)) = self.making.lock().get_mut(&server) {
            actions.retain(|id| !ended.contains(id));
        }
    }
}

/// A server's own list of actions. It lacks attachments, and Hetzner may drop old entries.
pub struct History(Vec<Action>);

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
        let mut actions = self.0.iter();
        self.was_interrupted()
            || actions.any(|it| it.command == "start_server" && it.status == Status::Success)
    }

    /// Whether someone has stopped or restarted it.
    pub fn was_interrupted(&self) -> bool {
        let verbs = ["stop_", "shutdown_", "reboot_", "reset_", "rebuild_"];
        let interrupts = |command: &str| verbs.iter().any(|verb| command.starts_with(verb));
        self.commands().any(interrupts)
    }

    pub fn failure(&self) -> Option<CloudError> {
        let failed = self.0.iter().find(|it| it.status == Status::Error);
        failed.map(refusal::of_action)
    }

    pub fn running(&self) -> Vec<Id> {
        let running = self.0.iter().filter(|it| it.status == Status::Running);
        running.map(|action| action.id.cast_unsigned()).collect()
    }

    fn commands(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|action| action.command.as_str())
    }
}

impl Project {
    /// An `off` server that this calls unfinished may turn out, by its history, to have run.
    pub fn apparent_phase(&self, server: &Server, adopted: bool) -> Phase {
        let has_run = self.progress.have_run.lock().contains(&server.id);
        let is_new = !has_run && self.age(server) < YOUTH;
        match server.status.as_str() {
            "deleting" => Phase::Deleting,
            "initializing" if !has_run => Phase::Unfinished,
            "starting" if is_new => Phase::Unfinished,
            "off" if is_new && !adopted => Phase::Unfinished,
            "off" | "stopping" => Phase::Stopped,
            _ => Phase::Running,
        }
    }

    /// davit attaches before it starts, so a fresh server outside all networks has not run.
    pub fn awaits_subnet(&self, server: &Server) -> bool {
        let group = marked_group(&server.labels, &self.cluster);
        let settings = group.and_then(|group| self.groups.get(self.present_name(group)));
        settings.is_some_and(|settings| {
            settings.subnet.is_some()
                && server.private_net.is_empty()
                && self.age(server) < settings.group.provision_time()
        })
    }

    pub fn age(&self, server: &Server) -> Duration {
        let age = self.clock.now().duration_since(server.created);
        age.try_into().unwrap_or_default()
    }

    pub async fn history(&self, server: Id) -> Result<History> {
        let call = Call::new("GET /servers/{id}/actions").id(server);
        let actions = self.client.all(call.oldest_first()).await;
        actions.map(History).map_err(inconclusive)
    }

    /// Waits until the server is no longer booting. What it returns may be a few seconds old.
    pub async fn await_rest(&self, server: Id, schedule: Schedule) -> Result<Option<Arc<Server>>> {
        let poll = |ids| self.poll_servers(ids);
        let rested = self.progress.servers.wait(server, schedule, poll).await;
        rested.map_err(inconclusive)
    }

    /// When to look at a new server that davit has not powered on.
    pub fn first_schedule(&self, machine: &Machine) -> Schedule {
        let age = self.clock.now().duration_since(machine.created);
        let age: Duration = age.try_into().unwrap_or_default();
        let settings = self.groups.get(&machine.group);
        // One that is created unstarted rests after about half the time of the quickest boot.
        let is_unstarted = settings.is_some_and(|it| it.subnet.is_some());
        Schedule::boot_aged(if is_unstarted { age + REST_TIME } else { age })
    }

    async fn poll_servers(&self, ids: Vec<Id>) -> Result<Vec<(Id, Option<Arc<Server>>)>> {
        let mut unseen = BTreeSet::from_iter(ids);
        let mut seen = Vec::new();
        // New servers are on the first pages. Paging goes on while it is cheaper than single reads.
        let call = self.marked.call().newest_first();
        let (mut ahead, mut wasted, mut number) = (unseen.len(), 0, 0);
        while ahead > wasted + 1 {
            number += 1;
            let page = self.client.page::<Row<Server>>(&call, number).await?;
            let servers = Vec::from_iter(page.items.into_iter().filter_map(|row| row.0.ok()));
            if number == 1 {
                let newest = servers.first().map(|server| &server.id);
                self.marked.note_poll(page.total, newest);
            }
            let oldest = if page.is_last { None } else { servers.last() };
            ahead = oldest.map_or(0, |oldest| unseen.range(..oldest.id).count());
            let before = unseen.len();
            let wanted = servers.into_iter().filter(|it| unseen.remove(&it.id));
            let rested = wanted.filter(|server| !server.is_booting());
            seen.extend(rested.map(|server| (server.id, Some(Arc::new(server)))));
            wasted += usize::from(unseen.len() == before);
        }
        let singles = unseen.into_iter().take(MAX_SINGLE_READS);
        let read = |id| async move { Ok::<_, CloudError>((id, self.server(id).await?)) };
        for (id, server) in try_join_all(singles.map(read)).await? {
            if !server.as_ref().is_some_and(Server::is_booting) {
                seen.push((id, server.map(Arc::new)));
            }
        }
        Ok(seen)
    }

    /// Follows the server's open actions to their ends. One that fails stays open, so that a
    /// repeat fails alike.
    pub async fn await_actions(&self, server: Id) -> Result<()> {
        let open = self.progress.open_actions(server);
        let poll = |ids| self.poll_actions(ids);
        let wait = |id: &Id| self.progress.actions.wait(*id, ACTION_POLLS, poll);
        let outcomes = try_join_all(open.iter().map(wait)).await?;
        // A later action fails for the first one's reason, and may not say so.
        outcomes.into_iter().collect::<Result<()>>()?;
        self.progress.close_actions(server, &open);
        Ok(())
    }

    /// The first of the server's open actions that has failed by now.
    pub async fn failure_so_far(&self, server: Id) -> Result<Option<CloudError>> {
        let open = self.progress.open_actions(server);
        let ended = self.poll_actions(open).await?;
        Ok(ended.into_iter().find_map(|(_, outcome)| outcome.err()))
    }

    /// Ends only when one of the server's open actions has failed, which can leave it booting for
    /// ever. One call finds the failures of all servers.
    pub async fn await_failure(&self, server: Id) -> CloudError {
        let (mut pause, longest) = FAILURE_SEARCH_PAUSES;
        loop {
            sleep(pause).await;
            pause = longest;
            let poll = |servers| self.poll_failures(servers);
            // The poll of the server itself reports a cloud that does not answer.
            if let Ok(Some(failure)) = self
                .progress
                .failures
                .wait(server, FAILURE_POLLS, poll)
                .await
            {
                return failure;
            }
        }
    }

    async fn poll_failures(&self, servers: Vec<Id>) -> Result<Vec<(Id, Option<CloudError>)>> {
        let call = Call::new("GET /servers/actions").with("status", "error");
        let failed = self
            .client
            .page::<Action>(&call.newest_first(), 1)
            .await?
            .items;
        let failure_of = |server: Id| {
            let open = self.progress.open_actions(server);
            // A later action fails for the first one's reason, and may not say so.
            let first = failed
                .iter()
                .rfind(|it| open.contains(&it.id.cast_unsigned()));
            (server, first.map(refusal::of_action))
        };
        Ok(servers.into_iter().map(failure_of).collect())
    }

    async fn poll_actions(&self, ids: Vec<Id>) -> Result<Vec<(Id, Result<()>)>> {
        let read = |ids: &[Id]| {
            let with_id = |call: Call, id| call.with("id", id);
            let call = ids.iter().fold(Call::new("GET /actions"), with_id);
            self.client.send::<Actions>(call)
        };
        let reads: Vec<_> = ids.chunks(ACTIONS_PER_CALL).map(read).collect();
        let replies = stream::iter(reads).buffered(PARALLEL_READS).try_collect();
        let replies: Vec<Actions> = replies.await.map_err(|it| inconclusive(it.error))?;
        let actions = replies.iter().flat_map(|reply| &reply.actions);
        let actions: BTreeMap<Id, _> = actions.map(|it| (it.id.cast_unsigned(), it)).collect();
        let outcome = |id: Id| match actions.get(&id) {
            Some(action) if action.status == Status::Running => None,
            Some(action) if action.status == Status::Error => {
                Some((id, Err(refusal::of_action(action))))
            }
            // Of an action that the cloud no longer has, the server's state tells the outcome.
            _ => Some((id, Ok(()))),
        };
        Ok(ids.into_iter().filter_map(outcome).collect())
    }
}
