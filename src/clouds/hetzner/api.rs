//! The parts of the API's replies that davit uses.
//!
//! The `hcloud` crate's models of these demand keys that the API no longer sends, and fail on any
//! new enum value. Here enums stay text, and only what davit cannot do without is required.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::model::Named;

pub type Id = u64;
pub type Labels = BTreeMap<String, String>;

/// Reads a string of digits, and nothing else, as an id.
pub fn parse_id(text: &str) -> Option<Id> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    if is_digits { text.parse().ok() } else { None }
}

/// The API has several ways to say "none": null, and an empty list or map in place of the other.
fn or_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(T::default()),
        Value::Array(items) if items.is_empty() => Ok(T::default()),
        Value::Object(entries) if entries.is_empty() => Ok(T::default()),
        value => T::deserialize(value).map_err(serde::de::Error::custom),
    }
}

#[derive(Deserialize)]
pub struct Rows<T> {
    #[serde(alias = "servers", alias = "server_types", alias = "locations")]
    #[serde(alias = "images", alias = "networks", alias = "firewalls")]
    #[serde(alias = "ssh_keys", alias = "placement_groups", alias = "primary_ips")]
    #[serde(alias = "actions")]
    pub rows: Vec<T>,
    pub meta: hcloud::models::Meta,
}

#[derive(Deserialize)]
pub struct One<T> {
    #[serde(alias = "server", alias = "server_type", alias = "image")]
    #[serde(alias = "placement_group", alias = "primary_ip", alias = "pricing")]
    #[serde(alias = "firewall")]
    pub item: T,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Reference {
    pub id: Id,
}

/// The id and name of a resource, for those of which davit needs nothing else, such as SSH keys.
#[derive(Clone, Deserialize)]
pub struct Identity {
    pub id: Id,
    pub name: String,
}

/// Something that the config may give by name or by id.
pub trait Resource {
    fn id(&self) -> Id;

    fn name(&self) -> &str;

    fn named(&self) -> Named {
        Named::new(self.id().to_string(), self.name())
    }
}

macro_rules! resources {
    ($($kind:ty),*) => {$(
        impl Resource for $kind {
            fn id(&self) -> Id {
                self.id
            }

            fn name(&self) -> &str {
                &self.name
            }
        }
    )*};
}

resources!(
    Identity,
    Firewall,
    ServerType,
    Location,
    Network,
    PlacementGroup,
    PrimaryIp
);

/// Finds the resource that the config refers to.
///
/// An id wins over a name, and an exact name wins over one that differs in letter case.
pub fn pick<'a, T: Resource>(all: &'a [T], reference: &str) -> Option<&'a T> {
    let id = parse_id(reference);
    all.iter()
        .find(|item| Some(item.id()) == id)
        .or_else(|| all.iter().find(|item| item.name() == reference))
        .or_else(|| {
            all.iter()
                .find(|item| item.name().eq_ignore_ascii_case(reference))
        })
}

#[derive(Clone, Deserialize)]
pub struct Server {
    pub id: Id,
    pub name: String,
    pub status: String,
    pub created: Timestamp,
    #[serde(deserialize_with = "or_empty")]
    pub labels: Labels,
    pub server_type: ServerTypeInUse,
    pub location: Identity,
    pub image: Option<ImageInUse>,
    pub placement_group: Option<PlacementGroup>,
    #[serde(default, deserialize_with = "or_empty")]
    pub protection: Protection,
    #[serde(default, deserialize_with = "or_empty")]
    pub public_net: PublicNet,
    #[serde(deserialize_with = "or_empty")]
    pub private_net: Vec<Interface>,
}

impl Server {
    pub fn is_in(&self, network: Id) -> bool {
        self.private_net.iter().any(|net| net.network == network)
    }

    pub fn is_booting(&self) -> bool {
        matches!(self.status.as_str(), "initializing" | "starting")
    }

    pub fn is_off(&self) -> bool {
        self.status == "off"
    }
}

#[derive(Clone, Deserialize)]
pub struct ServerTypeInUse {
    pub id: Id,
    pub name: String,
    #[serde(default)]
    pub prices: Prices,
}

