//! Public addresses, given to VMs by static NAT.
//!
//! An address that davit associated carries the cluster and group tags, and only such a one is ever
//! released. CloudStack cannot tag an address as it hands it out, so `intent` covers the gap.

mod attach;
mod intent;
mod pick;
mod release;
mod repair;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::api::{Address, Network};
use super::cloud::CloudStack;
use super::ownership::is_named_for;
use super::settings::GroupSettings;
use crate::backend::{Result, Schedule, Watch, inconclusive};
use crate::model::names::{CLUSTER_MARK, GROUP_MARK};
use crate::model::{MachineId, Text};

const LIST: &str = "listPublicIpAddresses";
const GATHER_TIME: Duration = Duration::from_millis(20);
/// Frees the address of an order that was given up without a word.
const RESERVATION_TIME: Duration = Duration::from_secs(20 * 60);

/// The longest that a destroy takes to arrive and run.
const LEAVING_TIME: Duration = Duration::from_secs(5 * 60);

/// Commands that list the rules on an address, each with its name for the address's id.
type RuleLists = &'static [(&'static str, &'static str)];
/// The rules that cannot share an address with static NAT.
const FORWARDING_RULES: RuleLists = ALL_RULES.split_at(2).0;
const ALL_RULES: RuleLists = &[
    ("listPortForwardingRules", "ipaddressid"),
    ("listLoadBalancerRules", "publicipid"),
    ("listFirewallRules", "ipaddressid"),
];

/// The network that a VM's address has to reach.
#[derive(Clone)]
pub struct Site {
    zone: String,
    network: String,
    vpc: Option<String>,
}

impl Site {
    pub fn of(network: &Network) -> Self {
        Self {
            zone: network.zoneid.clone(),
            network: network.id.clone(),
            vpc: network.vpcid.clone(),
        }
    }

    fn can_use(&self, address: &Address) -> bool {
        let is_here = match &address.associatednetworkid {
            Some(network) => *network == self.network,
            None if address.is_free() || address.is_reserved() => true,
            None => self.vpc.is_some() && address.vpcid == self.vpc,
        };
        is_here && address.zoneid == self.zone && !address.issourcenat
    }
}

impl Address {
    fn is_free(&self) -> bool {
        self.state == "Free"
    }

    /// The account holds it, in no network.
    fn is_reserved(&self) -> bool {
        self.state == "Reserved"
    }

    fn text(&self) -> String {
        self.ipaddress
            .map_or(self.id.to_string(), |ip| ip.to_string())
    }
}

#[derive(Default)]
pub struct Addresses {
    reservations: Mutex<BTreeMap<Ipv4Addr, Reservation>>,
    /// Keyed by whether free addresses are wanted.
    surveys: Watch<bool, Arc<[Address]>>,
    unmarked: intent::Unmarked,
    repairs: Mutex<repair::Repairs>,
    /// When the delete of each VM was last tried. No address is associated for such a VM for a
    /// while, since the record of that would go with it.
    leaving: Mutex<BTreeMap<MachineId, Instant>>,
}

/// Keeps concurrent tasks off one address.
struct Reservation {
    /// The name of a machine.
    holder: Text,
    until: Instant,
}

/// The addresses as they were at some moment after `began`.
struct Survey {
    began: Instant,
    addresses: Arc<[Address]>,
}

impl Addresses {
    /// Fails if another holder has had the address since `as_of`, when it was seen to be available.
    /// Gives up the holder's other addresses.
    fn reserve(&self, ip: Ipv4Addr, holder: &Text, as_of: Instant) -> bool {
        let now = Instant::now();
        let mut reservations = self.reservations.lock();
        let known = reservations.get(&ip);
        if known.is_some_and(|it| it.holder != *holder && it.until > as_of) {
            return false;
        }
        reservations.retain(|_, it| it.holder != *holder && now < it.until + RESERVATION_TIME);
        let (holder, until) = (holder.clone(), now + RESERVATION_TIME);
        reservations.insert(ip, Reservation { holder, until });
        true
    }

    fn held_by(&self, holder: &str) -> Option<Ipv4Addr> {
        let reservations = self.reservations.lock();
        let held = reservations.iter().find(|(_, it)| &*it.holder == holder);
        held.map(|(ip, _)| *ip)
    }

