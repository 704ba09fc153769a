//! Tracks new servers and their actions while they boot. All waiting tasks share each poll.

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
use super::ownership::owning_group;
use super::project::Project;
use super::refusal;
use crate::backend::{Result, Row, Schedule, Watch, inconclusive};
use crate::model::{CloudError, Machine, Phase};

/// One page shows 50 booting servers, whereas their 150 actions take six calls. So davit polls the
/// servers, and reads their actions only when a server does not end up running.
const ACTION_POLLS: Schedule = Schedule::Every(Duration::from_secs(2));
/// Long enough for the waiters of one batch to share a search for failed actions.
const FAILURE_POLLS: Schedule = Schedule::Every(Duration::from_secs(10));
/// A server that is created unstarted is ready in about half the time of the quickest boot, so its
/// polls begin this much earlier.
const UNSTARTED_HEAD_START: Duration = Duration::from_secs(4);
/// The pause before the first search for a failed action.
const FIRST_FAILURE_SEARCH_PAUSE: Duration = Duration::from_secs(35);
/// The pause before each later search.
const FAILURE_SEARCH_PAUSE: Duration = Duration::from_secs(200);
/// Hetzner's own client asks for this many actions in one call.
const ACTIONS_PER_CALL: usize = 25;
/// Keeps a listing that lags from costing a call for each new server in each poll.
const MAX_SINGLE_READS: usize = 16;
/// A server that is off at this age counts as stopped, whatever its past.
const MAX_UNFINISHED_AGE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Progress {
    /// The servers that this backend is creating.
    creating: Mutex<BTreeMap<Id, Creation>>,
    /// Servers that are known to have run.
    have_run: Mutex<BTreeSet<Id>>,
    /// Waits for servers to stop booting. `None` means that the server is gone.
    servers: Watch<Id, Option<Arc<Server>>>,
    /// Waits for actions to end.
    actions: Watch<Id, Result<()>>,
    /// Looks for a failed action of each server.
    failures: Watch<Id, Option<CloudError>>,
}

struct Creation {
    since: Instant,
    /// The actions that are not yet known to have succeeded.
    open_actions: Vec<Id>,
}

impl Progress {
    pub fn note_actions(&self, server: Id, actions: impl IntoIterator<Item = Id>) {
        let mut creating = self.creating.lock();
        let creation = creating.entry(server).or_insert_with(|| Creation {
            since: Instant::now(),
            open_actions: Vec::new(),
        });
        creation.open_actions.extend(actions);
    }

    pub fn note_run(&self, server: Id) {
        self.creating.lock().remove(&server);
        self.have_run.lock().insert(server);
    }

    pub fn is_creating(&self, server: Id) -> bool {
        self.creating.lock().contains_key(&server)
    }

    pub fn forget(&self, server: Id) {
        self.creating.lock().remove(&server);
        self.have_run.lock().remove(&server);
    }

    pub fn prune(&self, is_listed: impl Fn(Id) -> bool) {
        let mut creating = self.creating.lock();
        creating.retain(|_, creation| creation.since.elapsed() < MAX_UNFINISHED_AGE);
        self.have_run.lock().retain(|id| is_listed(*id));
    }

    fn open_actions(&self, server: Id) -> Vec<Id> {
        match self.creating.lock().get(&server) {
            Some(creation) => creation.open_actions.clone(),
            None => Vec::new(),
        }
    }

    fn close_actions(&self, server: Id, ended: &[Id]) {
        if let Some(creation) = self.creating.lock().get_mut(&server) {
            creation.open_actions.retain(|id| !ended.contains(id));
        }
    }
}

impl Project {
    /// The phase as far as the server's status shows it. The history of an `off` server that looks
    /// unfinished may still show that it has run.
    pub fn apparent_phase(&self, server: &Server, adopted: bool) -> Phase {
        let has_run = self.progress.have_run.lock().contains(&server.id);
        let is_new = !has_run && self.age(server) < MAX_UNFINISHED_AGE;
        match server.status.as_str() {
            "deleting" => Phase::Deleting,
            "initializing" if !has_run => Phase::Unfinished,
            "starting" if is_new => Phase::Unfinished,
            "off" if is_new && !adopted => Phase::Unfinished,
            "off" | "stopping" => Phase::Stopped,
            _ => Phase::Running,
        }
    }

    /// Whether the server is a new one that has yet to be attached to its group's subnet.
    ///
    /// davit attaches such a server before it starts it, so the server cannot have run.
    pub fn awaits_subnet(&self, server: &Server) -> bool {
        let Some(group) = owning_group(&server.labels, &self.cluster) else {
            return false;
        };
        let Some(settings) = self.groups.get(self.current_name(group)) else {
            return false;
        };

        settings.subnet.is_some()
            && server.private_net.is_empty()
            && self.age(server) < settings.group.provision_time()
    }

    pub fn age(&self, server: &Server) -> Duration {
        let age = self.clock.now().duration_since(server.created);
        age.try_into().unwrap_or_default()
    }

    /// Waits until the server is no longer booting. What it returns may be a few seconds old.
    pub async fn await_settled(
        &self,
        server: Id,
        schedule: Schedule,
    ) -> Result<Option<Arc<Server>>> {
        let poll = |ids| self.poll_servers(ids);
        let settled = self.progress.servers.wait(server, schedule, poll).await;
        settled.map_err(inconclusive)
    }

