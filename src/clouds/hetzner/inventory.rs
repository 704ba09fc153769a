//! Reads the servers that davit manages: all of them, one of them, or just whether any came or
//! went.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{self, Id, Reference, Server};
use super::client::{Call, PARALLEL_READS};
use super::ownership::{ADOPTION_LABEL, Recogniser};
use super::project::Project;
use super::settings::Settings;
use crate::backend::{self, Find, KnownIds, Listing, Page, Result, Unreadable, read_all};
use crate::model::names::CLUSTER_LABEL;
use crate::model::{GroupName, Machine, Phase};

/// For this long, a poll of booting servers that saw no change saves the call that `changed` would
/// make. It is longer than the pauses between the polls of a slow boot.
const POLL_VALIDITY: Duration = Duration::from_secs(50);

/// The servers that one label selector matches.
///
/// A selector cannot express "or", so the servers for adoption need a scope of their own.
pub struct Scope {
    selector: String,
    pub roster: KnownIds<Id>,
    /// When a poll last showed that no server had come or gone.
    polled_unchanged: Mutex<Option<Instant>>,
}

/// All that is kept of a listed server.
struct Row {
    id: Id,
    /// The server is new and off. Only its history shows whether it was stopped or never started.
    needs_history: bool,
    awaits_subnet: bool,
    machine: Option<Machine>,
}

impl Scope {
    fn new(selector: String) -> Self {
        Self {
            selector,
            roster: KnownIds::default(),
            polled_unchanged: Mutex::default(),
        }
    }

    pub fn owned(cluster: &str) -> Self {
        Self::new(format!("{CLUSTER_LABEL}={cluster}"))
    }

    /// Returns `None` if no group adopts servers.
    pub fn adoptable(groups: &BTreeMap<GroupName, Arc<Settings>>) -> Option<Self> {
        let names: Vec<&str> = groups
            .values()
            .filter(|settings| settings.adopt)
            .flat_map(|settings| settings.group.names())
            .map(|name| &**name)
            .collect();
        if names.is_empty() {
            return None;
        }

        let names = names.join(",");
        Some(Self::new(format!(
            "{ADOPTION_LABEL} in ({names}),!{CLUSTER_LABEL}"
        )))
    }

    /// Records the first page of a poll, which shows a change as well as `servers_changed` does.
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
        std::iter::once(&self.owned).chain(&self.adoptable)
    }

    pub async fn list_servers(&self) -> Result<Listing> {
        let recogniser = Mutex::new(Recogniser::new(self).await?);
        let unreadable = Mutex::new(BTreeMap::new());
        let mut rows = Vec::new();
        let mut rosters = Vec::new();

        for scope in self.scopes() {
            let call = scope.call().oldest_first();
            let listed =
                read_all(|number| self.list_page(&call, number, &recogniser, &unreadable)).await?;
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

        let checks: Vec<_> = rows
            .iter_mut()
            .filter(|row| row.needs_history)
            .map(|row| self.check_history(row))
            .collect();
        stream::iter(checks)
            .for_each_concurrent(PARALLEL_READS, |check| check)
            .await;

        // Only a complete listing may become what `changed` compares with.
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
        let selector = format!("{ADOPTION_LABEL},!{CLUSTER_LABEL}");
        let call = Call::new("GET /servers").with("label_selector", selector);
        let servers: Vec<Server> = self.client.all(call.oldest_first()).await?;
        if servers.is_empty() {
            return Ok(Vec::new());
        }

        let mut recogniser = Recogniser::with_networks(self, self.networks().await?);
        let unclaimed = servers
            .iter()
            .filter_map(|server| recogniser.unclaimed(server));
        Ok(unclaimed.collect())
    }

    async fn list_page(
        &self,
        call: &Call,
        number: u32,
        recogniser: &Mutex<Recogniser<'_>>,
        unreadable: &Mutex<BTreeMap<String, Unreadable>>,
    ) -> Result<Page<Row>> {
        let page: Page<backend::Row<Server>> = self.client.page(call, number).await?;

        let summarise = |backend::Row(parsed)| match parsed {
            Ok(server) => {
                self.spread.note_server(&server);
                let machine = recogniser.lock().machine(&server);
                Some(self.row(&server, machine))
            }
            // An unreadable server stays in the roster, or `changed` would always report a change.
            Err(row) => {
                let id = api::parse_id(&row.id);
                unreadable.lock().insert(row.id.clone(), row);
                Some(Row {
                    id: id?,
                    needs_history: false,
                    awaits_subnet: false,
                    machine: None,
                })
            }
        };

        Ok(Page {
            items: page.items.into_iter().filter_map(summarise).collect(),
            total: page.total,
            is_last: page.is_last,
        })
    }

    fn row(&self, server: &Server, machine: Option<Machine>) -> Row {
        let is_unfinished = machine
            .as_ref()
            .is_some_and(|machine| machine.phase == Phase::Unfinished);
        Row {
            id: server.id,
            needs_history: is_unfinished
                && server.is_off()
                && !self.progress.is_creating(server.id),
            awaits_subnet: self.awaits_subnet(server),
            machine,
        }
    }

    /// Changes an unfinished machine to a stopped one unless its history shows that it never ran.
    ///
    /// If the history cannot be read, the machine stays unfinished. That is safe, because `finish`
    /// reads the history again before it does anything.
    async fn check_history(&self, row: &mut Row) {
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
            if polled.is_some_and(|at| at.elapsed() < POLL_VALIDITY) {
                continue;
            }

            let call = scope.call().newest_first().with("per_page", 1);
            let page: Page<Reference> = self.client.rows(call).await?;
            let newest = page.items.first().map(|server| &server.id);
            if page
                .total
                .is_none_or(|total| scope.roster.differs(total, newest))
            {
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

    /// Returns the server as a machine if it is ours. It reads the history if the phase depends on
    /// it.
    pub async fn examine(&self, server: &Server) -> Result<Option<Machine>> {
        let mut row = self.row(server, self.recognise(server).await?);
        if row.needs_history {
            self.check_history(&mut row).await;
        }
        Ok(row.machine)
    }

    /// Like `examine`, but judges the phase from the server alone.
    pub async fn recognise(&self, server: &Server) -> Result<Option<Machine>> {
        Ok(Recogniser::new(self).await?.machine(server))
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
