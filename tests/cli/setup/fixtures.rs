//! Workers as the usual installers leave them, in the cloud and in the cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use davit::testing::cloudstack::NewVm;
use davit::testing::hetzner::{FIREWALL_ID, NETWORK_ID, NewServer};
use serde_json::{Value, json};

use crate::world::World;

pub const NAME: &str = "worker-1";

pub struct Worker {
    pub node: Value,
    /// Other objects in the cluster.
    pub objects: Vec<Value>,
    /// What the cloud's controller manager would write.
    provider_id: String,
    instance_type: &'static str,
    private_address: Value,
    public_address: Value,
}

impl Worker {
    fn new(version: &str, os_image: &str) -> Self {
        let size =
            json!({"cpu": "2", "memory": "3814Mi", "ephemeral-storage": "38Gi", "pods": "110"});
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": NAME, "labels": {"kubernetes.io/os": "linux"}},
            "spec": {"podCIDRs": ["10.42.1.0/24"]},
            "status": {
                "capacity": size,
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {
                    "kubeletVersion": version,
                    "osImage": os_image,
                    "architecture": "amd64",
                    "containerRuntimeVersion": "containerd://2.1.4",
                },
            },
        });
        Self {
            node,
            objects: Vec::new(),
            provider_id: String::new(),
            instance_type: "cx23",
            private_address: Value::Null,
            public_address: Value::Null,
        }
    }

    /// Puts it on a server in the network `nodes`, with its private address as the Node's.
    fn on_server(&mut self, world: &World, image: &str, labels: &[(&str, &str)]) -> u64 {
        let id = world.hetzner.add_server(NewServer {
            location: "nbg1",
            image: Some(image),
            labels,
            networks: &[NETWORK_ID],
            ..NewServer::named(NAME)
        });
        // The simulator's own public addresses are from a range that VPNs use.
        let public_net = json!({"public_net": {"ipv4": {"ip": "203.0.113.7"}}});
        world.hetzner.patch_server(id, &public_net);

        let server = world.hetzner.server_json(id).unwrap();
        self.provider_id = format!("hcloud://{id}");
        self.private_address = server["private_net"][0]["ip"].clone();
        self.public_address = server["public_net"]["ipv4"]["ip"].clone();
        self.advertise(self.private_address.clone());
        id
    }

    fn advertise(&mut self, address: Value) {
        self.node["status"]["addresses"] = json!([{"type": "InternalIP", "address": address}]);
    }

    fn annotate(&mut self, key: &str, value: impl Into<Value>) {
        self.node["metadata"]["annotations"][key] = value.into();
    }

    fn started_as(&mut self, program: &str, arguments: &str) {
        let arguments = json!(Vec::from_iter(arguments.split_whitespace()));
        self.annotate(&format!("{program}.io/node-args"), arguments.to_string());
        self.node["spec"]["providerID"] = format!("{program}://{NAME}").into();
        self.node["metadata"]["labels"]["node.kubernetes.io/instance-type"] = program.into();
    }

    fn joined_by_kubeadm(&mut self) {
        self.node["status"]["capacity"]["pods"] = "200".into();

        let cluster = json!({"server": "https://10.0.1.100:6443", "certificate-authority-data": BASE64_STANDARD.encode("none")});
        let kubeconfig = json!({"clusters": [{"name": "", "cluster": cluster}]});
        let kubelet = "maxPods: 200\nsystemReserved: {memory: 256Mi}\nevictionHard: {memory.available: 300Mi}";
        for (namespace, name, data) in [
            (
                "kube-public",
                "cluster-info",
                json!({"kubeconfig": kubeconfig.to_string()}),
            ),
            ("kube-system", "kubelet-config", json!({"kubelet": kubelet})),
        ] {
            let metadata = json!({"name": name, "namespace": namespace});
            self.objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
        }
    }

    pub fn initialise_by_controller_manager(&mut self) {
        self.node["spec"]["providerID"] = self.provider_id.as_str().into();
        let labels = &mut self.node["metadata"]["labels"];
        labels["node.kubernetes.io/instance-type"] = self.instance_type.into();
        labels["topology.kubernetes.io/zone"] = "nbg1-dc3".into();

        if !self.public_address.is_null() {
            let addresses = self.node["status"]["addresses"].as_array_mut().unwrap();
            // Without a network it reports no InternalIP.
            addresses.retain(|address| address["address"] != self.public_address);
            addresses.push(json!({"type": "ExternalIP", "address": self.public_address}));
        }
    }
}