    /// When to look at a new server that davit has not powered on.
    pub fn first_schedule(&self, machine: &Machine) -> Schedule {
        let age = self.clock.now().duration_since(machine.created);
        let age: Duration = age.try_into().unwrap_or_default();
        let settings = self.groups.get(&machine.group);

        if settings.is_some_and(|settings| settings.subnet.is_some()) {
            Schedule::boot_aged(age + UNSTARTED_HEAD_START)
        } else {
            Schedule::boot_aged(age)
        }
    }

    /// Returns those of the servers that are no longer booting, with `None` for one that is gone.
    async fn poll_servers(&self, ids: Vec<Id>) -> Result<Vec<(Id, Option<Arc<Server>>)>> {
        let mut unseen = BTreeSet::from_iter(ids);
        let mut settled = Vec::new();

        // New servers are on the first pages. Paging goes on while it is cheaper than single reads.
        let call = self.owned.call().newest_first();
        let mut expected_on_later_pages = unseen.len();
        let mut wasted_pages = 0;
        let mut number = 0;
        while expected_on_later_pages > wasted_pages + 1 {
            number += 1;
            let page = self.client.page::<Row<Server>>(&call, number).await?;
            let servers = Vec::from_iter(page.items.into_iter().filter_map(|row| row.0.ok()));
            if number == 1 {
                let newest = servers.first().map(|server| &server.id);
                self.owned.note_poll(page.total, newest);
            }

            expected_on_later_pages = match servers.last() {
                Some(oldest) if !page.is_last => unseen.range(..oldest.id).count(),
                _ => 0,
            };

            let unseen_before = unseen.len();
            for server in servers {
                let is_awaited = unseen.remove(&server.id);
                if is_awaited && !server.is_booting() {
                    settled.push((server.id, Some(Arc::new(server))));
                }
            }
            if unseen.len() == unseen_before {
                wasted_pages += 1;
            }
        }

        let remaining = unseen.into_iter().take(MAX_SINGLE_READS);
        let read = |id| async move { Ok::<_, CloudError>((id, self.server(id).await?)) };
        for (id, server) in try_join_all(remaining.map(read)).await? {
            if !server.as_ref().is_some_and(Server::is_booting) {
                settled.push((id, server.map(Arc::new)));
            }
        }
        Ok(settled)
    }

    /// Waits until the server's open actions have ended. After a failure they stay open, so that a
    /// repeated call fails in the same way.
    pub async fn await_actions(&self, server: Id) -> Result<()> {
        let open = self.progress.open_actions(server);
        let poll = |ids| self.poll_actions(ids);
        let wait = |id: &Id| self.progress.actions.wait(*id, ACTION_POLLS, poll);
        let outcomes = try_join_all(open.iter().map(wait)).await?;

        // The first failure is the cause. Later actions fail because of it, and may not say so.
        for outcome in outcomes {
            outcome?;
        }

        self.progress.close_actions(server, &open);
        Ok(())
    }

    /// The first of the server's open actions that has failed by now.
    pub async fn failure_so_far(&self, server: Id) -> Result<Option<CloudError>> {
        let open = self.progress.open_actions(server);
        let ended = self.poll_actions(open).await?;
        Ok(ended.into_iter().find_map(|(_, outcome)| outcome.err()))
    }

    /// Returns only when one of the server's open actions has failed, which can leave the server
    /// booting for ever. One call finds the failures of all servers.
    pub async fn await_failure(&self, server: Id) -> CloudError {
        let mut pause = FIRST_FAILURE_SEARCH_PAUSE;
        loop {
            sleep(pause).await;
            pause = FAILURE_SEARCH_PAUSE;

            // A failed search is ignored, because the poll of the server itself reports an outage.
            let poll = |servers| self.poll_failures(servers);
            let search = self.progress.failures.wait(server, FAILURE_POLLS, poll);
            if let Ok(Some(failure)) = search.await {
                return failure;
            }
        }
    }

    async fn poll_failures(&self, servers: Vec<Id>) -> Result<Vec<(Id, Option<CloudError>)>> {
        let call = Call::new("GET /servers/actions")
            .with("status", "error")
            .newest_first();
        let failed = self.client.page::<Action>(&call, 1).await?.items;

        let mut failures = Vec::new();
        for server in servers {
            // The oldest failure is the cause. Later actions fail because of it, and may not say
            // so.
            let open = self.progress.open_actions(server);
            let oldest = failed
                .iter()
                .rfind(|action| open.contains(&action.id.cast_unsigned()));
            failures.push((server, oldest.map(refusal::of_action)));
        }
        Ok(failures)
    }

    /// Returns the outcomes of those of the actions that have ended.
    async fn poll_actions(&self, ids: Vec<Id>) -> Result<Vec<(Id, Result<()>)>> {
        let mut reads = Vec::new();
        for batch in ids.chunks(ACTIONS_PER_CALL) {
            let mut call = Call::new("GET /actions");
            for id in batch {
                call = call.with("id", id);
            }
            reads.push(self.client.send::<Actions>(call));
        }
        let replies: Vec<Actions> = stream::iter(reads)
            .buffered(PARALLEL_READS)
            .try_collect()
            .await
            .map_err(inconclusive)?;

        let actions: BTreeMap<Id, &Action> = replies
            .iter()
            .flat_map(|reply| &reply.actions)
            .map(|action| (action.id.cast_unsigned(), action))
            .collect();

        let mut ended = Vec::new();
        for id in ids {
            let outcome = match actions.get(&id) {
                Some(action) if action.status == Status::Running => continue,
                Some(action) if action.status == Status::Error => Err(refusal::of_action(action)),
                // If the cloud no longer has the action, the server's state shows how it ended.
                _ => Ok(()),
            };
            ended.push((id, outcome));
        }
        Ok(ended)
    }
}
