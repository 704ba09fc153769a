//! A node group as the config defines it, after validation.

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
    /// One pair for each member, in order of preference. Empty if the group has requirements.
    pub pairs: Vec<Pair>,
    pub requirements: Option<Requirements>,
    pub strategy: Strategy,
    /// The autoscaler tries a group with a higher priority first.
    pub priority: i32,
    pub max_hourly_cost: Option<f64>,
    pub holds: Holds,
    /// The policy for automatic replacement. [`Group::policy`] also covers operators' requests.
    pub replace: Option<Policy>,
    /// The group is a pool: the cloud creates and names its machines, one change at a time. A pool
    /// has one pair, whose type and location are empty.
    pub pool: bool,
    /// `kubernetes.controls` is off, so `davit replace` and `davit remove` need a policy.
    pub ignores_requests: bool,
    pub image: ImageChoice,
    /// Such as `1.34.1`. It overrides the version that davit learns from the cluster.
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

/// A higher minimum size that applies during a time window.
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

/// The settings that protect an idle machine from scale-down.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holds {
    pub min_lifetime: Duration,
    /// With `holdPaidHour`, how long before the end of its paid hour an idle machine should go.
    pub paid_hour_margin: Option<Duration>,
    /// Keep a machine while a claimed PersistentVolume is tied to its Node.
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

/// Hourly prices from the config, and the factor that converts the cloud's prices to their currency.
#[derive(Clone, Debug, PartialEq)]
pub struct Prices {
    /// Keyed in lower case by `type/location`, `type` or `*`.
    pub hourly: BTreeMap<String, f64>,
    pub factor: f64,
}

impl Group {
    /// The group's current name, then its former names.
    pub fn names(&self) -> impl Iterator<Item = &GroupName> {
        chain([&self.name], &self.former_names)
    }

    /// Maps the group name in a machine's ownership labels to that group's current name.
    pub fn current_name<'a>(
        groups: impl IntoIterator<Item = &'a Self>,
        labelled: &'a str,
    ) -> &'a str {
        for group in groups {
            if group.former_names.iter().any(|name| **name == *labelled) {
                return &group.name;
            }
        }
        labelled
    }

    /// A warning for a pool that shares its cluster with an ordinary group.
    pub fn pool_conflict<'a>(&self, all: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        if !self.pool {
            return None;
        }

        let other = all.into_iter().find(|group| !group.pool)?;
        Some(format!(
            "CKS cannot finish a scale-up while the cluster has nodes that CKS did not create, so \
             this group does not grow while group {} has a machine; use either CKS groups or \
             ordinary groups, not both",
            other.name
        ))
    }

    /// The replacement policy. A group without one of its own gets a default that only serves
    /// `davit replace` and `davit remove`.
    pub fn policy(&self) -> Option<&Policy> {
        static ON_REQUEST: LazyLock<Policy> = LazyLock::new(Policy::default);
        if self.pool || self.ignores_requests {
            return self.replace.as_ref();
        }
        Some(self.replace.as_ref().unwrap_or(&ON_REQUEST))
    }

    /// The highest minimum among the schedule's windows that contain `now`.
    pub fn scheduled_minimum(&self, now: Timestamp) -> u32 {
        self.schedule
            .iter()
            .filter(|entry| entry.window.contains(now))
            .map(|entry| entry.min_size)
            .max()
            .unwrap_or(0)
    }

    /// Whether the machines that make up `min_size` are spread over the group's locations. An
    /// ordered group follows its configured order, unless a schedule or a reservation has raised
    /// its minimum.
    pub fn spreads_minimum(&self, min_size: u32) -> bool {
        let is_raised = min_size > self.min_size;
        self.strategy == Strategy::Cheapest || (is_raised && !self.pool)
    }

    pub fn consolidates(&self) -> bool {
        self.replace.as_ref().is_some_and(|policy| policy.cheaper)
    }

    /// Whether the pending pods decide which of several types or locations davit orders.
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

    /// The id of the member that the machine belongs to. In a group with requirements, the id is
    /// derived from the machine, so no member with that id may exist.
    pub fn member_of(&self, machine: &Machine) -> Option<MemberId> {
        if let Some(requirements) = &self.requirements {
            if !requirements.lists(&machine.location) {
                return None;
            }
            let id = names::member_id(
                &self.name,
                &machine.machine_type.name,
                &machine.location.name,
            );
            return Some(id.into());
        }

        let pair = self
            .pairs
            .iter()
            .find(|pair| self.pool || pair.matches(machine))?;
        Some(pair.member.clone())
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
        match self.provision_time.or(flag) {
            // A time of zero would get every booting machine deleted.
            Some(time) if !time.is_zero() => time,
            _ => Self::PROVISION_TIME,
        }
    }
}

impl Pair {
    /// Every pair of a group, ordered by type first, then location. The only member of a group has
    /// the group's name as its id.
    pub fn all(group: &str, machine_types: &[String], locations: &[String]) -> Vec<Self> {
        let is_single = machine_types.len() == 1 && locations.len() == 1;

        let mut pairs = Vec::new();
        for (machine_type, location) in iproduct!(machine_types, locations) {
            let member = if is_single {
                group.into()
            } else {
                names::member_id(group, machine_type, location).into()
            };
            pairs.push(Self {
                member,
                machine_type: machine_type.clone(),
                location: location.clone(),
            });
        }
        pairs
    }

    fn matches(&self, machine: &Machine) -> bool {
        machine.machine_type.is(&self.machine_type) && machine.location.is(&self.location)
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

    /// What the machine is billed, which may differ from the price of a new one.
    pub fn tariff_of_machine(&self, machine: &Machine) -> Option<Tariff> {
        let charged = machine.bought_at.or(machine.hourly);
        Some(Tariff {
            hourly: self.hourly(&machine.machine_type, &machine.location, charged)?,
            capped_hours: machine.capped_hours,
        })
    }

    /// The most specific configured price, or else the cloud's `listed` price times the factor.
    pub fn hourly(
        &self,
        machine_type: &Named,
        location: &Named,
        listed: Option<f64>,
    ) -> Option<f64> {
        let types = [&machine_type.name, &machine_type.id];
        let locations = [&location.name, &location.id];
        let pair_keys = iproduct!(types, locations)
            .map(|(machine_type, location)| format!("{machine_type}/{location}"));
        let type_keys = types.map(ToString::to_string);

        for key in chain!(pair_keys, type_keys, ["*".to_owned()]) {
            if let Some(price) = self.hourly.get(&key.to_lowercase()) {
                return Some(*price);
            }
        }
        listed.map(|price| price * self.factor)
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