/// Its firewall applies by label, and its SSH key is named after the cluster.
pub fn hetzner_k3s(world: &World) -> Worker {
    let mut worker = Worker::new("v1.34.1+k3s1", "Ubuntu 24.04.3 LTS");
    worker.on_server(
        world,
        "ubuntu-24.04",
        &[
            ("cluster", "shop"),
            ("role", "worker"),
            // Karpenter deletes unknown servers with this label, so it must not be copied.
            ("karpenter.sh/managed-by", "karpenter"),
        ],
    );
    world.hetzner.add_ssh_key("shop", &[]);
    let firewall = world.hetzner.add_firewall("shop", &[]);
    world
        .hetzner
        .apply_firewall_by_labels(firewall, "cluster=shop");

    worker.started_as("k3s", "agent --node-name worker-1 --flannel-iface enp7s0");
    let variables = json!({"K3S_TOKEN": "********", "K3S_URL": "https://10.0.1.100:6443"});
    worker.annotate("k3s.io/node-env", variables.to_string());
    worker.annotate(
        "flannel.alpha.coreos.com/public-ip",
        worker.private_address.clone(),
    );
    worker
}

/// A MicroOS snapshot with SELinux, reserves and Cilium.
pub fn kube_hetzner(world: &World) -> Worker {
    let mut worker = Worker::new("v1.33.5+k3s1", "openSUSE MicroOS");
    let image = world
        .hetzner
        .add_snapshot("OpenSUSE MicroOS x86", "x86", &[]);
    let labels = [
        ("cluster", "k3s"),
        ("engine", "k3s"),
        ("provisioner", "terraform"),
    ];
    let server = worker.on_server(world, &image.to_string(), &labels);
    world.hetzner.attach_firewall(FIREWALL_ID, server);

    worker.started_as(
        "k3s",
        "agent --flannel-iface eth1 --selinux true --server https://10.0.1.101:6443 --token ******** \
         --kubelet-arg kube-reserved=cpu=50m,memory=300Mi,ephemeral-storage=1Gi \
         --kubelet-arg system-reserved=cpu=250m,memory=300Mi \
         --node-taint node.cilium.io/agent-not-ready:NoExecute",
    );
    worker
}

/// The server is in a network, but the installer knows nothing of that.
pub fn plain_k3s(world: &World) -> Worker {
    let mut worker = Worker::new("v1.34.1+k3s1", "Debian GNU/Linux 13 (trixie)");
    worker.on_server(world, "debian-13", &[]);
    world.hetzner.add_snapshot("ubuntu-2gb-fsn1-1", "x86", &[]);

    worker.started_as("k3s", "agent");
    let variables = json!({"K3S_URL": "https://k3s.example.com:6443"});
    worker.annotate("k3s.io/node-env", variables.to_string());
    worker.advertise(worker.public_address.clone());
    worker.annotate(
        "flannel.alpha.coreos.com/public-ip",
        worker.public_address.clone(),
    );
    worker
}

/// Dual-stack, with kube-proxy as a static pod.
pub fn rke2(world: &World) -> Worker {
    let mut worker = Worker::new("v1.34.1+rke2r1", "Ubuntu 24.04.3 LTS");
    worker.on_server(world, "ubuntu-24.04", &[]);
    worker.started_as(
        "rke2",
        "agent --server https://10.0.1.100:9345 --token ********",
    );
    worker.node["spec"]["podCIDRs"] = json!(["10.42.1.0/24", "2001:db8:42:1::/64"]);

    let requests = json!({"cpu": "250m", "memory": "128Mi"});
    let container =
        json!({"name": "kube-proxy", "image": "kube-proxy", "resources": {"requests": requests}});
    worker.objects.push(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "kube-proxy-worker-1",
            "namespace": "kube-system",
            "annotations": {"kubernetes.io/config.mirror": "0"},
        },
        "spec": {"nodeName": NAME, "containers": [container]},
    }));
    worker
}

/// On a stock image, to which someone has added the packages. Its Cilium has a taint of its own.
pub fn kubeadm(world: &World) -> Worker {
    let mut worker = Worker::new("v1.34.1", "Ubuntu 24.04.3 LTS");
    worker.on_server(world, "ubuntu-24.04", &[]);
    worker.joined_by_kubeadm();

    let metadata = json!({"name": "cilium-config", "namespace": "kube-system"});
    let settings = json!({"remove-cilium-node-taints": "true", "agent-not-ready-taint-key": "example.com/cilium"});
    worker.objects.push(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": settings}),
    );
    worker
}

pub fn talos(world: &World) -> Worker {
    let mut worker = Worker::new("v1.34.1", "Talos (v1.12.6)");
    let image = world.hetzner.add_snapshot("talos", "x86", &[]);
    worker.on_server(world, &image.to_string(), &[]);
    world.write(
        "worker.yaml",
        include_str!("../../data/field/talos-own-settings.worker.yaml"),
    );
    worker
}

pub fn kubeadm_on_cloudstack(world: &World) -> Worker {
    let mut worker = Worker::new("v1.34.1", "Ubuntu 24.04.3 LTS");
    worker.joined_by_kubeadm();

    let vm = NewVm::new(NAME)
        .detail("rootdisksize", "60")
        .tag("team", "shop");
    let id = world.cloudstack.add_vm(vm);
    worker.advertise(world.cloudstack.vm(&id).unwrap()["nic"][0]["ipaddress"].take());
    worker.provider_id = format!("external-cloudstack://{id}");
    worker.instance_type = "SmallInstance";
    worker
}
