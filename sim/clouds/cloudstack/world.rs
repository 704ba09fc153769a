//! The whole state of the simulated server, and the events that move it through time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::addresses::Address;
use super::catalog::{Catalog, GuestNetwork, Offering, Template, Zone};
use super::cks::Cluster;
use super::deploy::Deploy;
use super::error::{ApiError, Result};
use super::ids::Kind;
use super::jobs::Job;
use super::params::Params;
use super::rules::Rule;
use super::settings::{Release, Settings};
use super::vm::{DataVolume, Vm};
use super::{API_KEY, SECRET_KEY};

type Event = Box<dyn FnOnce(&mut World) + Send>;

pub(super) struct World {
    pub now: Timestamp,
    /// The coming events, by their time and then by the order in which they were scheduled.
    events: BTreeMap<(Timestamp, u64), Event>,
    events_scheduled: u64,

    pub settings: Settings,
    pub api_key: String,
    pub secret_key: String,
    pub throttle_resets_at: Timestamp,
    /// The number of calls in the throttle's current interval.
    pub throttle_calls: u32,
    /// The pairs of an offering and a zone for which no host has capacity.
    pub sold_out: BTreeSet<(usize, usize)>,
    /// The failures that tests have asked for, by command: how many more jobs fail, and with what.
    pub job_failures: BTreeMap<String, (u32, ApiError)>,
    pub removals_between_pages: VecDeque<usize>,
    pub deploys: VecDeque<Deploy>,

    pub zones: Catalog<Zone>,
    pub offerings: Catalog<Offering>,
    /// Each item is the disk's size in GiB.
    pub disk_offerings: Catalog<u64>,
    pub templates: Catalog<Template>,
    pub networks: Catalog<GuestNetwork>,
    /// Each item is the VPC's zone.
    pub vpcs: Catalog<usize>,
    pub projects: Catalog<()>,
    pub key_pairs: Catalog<()>,
    /// Each item is the number of VMs for which the group has hosts, if that is limited.
    pub affinity_groups: Catalog<Option<usize>>,
    pub security_groups: Catalog<()>,
    pub instance_groups: Catalog<()>,
    pub addresses: Catalog<Address>,
    pub rules: Catalog<Rule>,
    pub volumes: Catalog<DataVolume>,
    pub clusters: Catalog<Cluster>,

    /// Job results and the history share these VMs, so a change copies the VM first.
    pub vms: BTreeMap<usize, Arc<Vm>>,
    pub vms_created: usize,
    /// The host names in use. Each entry is a network, a name in lower case, and the VM that has it.
    pub host_names: BTreeSet<(usize, String, usize)>,
    /// The changes of the last `listing_lag`, oldest first. Each entry is the time, the VM's serial
    /// number, and the VM before the change, which is `None` if the change created it.
    pub history: VecDeque<(Timestamp, usize, Option<Arc<Vm>>)>,

    pub jobs: BTreeMap<usize, Job>,
    pub pending_jobs: BTreeSet<usize>,
    pub jobs_created: usize,
}

impl World {
    pub fn empty(now: Timestamp) -> Self {
        Self {
            now,
            events: BTreeMap::new(),
            events_scheduled: 0,

            settings: Settings::default(),
            api_key: API_KEY.into(),
            secret_key: SECRET_KEY.into(),
            throttle_resets_at: now,
            throttle_calls: 0,
            sold_out: BTreeSet::new(),
            job_failures: BTreeMap::new(),
            removals_between_pages: VecDeque::new(),
            deploys: VecDeque::new(),

            zones: Catalog::new(Kind::Zone),
            offerings: Catalog::new(Kind::Offering),
            disk_offerings: Catalog::new(Kind::DiskOffering),
            templates: Catalog::new(Kind::Template),
            networks: Catalog::new(Kind::Network),
            vpcs: Catalog::new(Kind::Vpc),
            projects: Catalog::new(Kind::Project),
            key_pairs: Catalog::new(Kind::KeyPair),
            affinity_groups: Catalog::new(Kind::AffinityGroup),
            security_groups: Catalog::new(Kind::SecurityGroup),
            instance_groups: Catalog::new(Kind::InstanceGroup),
            addresses: Catalog::new(Kind::Address),
            rules: Catalog::new(Kind::Rule),
            volumes: Catalog::new(Kind::Volume),
            clusters: Catalog::new(Kind::Cluster),

            vms: BTreeMap::new(),
            vms_created: 0,
            host_names: BTreeSet::new(),
            history: VecDeque::new(),

            jobs: BTreeMap::new(),
            pending_jobs: BTreeSet::new(),
            jobs_created: 0,
        }
    }

