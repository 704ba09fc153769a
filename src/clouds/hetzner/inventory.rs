//! Reads our servers: all of them, one of them, or just whether any came or went.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{self, Id, Reference, Server};
use super::client::{Call, PARALLEL_READS};
use super::ownership::{ADOPTION_LABEL, Sieve};
use super::project::Project;
use super::settings::Settings;
use crate::backend::{self, Find, Listing, Page, Result, Roster, Unreadable, read_all};
use crate::model::names::CLUSTER_MARK;
use crate::model::{GroupName, Machine, Phase};

/// How long a poll of booting servers answers for a probe. It spans the pauses of a slow boot.
const POLL_STANDS_FOR: Duration = Duration::from_secs(50);

/// The servers that one label selector matches. A selector cannot say "or", so adoption adds one.
pub struct Scope {
    selector: String,
    pub roster: Roster<Id>,
    /// When a poll last showed that no server had come or gone.
    polled_unchanged: Mutex<Option<Instant>>,
}

/// All that is kept of a listed server.
struct Row {
    id: Id,
    /// It is new and off: either stopped or never started.
    is_unclear: bool,
    awaits_subnet: bool,
    machine: Option<Machine>,
}

impl Scope {
    pub fn marked(cluster: &str) -> Self {
        Self {
            selector: format!("{CLUSTER_MARK}={cluster}"),
            roster: Roster::default(),
            polled_unchanged: Mutex::default(),
        }
    }

    pub fn adoptable(groups: &BTreeMap<GroupName, Arc<Settings>>) -> Option<Self> {
        let adopting = groups.values().filter(|settings| settings.adopt);
        let names = Vec::from_iter(adopting.flat_map(|it| it.group.names()).map(|it| &**it));
        (!names.is_empty()).then(|| Self {
            selector: format!("{ADOPTION_LABEL} in ({}),!{CLUSTER_MARK}", names.join(",")),
            roster: Roster::default(),
            polled_unchanged: Mutex::default(),
        })
    }

    /// A first page of the newest servers tells as much as a probe does.
    pub fn note_poll(&self, total: Option<u64>, newest: Option<&Id>) {
        let is_unchanged = total.is_some_and(|total| !self.roster.differs(total, newest));
        *self.polled_unchanged.lock() = is_unchanged.then(Instant::now);
    }

    pub fn call(&self) -> Call {
        Call::new("GET /servers").with("label_selector", &self.selector)
    }
}

