//! Gives VMs public addresses by static NAT.
//!
//! An address that davit has associated carries the cluster and group tags, and davit releases no
//! other address. CloudStack cannot tag an address in the call that associates it, so the `intent`
//! module covers the time between the two calls.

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
use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL};
use crate::model::{MachineId, Text};

const LIST: &str = "listPublicIpAddresses";
/// How long a task waits for others to share its listing.
const GATHER_TIME: Duration = Duration::from_millis(20);
/// How long a reservation lasts. Its end frees the address of an order that was silently abandoned.
const RESERVATION_TIME: Duration = Duration::from_secs(20 * 60);
/// The longest that a destroy takes to reach the cloud and run.
const DELETE_TIME: Duration = Duration::from_secs(5 * 60);

/// Commands that list the rules on an address, each with its parameter for the address's id.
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
pub struct NatNetwork {
    id: String,
    zone: String,
    vpc: Option<String>,
}

impl NatNetwork {
    pub fn of(network: &Network) -> Self {
        Self {
            id: network.id.clone(),
            zone: network.zoneid.clone(),
            vpc: network.vpcid.clone(),
        }
    }

    fn can_use(&self, address: &Address) -> bool {
        let can_reach = match &address.associatednetworkid {
            Some(network) => *network == self.id,
            None if address.is_free() || address.is_reserved() => true,
            None => self.vpc.is_some() && address.vpcid == self.vpc,
        };
        can_reach && address.zoneid == self.zone && !address.issourcenat
    }
}

impl Address {
    fn is_free(&self) -> bool {
        self.state == "Free"
    }

    /// Whether the account holds the address without having put it in a network.
    fn is_reserved(&self) -> bool {
        self.state == "Reserved"
    }

    /// The address as people know it, or its id if it is not IPv4.
    fn text(&self) -> String {
        self.ipaddress
            .map_or(self.id.to_string(), |ip| ip.to_string())
    }
}

/// What the backend remembers about addresses.
#[derive(Default)]
pub struct Addresses {
    reservations: Mutex<BTreeMap<Ipv4Addr, Reservation>>,
    /// The tasks that wait for a listing, by whether they need the free addresses too.
    listings: Watch<bool, Arc<[Address]>>,
    open_intents: intent::OpenIntents,
    repairs: Mutex<repair::Repairs>,
    /// When the delete of each VM was last tried. For a while, davit associates no address for such
    /// a VM, because the intent on the VM would be deleted with it.
    deletes: Mutex<BTreeMap<MachineId, Instant>>,
}

/// Keeps concurrent tasks from taking the same address.
struct Reservation {
    /// The name of a machine, or the id of the address while it is being released.
    holder: Text,
    until: Instant,
}

/// The addresses as they were at some moment after `began`.
struct AddressListing {
    began: Instant,
    addresses: Arc<[Address]>,
}

impl Addresses {
    /// Reserves the address for `holder`, in place of any other that it holds. Returns false if
    /// another holder has had the address since `as_of`, when it was seen to be available.
    fn reserve(&self, address: &Address, holder: &Text, as_of: Instant) -> bool {
        let Some(ip) = address.ipaddress else {
            return false;
        };

        let now = Instant::now();
        let mut reservations = self.reservations.lock();
        if let Some(existing) = reservations.get(&ip)
            && existing.holder != *holder
            && existing.until > as_of
        {
            return false;
        }

        // An ended reservation is kept for a while, to stop a task whose listing is older than its end.
        reservations
            .retain(|_, other| other.holder != *holder && now < other.until + RESERVATION_TIME);

        let reservation = Reservation {
            holder: holder.clone(),
            until: now + RESERVATION_TIME,
        };
        reservations.insert(ip, reservation);
        true
    }

    fn held_by(&self, holder: &str) -> Option<Ipv4Addr> {
        let reservations = self.reservations.lock();
        let held = reservations
            .iter()
            .find(|(_, reservation)| &*reservation.holder == holder);
        held.map(|(ip, _)| *ip)
    }

    /// Ends the reservation of a holder that has changed its address in the cloud. Another task can
    /// then take the address only from a listing that began later, and so shows the change.
    fn end_reservation(&self, holder: &str) {
        let mut reservations = self.reservations.lock();
        for reservation in reservations.values_mut() {
            if &*reservation.holder == holder {
                reservation.until = reservation.until.min(Instant::now());
            }
        }
    }

    /// Removes the holder's reservation, so that any task can take the address at once.
    pub fn unreserve(&self, holder: &str) {
        let mut reservations = self.reservations.lock();
        reservations.retain(|_, reservation| &*reservation.holder != holder);
    }

