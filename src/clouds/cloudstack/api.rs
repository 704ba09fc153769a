//! The fields of CloudStack's replies that davit reads.
//!
//! CloudStack omits a field whose value is null, so most fields here have a default.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::model::{Arch, MachineId, MachineName, Text};

/// One page of a listing.
#[derive(Deserialize)]
pub struct Rows<T> {
    /// The number of rows on all pages together.
    #[serde(default)]
    pub count: u64,
    #[serde(
        default = "Vec::new",
        rename = "virtualmachine",
        alias = "affinitygroup",
        alias = "firewallrule",
        alias = "kubernetescluster",
        alias = "loadbalancerrule",
        alias = "network",
        alias = "portforwardingrule",
        alias = "publicipaddress",
        alias = "securitygroup",
        alias = "serviceoffering",
        alias = "sshkeypair",
        alias = "template",
        alias = "zone"
    )]
    pub rows: Vec<T>,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self {
            count: 0,
            rows: Vec::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ErrorBody {
    pub errorcode: Option<u16>,
    pub cserrorcode: Option<u32>,
    pub errortext: String,
}

/// The reply to an asynchronous command.
#[derive(Deserialize)]
pub struct Accepted {
    pub jobid: Text,
}

/// The reply to an asynchronous command that creates its resource before the job runs.
#[derive(Deserialize)]
#[serde(bound = "Id: From<String>")]
pub struct Created<Id> {
    #[serde(deserialize_with = "id")]
    pub id: Id,
    pub jobid: Text,
}

#[derive(Deserialize)]
pub struct Job {
    pub jobstatus: u8,
    #[serde(default)]
    pub jobresult: ErrorBody,
}

#[derive(Deserialize)]
pub struct Success {
    #[serde(deserialize_with = "flag")]
    pub success: bool,
}

#[derive(Deserialize)]
pub struct Capabilities {
    pub capability: Capability,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Capability {
    pub cloudstackversion: String,
    pub allowuserexpungerecovervm: Option<bool>,
    #[serde(deserialize_with = "lenient")]
    pub apilimitmax: Option<u32>,
    #[serde(deserialize_with = "lenient")]
    pub apilimitinterval: Option<u32>,
}

#[derive(Deserialize)]
pub struct Vm {
    #[serde(deserialize_with = "id")]
    pub id: MachineId,
    #[serde(default)]
    pub name: MachineName,
    #[serde(default)]
    pub state: VmState,
    #[serde(default, deserialize_with = "lenient")]
    pub created: Option<Timestamp>,
    #[serde(default)]
    pub zoneid: String,
    #[serde(default)]
    pub zonename: String,
    #[serde(default)]
    pub serviceofferingid: String,
    #[serde(default)]
    pub serviceofferingname: String,
    pub templateid: Option<String>,
    pub templatename: Option<String>,
    /// The names of the SSH key pairs, separated by commas.
    #[serde(alias = "keypair")]
    pub keypairs: Option<String>,
    /// The job that is working on the VM, if there is one.
    pub jobid: Option<Text>,
    #[serde(default)]
    pub details: VmDetails,
    #[serde(default)]
    pub tags: Tags,
    #[serde(default)]
    pub nic: Vec<Nic>,
    #[serde(default)]
    pub securitygroup: Vec<Entity>,
    #[serde(default)]
    pub affinitygroup: Vec<Reference>,
    #[serde(default, deserialize_with = "lenient")]
    pub publicip: Option<Ipv4Addr>,
    #[serde(default, deserialize_with = "arch")]
    pub arch: Option<Arch>,
    #[serde(default, deserialize_with = "flag")]
    pub deleteprotection: bool,
    #[serde(default, deserialize_with = "flag", alias = "externalnode")]
    pub isexternalnode: bool,
    #[serde(default, deserialize_with = "flag", alias = "etcdnode")]
    pub isetcdnode: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum VmState {
    Starting,
    Stopping,
    Stopped,
    Shutdown,
    Error,
    Destroyed,
    Expunging,
    /// `Running`, and states such as `Migrating` that a VM takes on while it runs.
    #[default]
    #[serde(other)]
    Up,
}

impl Vm {
    pub fn is_present(&self) -> bool {
        !matches!(self.state, VmState::Destroyed | VmState::Expunging)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VmDetails {
    #[serde(rename = "davit/cluster")]
    pub cluster: Option<String>,
    #[serde(rename = "davit/node-group")]
    pub group: Option<String>,
    #[serde(rename = "davit/name")]
    pub name: Option<String>,
    #[serde(rename = "davit/user-data")]
    pub user_data_hash: Option<String>,
    #[serde(rename = "davit/replaces")]
    pub replaces: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub rootdisksize: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Nic {
    pub networkid: String,
    pub networkname: String,
    #[serde(deserialize_with = "lenient")]
    pub netmask: Option<IpAddr>,
    #[serde(deserialize_with = "lenient")]
    pub ipaddress: Option<IpAddr>,
    pub isdefault: bool,
}

#[derive(Clone, Default, Deserialize)]
pub struct Tags(pub Vec<Tag>);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Tag {
    pub key: String,
    pub value: String,
}

impl Tags {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Ignores the case of `key`, as CloudStack does.
    pub fn get(&self, key: &str) -> Option<&str> {
        let tag = self.0.iter().find(|tag| tag.key.eq_ignore_ascii_case(key));
        tag.map(|tag| tag.value.as_str())
    }
}

/// A resource of which davit needs little more than the id and the name, such as a key pair.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Entity {
    pub id: String,
    pub name: String,
    /// The type of an affinity group. Other resources have none.
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Zone {
    pub id: String,
    pub name: String,
    pub allocationstate: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Offering {
    pub id: String,
    pub name: String,
    pub cpunumber: Option<u32>,
    pub cpuspeed: Option<u32>,
    pub memory: Option<u32>,
    pub rootdisksize: Option<u32>,
    pub gpucount: Option<u32>,
    pub gpucardname: Option<String>,
    pub vgpuprofilename: Option<String>,
    pub serviceofferingdetails: OfferingDetails,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OfferingDetails {
    #[serde(deserialize_with = "lenient")]
    pub mincpunumber: Option<u32>,
    #[serde(deserialize_with = "lenient")]
    pub maxcpunumber: Option<u32>,
    #[serde(deserialize_with = "lenient")]
    pub minmemory: Option<u32>,
    #[serde(deserialize_with = "lenient")]
    pub maxmemory: Option<u32>,
    #[serde(rename = "pciDevice")]
    pub pci_device: Option<String>,
    #[serde(rename = "vgpuType")]
    pub vgpu_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub id: String,
    pub name: String,
    pub isready: bool,
    /// Only the cloud's operator can feature a template.
    pub isfeatured: bool,
    /// In bytes.
    pub size: u64,
    #[serde(deserialize_with = "arch")]
    pub arch: Option<Arch>,
    #[serde(deserialize_with = "lenient")]
    pub created: Option<Timestamp>,
    pub tags: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Network {
    pub id: String,
    pub name: String,
    pub zoneid: String,
    pub vpcid: Option<String>,
    pub service: Option<Vec<Entity>>,
}

impl Network {
    /// Whether the network is known not to offer the service.
    pub fn lacks(&self, service: &str) -> bool {
        let services = self.service.as_ref();
        services.is_some_and(|services| services.iter().all(|offered| offered.name != service))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cluster {
    pub id: String,
    pub name: String,
    pub state: String,
    pub clustertype: Option<String>,
    /// The number of workers and external nodes after the last change that succeeded.
    pub size: u32,
    pub zoneid: String,
    pub zonename: String,
    pub serviceofferingid: String,
    pub serviceofferingname: String,
    pub workerofferingid: Option<String>,
    pub workerofferingname: Option<String>,
    pub autoscalingenabled: bool,
    pub minsize: u32,
    pub maxsize: u32,
    pub virtualmachines: Vec<Vm>,
}

#[derive(Clone, Deserialize)]
pub struct Address {
    pub id: Text,
    /// `None` for an address that is not IPv4.
    #[serde(default, deserialize_with = "lenient")]
    pub ipaddress: Option<Ipv4Addr>,
    #[serde(default)]
    pub state: String,
    #[serde(default, deserialize_with = "lenient")]
    pub allocated: Option<Timestamp>,
    #[serde(default)]
    pub zoneid: String,
    #[serde(default)]
    pub issourcenat: bool,
    #[serde(default)]
    pub isstaticnat: bool,
    pub associatednetworkid: Option<String>,
    pub vpcid: Option<String>,
    pub virtualmachineid: Option<MachineId>,
    pub virtualmachinename: Option<String>,
    #[serde(default)]
    pub tags: Tags,
}

fn id<'de, D: Deserializer<'de>, T: From<String>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer).map(|id| id.to_ascii_lowercase().into())
}

/// Reads a value with or without quotes. A value that cannot be parsed counts as absent.
fn lenient<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text.parse().ok(),
        other => other.to_string().parse().ok(),
    })
}

fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    lenient(deserializer).map(|flag| flag == Some(true))
}

fn arch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arch>, D::Error> {
    Ok(match lenient::<_, String>(deserializer)?.as_deref() {
        Some("x86_64") => Some(Arch::Amd64),
        Some("aarch64") => Some(Arch::Arm64),
        _ => None,
    })
}