    /// The holder has changed the address, so only a later survey shows it as it is.
    fn hand_back(&self, holder: &str) {
        let mut reservations = self.reservations.lock();
        for reservation in reservations.values_mut() {
            if &*reservation.holder == holder {
                reservation.until = reservation.until.min(Instant::now());
            }
        }
    }

    /// Returns what `note_staying` needs to take it back.
    pub fn note_leaving(&self, vm: &MachineId) -> Option<Instant> {
        let mut leaving = self.leaving.lock();
        leaving.retain(|_, since| since.elapsed() < LEAVING_TIME);
        leaving.insert(vm.clone(), Instant::now())
    }

    /// No destroy was sent this time, though an earlier one may still be on its way.
    pub fn note_staying(&self, vm: &MachineId, earlier: Option<Instant>) {
        let mut leaving = self.leaving.lock();
        match earlier {
            Some(since) => leaving.insert(vm.clone(), since),
            None => leaving.remove(vm),
        };
    }

    fn is_leaving(&self, vm: &MachineId) -> bool {
        let since = self.leaving.lock().get(vm).copied();
        since.is_some_and(|since| since.elapsed() < LEAVING_TIME)
    }

    pub fn unreserve(&self, holder: &str) {
        (self.reservations.lock()).retain(|_, it| &*it.holder != holder);
    }
}

impl CloudStack {
    async fn survey(&self, with_free: bool) -> Result<Survey> {
        self.ask_for_survey(with_free).await.map_err(inconclusive)
    }

    /// A refusal keeps its class, so it must not reach a machine.
    async fn ask_for_survey(&self, with_free: bool) -> Result<Survey> {
        let began = Instant::now();
        let poll = |keys: Vec<bool>| async move {
            let with_free = keys.contains(&true);
            let call = self.client.scoped(LIST).with("allocatedonly", !with_free);
            let addresses: Arc<[Address]> = self.client.list(&call).await?.into();
            Ok(keys
                .into_iter()
                .map(|key| (key, addresses.clone()))
                .collect())
        };
        let surveys = &self.addresses.surveys;
        let addresses = surveys
            .wait(with_free, Schedule::Every(GATHER_TIME), poll)
            .await?;
        Ok(Survey { began, addresses })
    }

    /// The group that davit associated the address for, if it did.
    fn acquired_for<'a>(&'a self, address: &'a Address) -> Option<&'a str> {
        let is_ours = !address.is_free() && address.tags.get(CLUSTER_MARK) == Some(&self.cluster);
        is_ours.then_some(self.present_name(address.tags.get(GROUP_MARK)?))
    }

    fn address_groups(&self) -> impl Iterator<Item = &GroupSettings> {
        (self.settings.groups.values()).filter(|it| it.wants_address())
    }

    fn is_configured(&self, address: &Address) -> bool {
        let lists = |ip| self.address_groups().any(|it| it.public_ips.contains(&ip));
        address.ipaddress.is_some_and(lists)
    }

    /// The VM that the address points at, if that is davit's doing.
    fn own_target<'a>(&self, address: &'a Address) -> Option<&'a MachineId> {
        let name = address.virtualmachinename.as_deref().unwrap_or_default();
        let mut groups = self.address_groups().flat_map(|it| it.group.names());
        let is_ours = self.acquired_for(address).is_some()
            || self.is_configured(address) && groups.any(|group| is_named_for(name, group));
        is_ours.then_some(address.virtualmachineid.as_ref()?)
    }

    /// The ids of addresses that still point at a deleted VM of ours, as they do until its expunge.
    async fn stranded(&self, addresses: &[&Address]) -> Result<BTreeSet<Text>> {
        let targets = addresses.iter().filter_map(|it| self.own_target(it));
        let present = self.read_vms(&targets.cloned().collect::<Vec<_>>()).await?;
        let is_stranded =
            |it: &&&Address| (self.own_target(it)).is_some_and(|vm| !present.contains_key(vm));
        let stranded = addresses.iter().filter(is_stranded);
        Ok(stranded.map(|it| it.id.clone()).collect())
    }

    async fn has_rules(&self, address: &Address, lists: RuleLists) -> Result<bool> {
        // An address in no network has none, and the cloud refuses to list them.
        if address.state != "Allocated" {
            return Ok(false);
        }
        for (command, parameter) in lists {
            let call = self.client.scoped(command).with(*parameter, &address.id);
            let page = self.client.page::<IgnoredAny>(&call, 1, 1).await;
            if page.map_err(inconclusive)?.count > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