    /// Schedules `event` to run when `delay` has passed.
    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + Send + 'static) {
        self.events_scheduled += 1;
        let key = (self.later(delay), self.events_scheduled);
        self.events.insert(key, Box::new(event));
    }

    pub fn later(&self, delay: Duration) -> Timestamp {
        self.now.checked_add(delay).unwrap_or(Timestamp::MAX)
    }

    pub fn earlier(&self, age: Duration) -> Timestamp {
        self.now.checked_sub(age).unwrap_or(Timestamp::MIN)
    }

    /// Runs every event up to `now`, each at its own time.
    pub fn advance(&mut self, now: Timestamp) {
        while let Some(next) = self.events.first_entry() {
            let (at, _) = *next.key();
            if at > now {
                break;
            }

            let event = next.remove();
            self.now = at;
            event(self);
        }
        self.now = self.now.max(now);

        let horizon = self.earlier(self.settings.listing_lag);
        while self.history.front().is_some_and(|(at, ..)| *at <= horizon) {
            self.history.pop_front();
        }
    }

    /// Returns `value` if the server is at least `release`, for fields that older releases lack.
    pub fn since<T>(&self, release: Release, value: T) -> Option<T> {
        if self.settings.release >= release {
            Some(value)
        } else {
            None
        }
    }

    /// The serial number that the optional parameter `name` refers to. An empty value counts as
    /// absent.
    pub fn id(&self, params: &Params, name: &str, kind: Kind) -> Result<Option<usize>> {
        match params.get(name) {
            None | Some("") => Ok(None),
            Some(value) => self.resolve(name, value, kind).map(Some),
        }
    }

    pub fn required_id(&self, params: &Params, name: &str, kind: Kind) -> Result<usize> {
        self.resolve(name, params.required(name)?, kind)
    }

    pub fn ids(&self, params: &Params, name: &str, kind: Kind) -> Result<Vec<usize>> {
        let values = params.list(name).into_iter();
        values
            .map(|value| self.resolve(name, value, kind))
            .collect()
    }

    /// Turns a UUID into a serial number. Any id that was ever given out is accepted, even if its
    /// object is gone.
    pub fn resolve(&self, name: &str, value: &str, kind: Kind) -> Result<usize> {
        let created = match kind {
            Kind::Account | Kind::Nic => 0,
            Kind::Address => self.addresses.entries.len(),
            Kind::AffinityGroup => self.affinity_groups.entries.len(),
            Kind::Cluster => self.clusters.entries.len(),
            Kind::DiskOffering => self.disk_offerings.entries.len(),
            Kind::InstanceGroup => self.instance_groups.entries.len(),
            Kind::Job => self.jobs_created,
            Kind::KeyPair => self.key_pairs.entries.len(),
            Kind::Network => self.networks.entries.len(),
            Kind::Offering => self.offerings.entries.len(),
            Kind::Project => self.projects.entries.len(),
            Kind::Rule => self.rules.entries.len(),
            Kind::SecurityGroup => self.security_groups.entries.len(),
            Kind::Template => self.templates.entries.len(),
            Kind::Vm => self.vms_created,
            Kind::Volume => self.volumes.entries.len(),
            Kind::Vpc => self.vpcs.entries.len(),
            Kind::Zone => self.zones.entries.len(),
        };

        let serial = kind.serial(value).filter(|serial| *serial < created);
        serial.ok_or_else(|| unknown_id(name, value))
    }
}

pub(super) fn unknown_id(name: &str, value: &str) -> ApiError {
    let text = format!(
        "Unable to execute API command due to invalid value. Invalid parameter {name} value={value} due to incorrect long value format, or entity does not exist or due to incorrect parameter annotation for the field in api cmd class."
    );
    ApiError::new(431, text)
}
