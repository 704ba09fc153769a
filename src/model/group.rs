//! A configured node group.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use itertools::{chain, iproduct};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    CloudName, GroupName, ImageChoice, Limits, Machine, MemberId, Named, NodeSpec, Offer, Policy,
    Requirements, Tariff, UserData, Window, names,
};

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub name: GroupName,
    pub former_names: Vec<GroupName>,
    pub cloud: CloudName,
    pub min_size: u32,
    pub max_size: u32,
    pub schedule: Vec<ScheduledMinimum>,
    pub limits: Limits,
    /// One for each member, in order of preference. Empty if the group has requirements.
    pub pairs: Vec<Pair>,
    pub requirements: Option<Requirements>,
    pub strategy: Strategy,
    /// A higher group is tried first.
    pub priority: i32,
    pub max_hourly_cost: Option<f64>,
    pub holds: Holds,
    /// Read it through [`Group::policy`] unless only what davit begins by itself matters.
    pub replace: Option<Policy>,
    /// The cloud makes and names the machines itself, one change at a time. A pool has one pair,
    /// whose type and location are empty.
    pub pool: bool,
    /// `kubernetes.controls` is off.
    pub ignores_requests: bool,
    pub image: ImageChoice,
    /// Such as `1.34.1`. It wins over the cluster's own.
    pub kubernetes_version: Option<String>,
    pub user_data: UserData,
    pub node: NodeSpec,
    /// The providerID that a Node is expected to get, with `{id}`, `{name}` and `{location}`.
    pub provider_id: String,
    pub options: Options,
    /// The autoscaler's `--max-node-provision-time`. Read it through [`Group::provision_time`].
    pub provision_time_flag: LearntFlag,
    pub prices: Prices,
}

#[derive(Clone, Debug)]
pub struct ScheduledMinimum {
    pub window: Window,
    pub min_size: u32,
}

/// A flag of the autoscaler, which davit learns only after the config is loaded. The fleet sets it
/// in place, so that it reaches the backends and the user data, which hold the same group.
#[derive(Debug, Default)]
pub struct LearntFlag(Mutex<Option<Duration>>);

impl LearntFlag {
    pub fn set(&self, value: Option<Duration>) {
        *self.0.lock() = value;
    }

    fn get(&self) -> Option<Duration> {
        *self.0.lock()
    }
}

impl Clone for LearntFlag {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.get()))
    }
}

/// A machine type and a location, each by name or id as configured.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pair {
    pub member: MemberId,
    pub machine_type: String,
    pub location: String,
}

/// How a group's members rank among themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Ordered,
    Cheapest,
}

/// What keeps an idle machine from scale-down.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holds {
    pub min_lifetime: Duration,
    /// How long before the end of its paid hour an idle machine is to go, if that hour is to be used.
    pub paid_hour_margin: Option<Duration>,
    /// A machine stays while a claimed PersistentVolume is tied to it.
    pub local_volumes: bool,
}

/// Overrides of the autoscaler's flags.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    pub utilization_threshold: Option<f64>,
    pub gpu_utilization_threshold: Option<f64>,
    pub unneeded_time: Option<Duration>,
    pub unready_time: Option<Duration>,
    pub provision_time: Option<Duration>,
    pub ignore_daemon_sets: Option<bool>,
    /// For how long after its creation an unready Node counts as starting.
    pub startup_time: Option<Duration>,
}

/// Hourly prices from the config, and the factor that brings the cloud's own to their currency.
#[derive(Clone, Debug, PartialEq)]
pub struct Prices {
    /// Keyed in lower case by `type/location`, `type` or `*`.
    pub hourly: BTreeMap<String, f64>,
    pub factor: f64,
}

impl Group {
    /// The present one first.
    pub fn names(&self) -> impl Iterator<Item = &GroupName> {
        chain([&self.name], &self.former_names)
    }