#[derive(Clone, Deserialize)]
pub struct ImageInUse {
    pub id: Id,
    /// Only Hetzner's own images have one.
    pub name: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Protection {
    pub delete: bool,
}

#[derive(Clone, Default, Deserialize)]
pub struct PublicNet {
    pub ipv4: Option<PublicAddress>,
    pub ipv6: Option<PublicAddress>,
    #[serde(default, deserialize_with = "or_empty")]
    pub firewalls: Vec<Reference>,
}

#[derive(Clone, Deserialize)]
pub struct PublicAddress {
    pub id: Option<Id>,
    /// An address, or for IPv6 a range.
    pub ip: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Interface {
    pub network: Id,
    pub ip: Option<String>,
}

/// The reply to a create. The root password in it is deliberately not read.
#[derive(Deserialize)]
pub struct Created {
    pub server: Server,
    pub action: Reference,
    pub next_actions: Vec<Reference>,
}

/// The reply to a call that starts an action.
#[derive(Deserialize)]
pub struct Acted {
    pub action: hcloud::models::Action,
}

#[derive(Deserialize)]
pub struct Actions {
    pub actions: Vec<hcloud::models::Action>,
}

#[derive(Deserialize)]
pub struct ServerType {
    pub id: Id,
    pub name: String,
    pub cores: u32,
    /// In GiB, though the API says GB.
    pub memory: f64,
    pub disk: f64,
    pub architecture: String,
    pub cpu_type: String,
    pub locations: Vec<Stock>,
    #[serde(default)]
    pub prices: Prices,
}

/// A server type in one location.
#[derive(Deserialize)]
pub struct Stock {
    pub name: String,
    pub available: Option<bool>,
    pub deprecation: Option<Deprecation>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Deprecation {
    pub unavailable_after: Timestamp,
}

#[derive(Clone, Default, Deserialize)]
pub struct Prices(Option<Vec<Price>>);

#[derive(Clone, Deserialize)]
struct Price {
    location: String,
    price_hourly: Amount,
    price_monthly: Option<Amount>,
}

#[derive(Clone, Deserialize)]
struct Amount {
    net: String,
}

impl Amount {
    /// The price without VAT. Nothing at Hetzner is free, so a zero stands for a missing price.
    fn net(&self) -> Option<f64> {
        let net: f64 = self.net.parse().ok()?;
        (net.is_finite() && net > 0.0).then_some(net)
    }
}

impl Prices {
    pub fn hourly(&self, location: &str) -> Option<f64> {
        self.in_location(location)?.price_hourly.net()
    }

    /// After how many hours the monthly price is reached.
    pub fn capped_hours(&self, location: &str) -> Option<f64> {
        let monthly = self.in_location(location)?.price_monthly.as_ref()?.net()?;
        Some(monthly / self.hourly(location)?)
    }

    fn in_location(&self, location: &str) -> Option<&Price> {
        let mut prices = self.0.iter().flatten();
        prices.find(|price| price.location == location)
    }
}

#[derive(Deserialize)]
pub struct Pricing {
    pub currency: String,
    primary_ips: Vec<AddressPrices>,
}

#[derive(Deserialize)]
struct AddressPrices {
    #[serde(rename = "type")]
    family: String,
    prices: Prices,
}

impl Pricing {
    pub fn ipv4_hourly(&self, location: &str) -> Option<f64> {
        let ipv4 = self.primary_ips.iter().find(|ip| ip.family == "ipv4")?;
        ipv4.prices.hourly(location)
    }
}

#[derive(Deserialize)]
pub struct Location {
    pub id: Id,
    pub name: String,
    pub network_zone: String,
}

#[derive(Clone, Deserialize)]
pub struct Image {
    pub id: Id,
    /// Snapshots have none.
    pub name: Option<String>,
    pub description: String,
    pub status: String,
    pub architecture: String,
    pub disk_size: f64,
    pub created: Option<Timestamp>,
    pub deprecation: Option<Deprecation>,
}

impl Image {
    pub fn title(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.description)
    }
}

#[derive(Deserialize)]
pub struct Network {
    pub id: Id,
    pub name: String,
    pub ip_range: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    pub subnets: Vec<Subnet>,
    #[serde(default, deserialize_with = "or_empty")]
    pub routes: Vec<Route>,
}

#[derive(Deserialize)]
pub struct Route {
    pub destination: String,
}

#[derive(Clone, Deserialize)]
pub struct Firewall {
    pub id: Id,
    pub name: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub labels: Labels,
    #[serde(default, deserialize_with = "or_empty")]
    pub rules: Vec<Rule>,
    #[serde(default, deserialize_with = "or_empty")]
    pub applied_to: Vec<FirewallTarget>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    pub direction: String,
    pub protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub source_ips: BTreeSet<String>,
    pub description: Option<String>,
}

/// What a firewall applies to: one server, or all the servers that a selector matches.
#[derive(Clone, Deserialize)]
pub struct FirewallTarget {
    pub label_selector: Option<LabelSelector>,
}

#[derive(Clone, Deserialize)]
pub struct LabelSelector {
    pub selector: String,
}

#[derive(Deserialize)]
pub struct Subnet {
    #[serde(rename = "type")]
    pub kind: String,
    pub ip_range: String,
    pub network_zone: String,
}

#[derive(Clone, Deserialize)]
pub struct PlacementGroup {
    pub id: Id,
    pub name: String,
    #[serde(deserialize_with = "or_empty")]
    pub labels: Labels,
    #[serde(deserialize_with = "or_empty")]
    pub servers: Vec<Id>,
}

#[derive(Clone, Deserialize)]
pub struct PrimaryIp {
    pub id: Id,
    pub name: String,
    pub ip: String,
    #[serde(rename = "type")]
    pub family: String,
    pub location: Identity,
    pub assignee_id: Option<Id>,
    pub auto_delete: bool,
    #[serde(default)]
    pub blocked: bool,
}

impl PrimaryIp {
    pub fn is(&self, reference: &str) -> bool {
        self.ip == reference || self.named().is(reference)
    }
}