    /// Records that the VM is about to be deleted. Returns the time of the previous attempt, which
    /// `undo_record_delete` needs.
    pub fn record_delete(&self, vm: &MachineId) -> Option<Instant> {
        let mut deletes = self.deletes.lock();
        deletes.retain(|_, since| since.elapsed() < DELETE_TIME);
        deletes.insert(vm.clone(), Instant::now())
    }

    /// Records that this attempt sent no destroy. That of the previous attempt may still arrive.
    pub fn undo_record_delete(&self, vm: &MachineId, previous: Option<Instant>) {
        let mut deletes = self.deletes.lock();
        match previous {
            Some(since) => deletes.insert(vm.clone(), since),
            None => deletes.remove(vm),
        };
    }

    fn is_being_deleted(&self, vm: &MachineId) -> bool {
        let since = self.deletes.lock().get(vm).copied();
        since.is_some_and(|since| since.elapsed() < DELETE_TIME)
    }
}

impl CloudStack {
    async fn allocated_addresses(&self) -> Result<AddressListing> {
        self.list_addresses(false).await.map_err(inconclusive)
    }

    async fn all_addresses(&self) -> Result<AddressListing> {
        self.list_addresses(true).await.map_err(inconclusive)
    }

    /// Lists addresses in a call that concurrent tasks share. An error keeps its class, so it must not
    /// be returned for a machine, which the caller would then take for failed.
    async fn list_addresses(&self, with_free: bool) -> Result<AddressListing> {
        let poll = |keys: Vec<bool>| async move {
            let with_free = keys.contains(&true);
            let call = self.client.scoped(LIST).with("allocatedonly", !with_free);
            let addresses: Arc<[Address]> = self.client.list(&call).await?.into();

            let answers = keys.into_iter().map(|key| (key, addresses.clone()));
            Ok(answers.collect())
        };

        let began = Instant::now();
        let schedule = Schedule::Every(GATHER_TIME);
        let addresses = self
            .addresses
            .listings
            .wait(with_free, schedule, poll)
            .await?;
        Ok(AddressListing { began, addresses })
    }

    /// The group that davit associated the address for, if it did.
    fn acquired_for<'a>(&'a self, address: &'a Address) -> Option<&'a str> {
        if address.is_free() || address.tags.get(CLUSTER_LABEL) != Some(&self.cluster) {
            return None;
        }

        let group = address.tags.get(GROUP_LABEL)?;
        Some(self.current_group_name(group))
    }

    /// The groups whose VMs get a public address.
    fn address_groups(&self) -> impl Iterator<Item = &GroupSettings> {
        let groups = self.settings.groups.values();
        groups.filter(|settings| settings.wants_address())
    }

    fn uses_addresses(&self) -> bool {
        self.address_groups().next().is_some()
    }

    /// The group's settings, if it is configured and its VMs get a public address.
    fn address_group(&self, name: &str) -> Option<&GroupSettings> {
        let settings = self.settings.groups.get(name);
        settings.filter(|settings| settings.wants_address())
    }

    /// Whether some group lists the address in `publicIPs`.
    fn is_configured(&self, address: &Address) -> bool {
        let Some(ip) = address.ipaddress else {
            return false;
        };
        self.address_groups()
            .any(|settings| settings.public_ips.contains(&ip))
    }

    /// The VM that the address points at, if it was davit that set up this static NAT.
    fn own_target<'a>(&self, address: &'a Address) -> Option<&'a MachineId> {
        let vm = address.virtualmachineid.as_ref()?;
        if self.acquired_for(address).is_some() {
            return Some(vm);
        }

        // The user's own addresses carry no tags, so only the VM's name can tell.
        let vm_name = address.virtualmachinename.as_deref().unwrap_or_default();
        let mut groups = self
            .address_groups()
            .flat_map(|settings| settings.group.names());
        if self.is_configured(address) && groups.any(|group| is_named_for(vm_name, group)) {
            return Some(vm);
        }
        None
    }

    /// The ids of the addresses that point at a deleted VM of davit's, as they do until its expunge.
    async fn stranded(&self, addresses: &[&Address]) -> Result<BTreeSet<Text>> {
        let targets: Vec<MachineId> = addresses
            .iter()
            .filter_map(|address| self.own_target(address).cloned())
            .collect();
        let present = self.read_vms(&targets).await?;

        let mut stranded = BTreeSet::new();
        for address in addresses {
            if let Some(vm) = self.own_target(address)
                && !present.contains_key(vm)
            {
                stranded.insert(address.id.clone());
            }
        }
        Ok(stranded)
    }

    async fn has_rules(&self, address: &Address, lists: RuleLists) -> Result<bool> {
        // An address outside any network has no rules, and the cloud refuses to list them.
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
