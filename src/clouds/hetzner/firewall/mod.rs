//! The firewall that davit creates for each group that needs one.
//!
//! It is created with the group's first server, and stays for as long as the group is configured.

mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::{self, Firewall, Id, One, Rule};
use super::client::{Call, Client};
use super::ownership::{ownership_labels, owning_group};
use super::refusal::Refusal;
use super::settings::{ManagedFirewall, Settings};
use crate::backend::{Result, SideResource, SideResources, Unfenced, invalid};
use crate::model::{Class, CloudError, Group, GroupName, Peers, Text};

pub const KIND: &str = "firewall";
const MAX_NAME_CHARS: usize = 128;
/// A davit that has just become active knows the Nodes within this time, if it can read them at
/// all.
const WAIT_FOR_PEERS: Duration = Duration::from_secs(15);

pub struct Firewalls {
    client: Arc<Client>,
    cluster: Text,
    groups: BTreeMap<GroupName, Arc<Settings>>,
    /// Held across calls, so that a batch of orders makes one firewall.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Our firewalls, as they were last read or written.
    known: BTreeMap<Id, Firewall>,
    /// The cluster's Nodes, as last passed to `admit`.
    peers: Option<Peers>,
    /// When an order first had to wait for `peers`.
    awaited_since: Option<Instant>,
}

impl Firewalls {
    pub fn new(
        client: Arc<Client>,
        cluster: Text,
        groups: BTreeMap<GroupName, Arc<Settings>>,
    ) -> Self {
        Self {
            client,
            cluster,
            groups,
            state: Mutex::default(),
        }
    }

    /// Reads all of the project's firewalls.
    pub async fn read_all(&self) -> Result<Vec<Firewall>> {
        self.read_into(&mut *self.state.lock().await).await
    }

    async fn read_into(&self, state: &mut State) -> Result<Vec<Firewall>> {
        let call = Call::new("GET /firewalls").oldest_first();
        let all: Vec<Firewall> = self.client.all(call).await?;

        let ours = all.iter().filter(|firewall| self.owner(firewall).is_some());
        state.known = ours
            .map(|firewall| (firewall.id, firewall.clone()))
            .collect();
        Ok(all)
    }

    /// The group's firewall, which is created if there is none.
    ///
    /// No firewall admits IP-in-IP, so a cluster that uses it between public addresses gets none by
    /// default.
    pub async fn of_group(&self, settings: &Settings) -> Result<Option<Id>> {
        let state = &mut *self.state.lock().await;
        let group = &settings.group.name;
        let is_default = settings.managed_firewall == ManagedFirewall::ByDefault;

        if is_default && state.peers.as_ref().is_some_and(|peers| peers.use_ip_in_ip) {
            return Ok(None);
        }
        if let Some(id) = self.find(group, state) {
            return Ok(Some(id));
        }

        if is_default && state.peers.is_none() {
            let since = state.awaited_since.get_or_insert_with(Instant::now);
            if since.elapsed() < WAIT_FOR_PEERS {
                let message =
                    "davit is waiting for the list of Nodes to create the group's firewall";
                return Err(CloudError::new(Class::Throttled, message));
            }
        }
        self.create(group, state).await.map(Some)
    }

    async fn create(&self, group: &str, state: &mut State) -> Result<Id> {
        let all = self.read_into(state).await?;
        if let Some(id) = self.find(group, state) {
            return Ok(id);
        }

        // The name is unique in the project, so a repeat after a lost reply cannot make a second
        // one.
        let name = format!("davit/{}/{group}", self.cluster);
        let name = format!("{name:.MAX_NAME_CHARS$}");
        if all.iter().any(|other| other.name == name) {
            return Err(invalid(format!(
                "a firewall named {name} exists without this cluster's ownership labels, so davit \
                 cannot create its own; rename or delete that firewall"
            )));
        }

        let labels = ownership_labels(&self.cluster, group);
        let rules = rules::for_nodes(&state.peers.clone().unwrap_or_default().addresses);
        let body = json!({"name": name, "labels": labels, "rules": rules});
        let call = Call::new("POST /firewalls").body(body);
        let created: One<Firewall> = match self.client.send(call).await {
            Ok(created) => created,
            Err(refusal) if refusal.code == "uniqueness_error" => return Err(try_again(refusal)),
            Err(refusal) => return Err(refusal.into()),
        };

        let id = created.item.id;
        state.known.insert(id, created.item);
        Ok(id)
    }

    /// If someone has deleted the firewall, a repeat of the order makes it again.
    pub async fn note_refused_order(&self, id: Id, refusal: Refusal) -> Refusal {
        if !refusal.is_absence_of(KIND) {
            return refusal;
        }

        // The firewall that is missing could also be one of the user's.
        let current = self.client.one::<Firewall>(KIND, read_call(id)).await;
        if matches!(current, Ok(Some(_))) {
            return refusal;
        }

        self.state.lock().await.known.remove(&id);
        try_again(refusal).into()
    }