impl Project {
    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        std::iter::once(&self.marked).chain(&self.adoptable)
    }

    pub async fn list_servers(&self) -> Result<Listing> {
        let sieve = Mutex::new(Sieve::new(self).await?);
        let unreadable = Mutex::new(BTreeMap::new());
        let (mut rows, mut rosters) = (Vec::new(), Vec::new());
        for scope in self.scopes() {
            let call = scope.call().oldest_first();
            let listed =
                read_all(|number| self.list_page(&call, number, &sieve, &unreadable)).await?;
            let ids: Vec<Id> = listed.iter().map(|row| row.id).collect();
            rosters.push((&scope.roster, ids));
            // The larger listing is not copied, which would double it for a moment.
            if rows.is_empty() {
                rows = listed;
            } else {
                rows.extend(listed);
            }
        }
        rows.sort_unstable_by_key(|row| row.id);
        rows.dedup_by_key(|row| row.id);

        let unclear = rows.iter_mut().filter(|row| row.is_unclear);
        let unclear: Vec<_> = unclear.map(|row| self.clarify(row)).collect();
        stream::iter(unclear)
            .for_each_concurrent(PARALLEL_READS, |check| check)
            .await;

        // Only a whole listing may become what `changed` compares with.
        for (roster, ids) in rosters {
            roster.reset(ids);
        }
        let is_listed = |id: Id| rows.binary_search_by_key(&id, |row| row.id).is_ok();
        self.progress.prune(is_listed);
        self.spread.note_listing(is_listed);
        Ok(Listing {
            machines: rows.into_iter().filter_map(|row| row.machine).collect(),
            unreadable: unreadable.into_inner().into_values().collect(),
            ..Listing::default()
        })
    }

    pub async fn list_unclaimed(&self) -> Result<Vec<Machine>> {
        let selector = format!("{ADOPTION_LABEL},!{CLUSTER_MARK}");
        let call = Call::new("GET /servers").with("label_selector", selector);
        let servers: Vec<Server> = self.client.all(call.oldest_first()).await?;
        if servers.is_empty() {
            return Ok(Vec::new());
        }
        let mut sieve = Sieve::with_networks(self, self.networks().await?);
        let unclaimed = servers.iter().filter_map(|it| sieve.unclaimed(it));
        Ok(unclaimed.collect())
    }

    async fn list_page(
        &self,
        call: &Call,
        number: u32,
        sieve: &Mutex<Sieve<'_>>,
        unreadable: &Mutex<BTreeMap<String, Unreadable>>,
    ) -> Result<Page<Row>> {
        let page: Page<backend::Row<Server>> = self.client.page(call, number).await?;
        let row = |backend::Row(server)| match server {
            Ok(server) => {
                self.spread.note_server(&server);
                Some(self.row(&server, sieve.lock().machine(&server)))
            }
            // It stays in the roster, or every probe would find a change.
            Err(odd) => {
                let id = api::parse_id(&odd.id);
                unreadable.lock().insert(odd.id.clone(), odd);
                Some(Row {
                    id: id?,
                    is_unclear: false,
                    awaits_subnet: false,
                    machine: None,
                })
            }
        };
        Ok(Page {
            items: page.items.into_iter().filter_map(row).collect(),
            total: page.total,
            is_last: page.is_last,
        })
    }

    fn row(&self, server: &Server, machine: Option<Machine>) -> Row {
        let is_unfinished = matches!(&machine, Some(it) if it.phase == Phase::Unfinished);
        Row {
            id: server.id,
            is_unclear: is_unfinished && server.is_off() && !self.progress.is_making(server.id),
            awaits_subnet: self.awaits_subnet(server),
            machine,
        }
    }

    /// When the history cannot be read, the machine stays unfinished, and `finish` asks again
    /// before it does anything.
    async fn clarify(&self, row: &mut Row) {
        if let Some(machine) = &mut row.machine
            && let Ok(history) = self.history(row.id).await
            && !history.shows_unstarted(row.awaits_subnet)
        {
            self.progress.note_run(row.id);
            machine.phase = Phase::Stopped;
        }
    }

    pub async fn servers_changed(&self) -> Result<bool> {
        for scope in self.scopes() {
            if scope.roster.count().is_none() {
                return Ok(true);
            }
            let polled = scope.polled_unchanged.lock().take();
            if polled.is_some_and(|at| at.elapsed() < POLL_STANDS_FOR) {
                continue;
            }
            let call = scope.call().newest_first().with("per_page", 1);
            let page: Page<Reference> = self.client.rows(call).await?;
            let newest = page.items.first().map(|server| &server.id);
            if (page.total).is_none_or(|total| scope.roster.differs(total, newest)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn find_server(&self, key: Find<'_>) -> Result<Option<Machine>> {
        let server = match key {
            Find::Name(name) => self.server_named(name).await?,
            Find::Id(id) => match api::parse_id(id) {
                Some(id) => self.server(id).await?,
                None => None,
            },
        };
        match server {
            Some(server) => self.examine(&server).await,
            None => Ok(None),
        }
    }

    /// The server as a machine, if it is ours.
    pub async fn examine(&self, server: &Server) -> Result<Option<Machine>> {
        let mut row = self.row(server, self.own(server).await?);
        if row.is_unclear {
            self.clarify(&mut row).await;
        }
        Ok(row.machine)
    }

    /// Like `examine`, with the phase as far as the server itself shows it.
    pub async fn own(&self, server: &Server) -> Result<Option<Machine>> {
        Ok(Sieve::new(self).await?.machine(server))
    }

    pub async fn server(&self, id: Id) -> Result<Option<Server>> {
        let call = Call::new("GET /servers/{id}").id(id);
        self.client.one("server", call).await
    }

    pub async fn server_named(&self, name: &str) -> Result<Option<Server>> {
        let call = Call::new("GET /servers").with("name", name);
        let page: Page<Server> = self.client.rows(call).await?;
        Ok(page.items.into_iter().find(|server| server.name == name))
    }
}
