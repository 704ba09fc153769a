//! The config and the cluster that a seed starts from.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::config::Config;
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::{SimMachine, cloudstack, hetzner};

pub const CLUSTER: &str = "sim";
pub const CKS_CLUSTER: &str = "cks";
pub const PRIMARY_IPS: [&str; 4] = ["egress-1", "egress-2", "egress-3", "egress-4"];
pub const OTHER_PROJECTS_TOKEN: &str = "the-token-of-another-project";
/// Nothing listens there: the simulators stand in for the transport.
const ENDPOINT: &str = "http://127.0.0.1:9";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hetzner,
    CloudStack,
    Cks,
}

#[derive(Clone, Debug)]
pub struct GroupPlan {
    pub name: &'static str,
    pub kind: Kind,
    pub min_size: u32,
    pub max_size: u32,
    /// How many Ready Nodes its pods need.
    pub demand: u32,
    pub types: Vec<&'static str>,
    pub locations: Vec<&'static str>,
    pub replace: Option<super::replacement::Plan>,
    section: Value,
    /// Each machine gets a join token of its own.
    has_tokens: bool,
    /// The providerID that its Nodes get.
    provider_id: &'static str,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub groups: Vec<GroupPlan>,
    /// The Hetzner token that the config holds.
    pub token: &'static str,
}

impl Kind {
    pub fn types(self) -> [&'static str; 2] {
        match self {
            Self::Hetzner => ["cx23", "cx33"],
            _ => ["Small Instance", "Medium Instance"],
        }
    }

    pub fn locations(self) -> [&'static str; 2] {
        match self {
            Self::Hetzner => ["fsn1", "nbg1"],
            _ => ["zone-1", "zone-2"],
        }
    }
}

impl Scenario {
    pub fn new(scale: u32, random: &mut Rng) -> Self {
        let kinds: &[Kind] = match random.u8(..8) {
            0..=2 => &[Kind::Hetzner, Kind::Hetzner],
            3..=5 => &[Kind::CloudStack, Kind::CloudStack],
            6 => &[Kind::Cks, Kind::CloudStack],
            _ => &[Kind::Hetzner, Kind::CloudStack],
        };
        let groups = ["a", "b"].into_iter().zip(kinds).take(random.usize(1..=2));
        Self {
            groups: groups
                .map(|(name, kind)| GroupPlan::new(name, *kind, scale, random))
                .collect(),
            token: hetzner::TOKEN,
        }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.groups.iter().any(|group| group.kind == kind)
    }

    /// The group that a machine is ours for, going by the documented marks alone.
    pub fn group_of(&self, machine: &SimMachine) -> Option<&GroupPlan> {
        if machine.name.starts_with("cks-node-") {
            return self.groups.iter().find(|group| group.kind == Kind::Cks);
        }
        let mark = |key: &str| machine.labels.get(key).map(String::as_str);
        let is_copy = mark("davit/name").is_some_and(|name| name != machine.name);
        let name = mark("davit/node-group")
            .filter(|_| mark("davit/cluster") == Some(CLUSTER) && !is_copy)?;
        self.groups.iter().find(|group| group.name == name)
    }

    /// The group that a member's id belongs to.
    pub fn group_with(&self, id: &str) -> &GroupPlan {
        self.groups
            .iter()
            .find(|group| id.starts_with(group.name))
            .unwrap()
    }

    pub fn wind_down(&mut self) {
        for group in &mut self.groups {
            (group.demand, group.min_size) = (0, u32::from(group.kind == Kind::Cks));
        }
    }

    pub fn config(&self) -> Config {
        let mut clouds = json!({});
        for group in &self.groups {
            match group.kind {
                Kind::Hetzner => {
                    clouds["hetzner"] = json!({"hetzner": {"endpoint": format!("{ENDPOINT}/v1")}})
                }
                _ => clouds["cloudstack"] = json!({"cloudstack": {}}),
            }
        }
        let groups: Vec<Value> = self.groups.iter().map(GroupPlan::config).collect();
        let text =
            json!({"version": 1, "cluster": CLUSTER, "clouds": clouds, "nodeGroups": groups});
        let surroundings = ConfigEnvironment {
            directory: std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("sim/simulation/files"),
            variables: [("HCLOUD_TOKEN".to_owned(), self.token.to_owned())].into(),
        };
        Config::parse(&text.to_string(), &surroundings, &Inputs::default()).unwrap()
    }
}

