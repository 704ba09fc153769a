//! What the cloud's operator offers, such as zones, offerings, templates and networks, and the
//! table in which the simulator stores each kind.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut, RangeInclusive};

use jiff::Timestamp;

use super::ids::Kind;

/// A project's serial number, or `None` for the caller's own account.
pub(super) type Owner = Option<usize>;

#[derive(Clone, Debug, Default)]
pub struct Zone {
    pub name: String,
    pub disabled: bool,
    pub security_groups: bool,
}

/// A service offering. It is a custom offering if it leaves the CPUs, their speed or the memory unset.
#[derive(Clone, Debug, Default)]
pub struct Offering {
    pub name: String,
    pub cpus: Option<u32>,
    pub cpu_mhz: Option<u32>,
    pub memory_mib: Option<u32>,
    /// The CPUs and MiB that a constrained offering allows.
    pub limits: Option<(RangeInclusive<u32>, RangeInclusive<u32>)>,
    pub root_disk_gib: Option<u64>,
    /// The name of the GPU card, and the number of cards.
    pub gpu: Option<(String, u32)>,
    /// The names of the zones that have it. An empty list means every zone.
    pub zones: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Public,
    Own,
    /// Shared with the caller by another account.
    Shared,
}

#[derive(Clone, Debug)]
pub struct Template {
    pub name: String,
    /// The names of the zones that have it. An empty list means every zone.
    pub zones: Vec<String>,
    pub arm: bool,
    pub size_gib: u64,
    pub ready: bool,
    pub access: Access,
    /// Every VM that is created from the template inherits these details.
    pub details: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
    pub project: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NetworkKind {
    Isolated,
    /// A tier of the VPC with this name. The VPC is created if it does not exist.
    Tier(String),
    /// Open to every account and project, and with security groups.
    Shared,
}

#[derive(Clone, Debug)]
pub struct Network {
    pub name: String,
    pub zone: String,
    pub kind: NetworkKind,
    pub user_data: bool,
    /// How many VMs it has addresses for.
    pub capacity: u32,
    pub project: Option<String>,
}

impl Zone {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

impl Offering {
    pub fn new(name: &str, cpus: u32, memory_mib: u32) -> Self {
        Self {
            cpus: Some(cpus),
            cpu_mhz: Some(2000),
            memory_mib: Some(memory_mib),
            ..Self::custom(name)
        }
    }

    pub fn custom(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub(super) fn is_custom(&self) -> bool {
        self.cpus.is_none() || self.cpu_mhz.is_none() || self.memory_mib.is_none()
    }
}

impl Template {
    /// A ready, public x86 template of 20 GiB in every zone.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            zones: Vec::new(),
            arm: false,
            size_gib: 20,
            ready: true,
            access: Access::Public,
            details: BTreeMap::new(),
            tags: BTreeMap::new(),
            project: None,
        }
    }

    pub(super) fn arch(&self) -> &'static str {
        if self.arm { "aarch64" } else { "x86_64" }
    }
}

impl Network {
    /// An isolated /16 that serves user data.
    pub fn new(name: &str, zone: &str) -> Self {
        Self {
            name: name.into(),
            zone: zone.into(),
            kind: NetworkKind::Isolated,
            user_data: true,
            capacity: 65_000,
            project: None,
        }
    }
}

/// Whether an offering or a template that is limited to `zones` is available in `zone`.
pub(super) fn covers(zones: &[String], zone: &str) -> bool {
    zones.is_empty() || zones.iter().any(|name| name == zone)
}

/// A network with the addresses that it has handed out.
pub(super) struct GuestNetwork {
    pub spec: Network,
    pub zone: usize,
    pub vpc: Option<usize>,
    pub gateway: Ipv4Addr,
    pub issued: u32,
    pub returned: BTreeSet<Ipv4Addr>,
}

impl GuestNetwork {
    pub fn is_shared(&self) -> bool {
        self.spec.kind == NetworkKind::Shared
    }

    pub fn type_name(&self) -> &'static str {
        if self.is_shared() {
            "Shared"
        } else {
            "Isolated"
        }
    }

    pub fn is_full(&self) -> bool {
        self.issued - self.returned.len() as u32 >= self.spec.capacity
    }

    /// Hands out the lowest address that has been returned, or else a new one.
    pub fn lease(&mut self) -> Ipv4Addr {
        self.returned.pop_first().unwrap_or_else(|| {
            self.issued += 1;
            Ipv4Addr::from_bits(self.gateway.to_bits() + self.issued)
        })
    }
}

pub(super) struct Entry<T> {
    pub name: String,
    pub owner: Owner,
    pub created: Timestamp,
    /// A removed entry is neither listed nor usable, but a request may still give its id.
    pub removed: bool,
    pub item: T,
}

/// The objects of one kind. An object's index is its serial number, from which its UUID is derived.
pub(super) struct Catalog<T> {
    pub kind: Kind,
    pub entries: Vec<Entry<T>>,
}

impl<T> Catalog<T> {
    pub fn new(kind: Kind) -> Self {
        let entries = Vec::new();
        Self { kind, entries }
    }

    pub fn add(&mut self, name: &str, owner: Owner, created: Timestamp, item: T) -> usize {
        self.entries.push(Entry {
            name: name.into(),
            owner,
            created,
            removed: false,
            item,
        });
        self.entries.len() - 1
    }

    /// The entries that have not been removed, with their serial numbers.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Entry<T>)> {
        self.entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| !entry.removed)
    }

    pub fn find_owned(&self, name: &str, owner: Owner) -> Option<usize> {
        self.iter()
            .find(|(_, entry)| entry.owner == owner && entry.name.eq_ignore_ascii_case(name))
            .map(|(serial, _)| serial)
    }

    /// Finds an entry while a test sets up. Panics on an unknown name, which is a bug in the test.
    #[track_caller]
    pub fn find(&self, name_or_id: &str) -> usize {
        let by_name = self
            .entries
            .iter()
            .position(|entry| entry.name == name_or_id);
        match by_name.or_else(|| self.kind.serial(name_or_id)) {
            Some(serial) => serial,
            None => panic!("the simulator has no {:?} {name_or_id:?}", self.kind),
        }
    }

    pub fn hand_over(&mut self, owner: Owner) {
        for entry in &mut self.entries {
            entry.owner = owner;
        }
    }
}

impl<T> Index<usize> for Catalog<T> {
    type Output = Entry<T>;

    fn index(&self, serial: usize) -> &Entry<T> {
        &self.entries[serial]
    }
}

impl<T> IndexMut<usize> for Catalog<T> {
    fn index_mut(&mut self, serial: usize) -> &mut Entry<T> {
        &mut self.entries[serial]
    }
}