    pub async fn admit(&self, peers: &Peers, only_for: Option<&Group>) -> Result<()> {
        let state = &mut *self.state.lock().await;
        state.peers = Some(peers.clone());

        let wanted = rules::for_nodes(&peers.addresses);
        let mut outdated = Vec::new();
        for firewall in state.known.values() {
            let is_selected =
                only_for.is_none_or(|group| self.owner(firewall) == Some(&group.name));
            if is_selected && BTreeSet::from_iter(firewall.rules.iter().cloned()) != wanted {
                outdated.push(firewall.id);
            }
        }

        for id in outdated {
            self.set_rules(id, &wanted, state).await?;
        }
        Ok(())
    }

    async fn set_rules(&self, id: Id, rules: &BTreeSet<Rule>, state: &mut State) -> Result<()> {
        let call = Call::new("POST /firewalls/{id}/actions/set_rules").id(id);
        let call = call.body(json!({"rules": rules}));

        match self.client.exchange(call, &Unfenced).await {
            Ok(_) => {
                if let Some(firewall) = state.known.get_mut(&id) {
                    firewall.rules = rules.iter().cloned().collect();
                }
            }
            Err(refusal) if refusal.is_absence_of(KIND) => {
                state.known.remove(&id);
            }
            Err(refusal) => return Err(refusal.into()),
        }
        Ok(())
    }

    /// Deletes a firewall if it is ours and applies to nothing. Returns whether it is gone.
    async fn remove_if_unused(&self, id: Id, state: &mut State) -> Result<bool> {
        if let Some(current) = self.client.one::<Firewall>(KIND, read_call(id)).await? {
            if self.owner(&current).is_none() {
                state.known.remove(&id);
                return Ok(false);
            }
            if !current.applied_to.is_empty() {
                state.known.insert(id, current);
                return Ok(false);
            }

            let call = Call::new("DELETE /firewalls/{id}").id(id);
            if let Err(refusal) = self.client.exchange(call, &Unfenced).await
                && !refusal.is_absence_of(KIND)
            {
                return Err(refusal.into());
            }
        }

        state.known.remove(&id);
        Ok(true)
    }

    fn find(&self, group: &str, state: &State) -> Option<Id> {
        let mut known = state.known.values();
        let found = known.find(|firewall| self.owner(firewall) == Some(group));
        found.map(|firewall| firewall.id)
    }

    fn owner<'a>(&'a self, firewall: &'a Firewall) -> Option<&'a str> {
        let labelled = owning_group(&firewall.labels, &self.cluster)?;
        let groups = self.groups.values().map(|settings| &*settings.group);
        Some(Group::current_name(groups, labelled))
    }

    fn is_wanted(&self, firewall: &Firewall) -> bool {
        let settings = self
            .owner(firewall)
            .and_then(|group| self.groups.get(group));
        settings.is_some_and(|settings| settings.may_manage_firewall())
    }
}

#[async_trait]
impl SideResources for Firewalls {
    async fn tidy(&self) -> Result<()> {
        let state = &mut *self.state.lock().await;
        let mut unwanted = Vec::new();
        for firewall in state.known.values() {
            if firewall.applied_to.is_empty() && !self.is_wanted(firewall) {
                unwanted.push(firewall.id);
            }
        }

        for id in unwanted {
            self.remove_if_unused(id, state).await?;
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<SideResource>> {
        let mut resources = Vec::new();
        for firewall in self.read_all().await? {
            if let Some(group) = self.owner(&firewall) {
                resources.push(SideResource {
                    kind: KIND,
                    id: firewall.id.to_string().into(),
                    name: firewall.name.clone(),
                    group: group.into(),
                    in_use: !firewall.applied_to.is_empty(),
                    is_kept: self.is_wanted(&firewall),
                    hourly: Some(0.0),
                });
            }
        }
        Ok(resources)
    }

    async fn release(&self, resource: &SideResource) -> Result<()> {
        let state = &mut *self.state.lock().await;
        if let Some(id) = api::parse_id(&resource.id)
            && self.remove_if_unused(id, state).await?
        {
            return Ok(());
        }
        Err(invalid(format!(
            "firewall {} was not deleted, because it is in use or davit does not own it",
            resource.name
        )))
    }
}

fn read_call(id: Id) -> Call {
    Call::new("GET /firewalls/{id}").id(id)
}

fn try_again(refusal: Refusal) -> CloudError {
    CloudError::new(Class::Throttled, refusal.error.message)
}
