//! A simulated cloud with a fleet in 50 groups, and a config for it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use davit::testing::cloudstack::{self, CloudStack, NewVm};
use davit::testing::hetzner::{self, Hetzner, NewServer};
use davit::testing::wire::ExternalGrpcNode;
use davit::testing::{Api, Clock, SimMachine, Simulator};
use serde_json::{Value, json};

pub const GROUPS: usize = 50;
pub const LATENCY: Duration = Duration::from_millis(100);
const AGE: Duration = Duration::from_secs(24 * 3600);

pub trait Cloud: Api + Sized {
    const NAME: &str;
    const SCHEME: &str;

    fn empty(clock: Clock) -> Self;
    fn add(&self, name: &str, group: &str);
    fn remove(&self, id: &str);
    /// The cloud's section and the groups' defaults. It writes the credentials into `directory`.
    fn settings(endpoint: &str, directory: &Path) -> (Value, Value);

    fn with_fleet(size: usize, clock: Clock) -> Simulator<Self> {
        let cloud = Simulator::new(Self::empty(clock));
        for index in 0..size {
            let group = group(index % GROUPS);
            cloud.add(&format!("{group}-{index:012x}"), &group);
        }
        cloud.set_latency(LATENCY);
        cloud
    }

    fn write_config(endpoint: &str, directory: &Path) -> PathBuf {
        let (cloud, defaults) = Self::settings(endpoint, directory);
        let group = |index| json!({"name": group(index), "maxSize": 2000, "userData": "#cloud-config\n".repeat(150)});
        let groups: Vec<Value> = (0..GROUPS).map(group).collect();
        let config = json!({
            "version": 1, "cluster": "bench", "clouds": {"main": cloud}, "defaults": defaults, "nodeGroups": groups,
        });
        let path = directory.join("davit.json");
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// With the labels and annotations that a kubelet, a controller manager and a CSI driver leave.
    fn node(machine: &SimMachine) -> ExternalGrpcNode {
        let (name, kind, place) = (
            &*machine.name,
            &*machine.machine_type.replace(' ', ""),
            &*machine.location,
        );
        let labels = [
            ("beta.kubernetes.io/arch", "amd64"),
            ("beta.kubernetes.io/instance-type", kind),
            ("beta.kubernetes.io/os", "linux"),
            ("failure-domain.beta.kubernetes.io/region", place),
            ("kubernetes.io/arch", "amd64"),
            ("kubernetes.io/hostname", name),
            ("kubernetes.io/os", "linux"),
            ("node.kubernetes.io/instance-type", kind),
            ("topology.kubernetes.io/region", place),
        ];
        let annotations = [
            ("node.alpha.kubernetes.io/ttl", "0"),
            (
                "volumes.kubernetes.io/controller-managed-attach-detach",
                "true",
            ),
        ];
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        ExternalGrpcNode {
            name: name.to_owned(),
            provider_id: format!("{}://{}", Self::SCHEME, machine.id),
            labels: labels.map(owned).into(),
            annotations: annotations.map(owned).into(),
        }
    }
}

pub fn group(index: usize) -> String {
    format!("pool-{index:02}")
}

impl Cloud for Hetzner {
    const NAME: &str = "Hetzner";
    const SCHEME: &str = "hcloud";

    fn empty(clock: Clock) -> Self {
        let cloud = Self::new(clock);
        cloud.add_network("wide", "10.64.0.0/16", &[("10.64.0.0/17", "eu-central")]);
        cloud.set_network_limit(10_000);
        cloud
    }

    fn add(&self, name: &str, group: &str) {
        self.add_server(NewServer {
            server_type: "cpx22",
            location: "fsn1",
            labels: &[
                ("davit/cluster", "bench"),
                ("davit/node-group", group),
                ("hcloud/node-group", group),
            ],
            age: AGE,
            ..NewServer::named(name)
        });
    }

    fn remove(&self, id: &str) {
        assert!(self.remove_server(id.parse().unwrap()));
    }

    fn settings(endpoint: &str, directory: &Path) -> (Value, Value) {
        std::fs::write(directory.join("token"), hetzner::TOKEN).unwrap();
        let section = json!({"networks": ["wide"], "firewalls": ["nodes"], "sshKeys": ["ops"]});
        (
            json!({"hetzner": {"endpoint": endpoint, "tokenFile": "token"}}),
            json!({"machineType": "cpx22", "location": "fsn1", "image": "ubuntu-24.04", "hetzner": section}),
        )
    }
}

impl Cloud for CloudStack {
    const NAME: &str = "CloudStack";
    const SCHEME: &str = "external-cloudstack";

    fn empty(clock: Clock) -> Self {
        let cloud = Self::new(clock);
        cloud.configure(|settings| settings.may_expunge = true);
        cloud
    }

    fn add(&self, name: &str, group: &str) {
        let mut vm = NewVm {
            offering: "Small Instance".into(),
            age: AGE,
            ..NewVm::new(name)
        };
        for (mark, value) in [
            ("davit/cluster", "bench"),
            ("davit/node-group", group),
            ("davit/name", name),
        ] {
            vm = vm.detail(mark, value).tag(mark, value);
        }
        self.add_vm(vm);
    }

    fn remove(&self, id: &str) {
        self.remove_vm(id);
    }

    fn settings(endpoint: &str, directory: &Path) -> (Value, Value) {
        std::fs::write(
            directory.join("cloud-config"),
            cloudstack::cloud_config(endpoint),
        )
        .unwrap();
        let (image, section) = (cloudstack::TEMPLATE, json!({"networks": ["nodes"]}));
        (
            json!({"cloudstack": {}}),
            json!({"machineType": "Small Instance", "location": "zone-1", "image": image, "cloudstack": section}),
        )
    }
}