impl GroupPlan {
    fn new(name: &'static str, kind: Kind, scale: u32, random: &mut Rng) -> Self {
        let (section, provider_ids): (Value, &[&str]) = match kind {
            Kind::Hetzner => (
                match random.u8(..6) {
                    0 => json!({"networks": ["nodes"], "subnet": "10.0.1.0/24"}),
                    1 => json!({"spread": true}),
                    2 if name == "a" => json!({"primaryIPs": PRIMARY_IPS}),
                    _ => json!({"networks": ["nodes"]}),
                },
                &["hcloud://{id}", "hcloud://{id}", "k3s://{name}", ""],
            ),
            Kind::CloudStack => (
                json!({"networks": ["nodes"], "anyPublicIP": name == "a" && random.u8(..3) == 0}),
                &[
                    "external-cloudstack://{id}",
                    "external-cloudstack",
                    "cloudstack:///{id}",
                    "cloudstack://zone/{id}",
                    "cloudstack://{id}",
                    "{id}",
                    "",
                ],
            ),
            Kind::Cks => (json!({"kubernetesCluster": CKS_CLUSTER}), &[""]),
        };
        // These have only a few addresses, or a limit of their own.
        let is_small = kind == Kind::Cks
            || section.get("primaryIPs").is_some()
            || section["anyPublicIP"] == true;
        let scale = if is_small { 1 } else { scale };
        let mut group = Self {
            name,
            kind,
            min_size: random.u32(..=scale).max(u32::from(kind == Kind::Cks)),
            max_size: random.u32(2..=4) * scale,
            demand: random.u32(1..=5 * scale),
            types: Vec::new(),
            locations: Vec::new(),
            replace: None,
            section,
            has_tokens: random.u8(..8) == 0,
            provider_id: provider_ids[random.usize(..provider_ids.len())],
        };
        group.choose_pairs(random);
        group
    }

    pub fn choose_pairs(&mut self, random: &mut Rng) {
        let mut some =
            |all: [&'static str; 2]| all[[0..1, 1..2, 0..2][random.usize(..3)].clone()].to_vec();
        self.types = some(self.kind.types());
        self.locations = some(self.kind.locations());
        if self.has_primary_ips() {
            self.locations = vec!["fsn1"];
        }
    }

    pub fn has_primary_ips(&self) -> bool {
        self.section.get("primaryIPs").is_some()
    }

    /// By how many machines its successors may take it above its maximum.
    pub fn budget(&self) -> u32 {
        self.replace.as_ref().map_or(0, |it| it.budget)
    }

    pub fn takes_addresses(&self) -> bool {
        self.section["anyPublicIP"] == true
    }

    pub fn provider_id(&self, machine: &SimMachine) -> String {
        self.provider_id
            .replace("{id}", &machine.id)
            .replace("{name}", &machine.name)
    }

    fn config(&self) -> Value {
        let (cloud, image) = match self.kind {
            Kind::Hetzner => ("hetzner", "ubuntu-24.04"),
            _ => ("cloudstack", cloudstack::TEMPLATE),
        };
        let join = json!({
            "distribution": "kubeadm",
            "endpoint": "127.0.0.1:9",
            "perMachineToken": true,
            "caCertHash": format!("sha256:{}", "0".repeat(64)),
        });
        let version = self.replace.as_ref().map(|it| it.version);
        let user_data = version.map_or(String::new(), |it| format!("# version {it}\n"));
        json!({
            "replace": self.replace.as_ref().map(|plan| &plan.section),
            "labels": version.map(|it| json!({"version": it})),
            "price": version.map(|_| json!({self.kind.types()[0]: 1, self.kind.types()[1]: 2})),
            "join": self.has_tokens.then_some(join),
            "name": self.name,
            "cloud": cloud,
            "minSize": self.min_size,
            "maxSize": self.max_size,
            "machineType": self.types,
            "location": self.locations,
            "image": image,
            "userData": (!self.has_tokens).then_some(format!("#cloud-config\n{user_data}")),
            cloud: self.section,
        })
    }
}