    /// The name that the group with the name `marked` has now.
    pub fn present_name<'a>(
        groups: impl IntoIterator<Item = &'a Self>,
        marked: &'a str,
    ) -> &'a str {
        let was_named = |group: &&Self| group.former_names.iter().any(|it| **it == *marked);
        groups
            .into_iter()
            .find(was_named)
            .map_or(marked, |it| &it.name)
    }

    /// What becomes of a pool that has other groups beside it.
    pub fn pool_conflict<'a>(&self, all: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        let other = all.into_iter().find(|it| self.pool && !it.pool)?;
        Some(format!(
            "CKS cannot finish a scale-up while the cluster has any node but its own, so this \
             group does not grow while group {} has a machine; use one kind of group",
            other.name
        ))
    }

    /// A group with no policy of its own still replaces and removes the machines that it is asked to.
    pub fn policy(&self) -> Option<&Policy> {
        static ON_REQUEST: LazyLock<Policy> = LazyLock::new(Policy::default);
        if self.pool || self.ignores_requests {
            return self.replace.as_ref();
        }
        Some(self.replace.as_ref().unwrap_or(&ON_REQUEST))
    }

    /// The highest minimum of the windows that are open.
    pub fn scheduled_minimum(&self, now: Timestamp) -> u32 {
        let open = self
            .schedule
            .iter()
            .filter(|entry| entry.window.contains(now));
        open.map(|entry| entry.min_size).max().unwrap_or(0)
    }

    /// An ordered group keeps its order of locations, except for a minimum that has been raised.
    pub fn spreads_minimum(&self, min_size: u32) -> bool {
        self.strategy == Strategy::Cheapest || min_size > self.min_size && !self.pool
    }

    pub fn consolidates(&self) -> bool {
        self.replace.as_ref().is_some_and(|policy| policy.cheaper)
    }

    /// Whether davit chooses among several types or locations by the pending pods.
    pub fn chooses_by_pods(&self) -> bool {
        self.strategy == Strategy::Cheapest && self.pairs.len() != 1
    }

    /// How long the autoscaler gives a machine of the group to join.
    pub fn provision_time(&self) -> Duration {
        self.options
            .provision_time_under(self.provision_time_flag.get())
    }

    pub fn guess_provider_id(&self, machine: &Machine) -> String {
        self.provider_id
            .replace("{location}", &machine.location.name)
            .replace("{name}", &machine.name)
            .replace("{id}", &machine.id)
    }

    /// The id of the member that this machine is of. With requirements, there may be no such member.
    pub fn member_of(&self, machine: &Machine) -> Option<MemberId> {
        if let Some(requirements) = &self.requirements {
            let (machine_type, location) = (&machine.machine_type.name, &machine.location.name);
            let id = names::member_id(&self.name, machine_type, location);
            return requirements.lists(&machine.location).then(|| id.into());
        }
        let pair = self.pairs.iter().find(|pair| {
            self.pool
                || machine.machine_type.is(&pair.machine_type)
                    && machine.location.is(&pair.location)
        });
        pair.map(|it| it.member.clone())
    }
}

impl Options {
    /// The autoscaler's own defaults.
    pub const UTILIZATION_THRESHOLD: f64 = 0.5;
    pub const UNNEEDED_TIME: Duration = Duration::from_secs(10 * 60);
    pub const UNREADY_TIME: Duration = Duration::from_secs(20 * 60);
    pub const PROVISION_TIME: Duration = Duration::from_secs(15 * 60);

    /// The provision time of a group with these overrides, given the autoscaler's flag if it is known.
    pub fn provision_time_under(self, flag: Option<Duration>) -> Duration {
        // Zero would have every booting machine deleted.
        let chosen = self.provision_time.or(flag).filter(|time| !time.is_zero());
        chosen.unwrap_or(Self::PROVISION_TIME)
    }
}

impl Pair {
    /// Every pair of a group, ordered by type first, then location.
    pub fn all(group: &str, machine_types: &[String], locations: &[String]) -> Vec<Self> {
        let single = machine_types.len() == 1 && locations.len() == 1;
        let pair = |(machine_type, location): (&String, &String)| Self {
            member: if single {
                group.into()
            } else {
                names::member_id(group, machine_type, location).into()
            },
            machine_type: machine_type.clone(),
            location: location.clone(),
        };
        iproduct!(machine_types, locations).map(pair).collect()
    }
}

impl Prices {
    pub fn of_offer(&self, offer: &Offer) -> Option<f64> {
        self.hourly(&offer.machine_type, &offer.location, offer.hourly)
    }

    pub fn of_machine(&self, machine: &Machine) -> Option<f64> {
        self.hourly(&machine.machine_type, &machine.location, machine.hourly)
    }

    pub fn tariff_of_offer(&self, offer: &Offer) -> Option<Tariff> {
        Some(Tariff {
            hourly: self.of_offer(offer)?,
            capped_hours: offer.capped_hours,
        })
    }

    /// What the machine is billed, which may not be what a new one would be.
    pub fn tariff_of_machine(&self, machine: &Machine) -> Option<Tariff> {
        let charged = machine.bought_at.or(machine.hourly);
        Some(Tariff {
            hourly: self.hourly(&machine.machine_type, &machine.location, charged)?,
            capped_hours: machine.capped_hours,
        })
    }

    /// The configured price, else the cloud's own.
    pub fn hourly(
        &self,
        machine_type: &Named,
        location: &Named,
        listed: Option<f64>,
    ) -> Option<f64> {
        let types = [&machine_type.name, &machine_type.id];
        let places = [&location.name, &location.id];
        let pairs = iproduct!(types, places).map(|(of, at)| format!("{of}/{at}"));
        let mut keys = chain!(pairs, types.map(ToString::to_string), ["*".into()]);
        keys.find_map(|key| self.hourly.get(&key.to_lowercase()).copied())
            .or(listed.map(|price| price * self.factor))
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self {
            hourly: BTreeMap::new(),
            factor: 1.0,
        }
    }
}
