//! Everything that the server knows, and the events that move it through time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::addresses::{Address, Rule};
use super::catalog::{Catalog, GuestNetwork, Offering, Template, Zone};
use super::cks::Cluster;
use super::deploy::Deploy;
use super::error::{ApiError, Result};
use super::ids::Kind;
use super::jobs::Job;
use super::params::Params;
use super::settings::{Release, Settings};
use super::vm::{DataVolume, Vm};
use super::{API_KEY, SECRET_KEY};

type Event = Box<dyn FnOnce(&mut World) + Send>;

pub(super) struct World {
    pub now: Timestamp,
    events: BTreeMap<(Timestamp, u64), Event>,
    events_made: u64,

    pub settings: Settings,
    pub api_key: String,
    pub secret_key: String,
    /// When the throttle's interval ends, and the calls made in it.
    pub throttle_window: (Timestamp, u32),
    /// Offering and zone.
    pub sold_out: BTreeSet<(usize, usize)>,
    /// Errors for coming jobs by command, and how many jobs each is still for.
    pub job_failures: BTreeMap<String, (u32, ApiError)>,
    pub removals_between_pages: VecDeque<usize>,
    pub deploys: VecDeque<Deploy>,

    pub zones: Catalog<Zone>,
    pub offerings: Catalog<Offering>,
    /// With each one's size in GiB.
    pub disk_offerings: Catalog<u64>,
    pub templates: Catalog<Template>,
    pub networks: Catalog<GuestNetwork>,
    /// With each one's zone.
    pub vpcs: Catalog<usize>,
    pub projects: Catalog<()>,
    pub key_pairs: Catalog<()>,
    /// With the number of VMs for which each has hosts.
    pub affinity_groups: Catalog<Option<usize>>,
    pub security_groups: Catalog<()>,
    pub instance_groups: Catalog<()>,
    pub addresses: Catalog<Address>,
    pub rules: Catalog<Rule>,
    pub volumes: Catalog<DataVolume>,
    pub clusters: Catalog<Cluster>,

    /// Shared with job results and the history, which keep a VM as it was.
    pub vms: BTreeMap<usize, Arc<Vm>>,
    pub vms_made: usize,
    /// Networks with the lower-case host names in them.
    pub host_names: BTreeSet<(usize, String, usize)>,
    /// What each VM was before a change, for as long as listings lag.
    pub history: VecDeque<(Timestamp, usize, Option<Arc<Vm>>)>,

    pub jobs: BTreeMap<usize, Job>,
    pub pending_jobs: BTreeSet<usize>,
    pub jobs_made: usize,
}

impl World {
    pub fn empty(now: Timestamp) -> Self {
        Self {
            now,
            events: BTreeMap::new(),
            events_made: 0,
            settings: Settings::default(),
            api_key: API_KEY.into(),
            secret_key: SECRET_KEY.into(),
            throttle_window: (now, 0),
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
            vms_made: 0,
            host_names: BTreeSet::new(),
            history: VecDeque::new(),
            jobs: BTreeMap::new(),
            pending_jobs: BTreeSet::new(),
            jobs_made: 0,
        }
    }

    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + Send + 'static) {
        self.events_made += 1;
        let key = (self.later(delay), self.events_made);
        self.events.insert(key, Box::new(event));
    }

    pub fn later(&self, delay: Duration) -> Timestamp {
        self.now.checked_add(delay).unwrap_or(Timestamp::MAX)
    }

    pub fn earlier(&self, age: Duration) -> Timestamp {
        self.now.checked_sub(age).unwrap_or(Timestamp::MIN)
    }

    /// Runs every event that is due, each at its own time.
    pub fn advance(&mut self, now: Timestamp) {
        while let Some(next) = self.events.first_entry().filter(|it| it.key().0 <= now) {
            let ((due, _), event) = next.remove_entry();
            self.now = due;
            event(self);
        }
        self.now = self.now.max(now);
        let horizon = self.earlier(self.settings.listing_lag);
        while self.history.front().is_some_and(|(at, ..)| *at <= horizon) {
            self.history.pop_front();
        }
    }

    /// `value`, if the server is new enough to have it.
    pub fn since<T>(&self, release: Release, value: T) -> Option<T> {
        (self.settings.release >= release).then_some(value)
    }

    pub fn id(&self, params: &Params, name: &str, kind: Kind) -> Result<Option<usize>> {
        let value = params.get(name).filter(|it| !it.is_empty());
        value.map(|it| self.resolve(name, it, kind)).transpose()
    }

    pub fn required_id(&self, params: &Params, name: &str, kind: Kind) -> Result<usize> {
        self.resolve(name, params.required(name)?, kind)
    }

    pub fn ids(&self, params: &Params, name: &str, kind: Kind) -> Result<Vec<usize>> {
        let values = params.list(name).into_iter();
        values.map(|it| self.resolve(name, it, kind)).collect()
    }

    /// An id parses if it was ever given out, even if its object is gone.
    pub fn resolve(&self, name: &str, value: &str, kind: Kind) -> Result<usize> {
        let made = match kind {
            Kind::Account | Kind::Nic => 0,
            Kind::Address => self.addresses.entries.len(),
            Kind::AffinityGroup => self.affinity_groups.entries.len(),
            Kind::Cluster => self.clusters.entries.len(),
            Kind::DiskOffering => self.disk_offerings.entries.len(),
            Kind::InstanceGroup => self.instance_groups.entries.len(),
            Kind::Job => self.jobs_made,
            Kind::KeyPair => self.key_pairs.entries.len(),
            Kind::Network => self.networks.entries.len(),
            Kind::Offering => self.offerings.entries.len(),
            Kind::Project => self.projects.entries.len(),
            Kind::Rule => self.rules.entries.len(),
            Kind::SecurityGroup => self.security_groups.entries.len(),
            Kind::Template => self.templates.entries.len(),
            Kind::Vm => self.vms_made,
            Kind::Volume => self.volumes.entries.len(),
            Kind::Vpc => self.vpcs.entries.len(),
            Kind::Zone => self.zones.entries.len(),
        };
        let serial = kind.serial(value).filter(|serial| *serial < made);
        serial.ok_or_else(|| unknown_id(name, value))
    }
}

pub(super) fn unknown_id(name: &str, value: &str) -> ApiError {
    let text = format!(
        "Unable to execute API command due to invalid value. Invalid parameter {name} value={value} due to incorrect long value format, or entity does not exist or due to incorrect parameter annotation for the field in api cmd class."
    );
    ApiError::new(431, text)
}
