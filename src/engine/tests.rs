//! The engine over the real backends and the simulated clouds, on a paused clock.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Engine, Wiring};
use crate::clock::Clock;
use crate::config::Config;
use crate::fleet::Caller;
use crate::model::{Drift, Options, Reason};
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::cloudstack::{self, CloudStack, NewVm, Template};
use crate::sim::hetzner::{self, Hetzner, NewServer};
use crate::sim::{Api, Fault, Simulator};
use crate::transport::Transport;

const OWNERSHIP_LABELS: [(&str, &str); 2] = [("davit/cluster", "prod"), ("davit/node-group", "a")];

fn on_hetzner(keys: &str) -> String {
    format!(
        "clouds: {{main: {{hetzner: {{tokenFile: token, endpoint: 'http://127.0.0.1:1/v1'}}}}}}\n\
         nodeGroups: [{{name: a, maxSize: 5, machineType: cx23, location: fsn1, {keys}}}]"
    )
}

/// Group `b` names no network, so it keeps working when the cloud cannot list its networks.
fn on_cloudstack(keys: &str) -> String {
    format!(
        "clouds: {{main: {{cloudstack: {{configFile: cloud-config}}}}}}\n\
         defaults: {{maxSize: 5, machineType: Small Instance, location: zone-1, userData: x, \
         image: '{}'}}\n\
         nodeGroups: [{{name: a, {keys}}}, {{name: b}}]",
        cloudstack::TEMPLATE
    )
}

fn parse(config: &str) -> Config {
    let directory = tempfile::tempdir().unwrap();
    let cloud_config = cloudstack::cloud_config("http://127.0.0.1:1/client/api");
    let files = [
        ("token", hetzner::TOKEN),
        ("cloud-config", &cloud_config),
        ("join-token", "abcdef.0123456789abcdef"),
    ];
    for (name, content) in files {
        std::fs::write(directory.path().join(name), content).unwrap();
    }

    let surroundings = ConfigEnvironment {
        directory: directory.path().to_owned(),
        ..ConfigEnvironment::default()
    };
    let text = format!("version: 1\ncluster: prod\n{config}");
    Config::parse(&text, &surroundings, &Inputs::default()).unwrap()
}

struct Running {
    engine: Arc<Engine>,
    _reconciler: AbortOnDropHandle<()>,
}

impl Running {
    async fn start(config: &str, clock: Clock, cloud: impl Transport + 'static) -> Self {
        let engine = Engine::new(parse(config), Wiring::simulated(clock, cloud)).unwrap();
        let reconciler = tokio::spawn(Arc::clone(&engine).run(Default::default()));
        let running = Self {
            engine,
            _reconciler: AbortOnDropHandle::new(reconciler),
        };
        running.loop_for_a_minute().await;
        running
    }

    async fn loop_for_a_minute(&self) {
        for _ in 0..6 {
            self.engine.refresh(Caller::default()).await.unwrap();
            sleep(Duration::from_secs(10)).await;
        }
    }

    async fn reload(&self, config: &str) {
        self.engine.reload(parse(config)).unwrap();
        self.loop_for_a_minute().await;
    }

    fn fingerprint(&self) -> String {
        self.engine.inspect(|fleet| {
            fleet
                .groups
                .member("a")
                .unwrap()
                .launch_config()
                .fingerprint()
        })
    }

    /// The drift of the one machine in group `a`, and why it would be replaced.
    fn drift(&self) -> (Vec<Drift>, Option<Reason>) {
        self.engine.inspect(|fleet| {
            let launch_config = fleet.groups.member("a").unwrap().launch_config();
            let (_, entry) = fleet.machines.of_member("a").next().unwrap();
            let machine = entry.machine().unwrap();
            (
                launch_config.drift_of(machine),
                launch_config.outdated_reason(machine, fleet.calendar),
            )
        })
    }
}

fn delete_image_of(cloud: &Simulator<Hetzner>, server: hetzner::Id) {
    let image_id = cloud.server_json(server).unwrap()["image"]["id"].as_u64();
    assert!(cloud.remove_image(image_id.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_snapshot_was_deleted_has_drifted() {
    let clock = Clock::simulated();
    let cloud = Simulator::new(Hetzner::new(clock));
    let old = cloud.add_snapshot("old", "x86", &[("role", "node")]);
    let server = cloud.add_server(NewServer {
        image: Some(&old.to_string()),
        labels: &OWNERSHIP_LABELS,
        ..NewServer::named("a-1")
    });
    delete_image_of(&cloud, server);
    let config = on_hetzner("image: role=node, userData: x, replace: {drifted: true}");

    // With no image to order, there is nothing to differ from.
    let davit = Running::start(&config, clock, cloud.clone()).await;
    assert_eq!(davit.drift(), (vec![], None));

    cloud.add_snapshot("new", "x86", &[("role", "node")]);
    davit.reload(&config).await;
    assert_eq!(davit.drift(), (vec![Drift::Image], Some(Reason::Drifted)));
}

#[tokio::test(start_paused = true)]
async fn a_removed_build_of_a_system_image_counts_only_as_a_rebuilt_image() {
    for (rebuilt_images, expected) in [(false, None), (true, Some(Reason::Drifted))] {
        let clock = Clock::simulated();
        let cloud = Simulator::new(Hetzner::new(clock));
        let server = cloud.add_server(NewServer {
            labels: &OWNERSHIP_LABELS,
            ..NewServer::named("a-1")
        });
        cloud.rebuild_image("ubuntu-24.04");
        delete_image_of(&cloud, server);
        let config = on_hetzner(&format!(
            "image: ubuntu-24.04, userData: x, \
             replace: {{drifted: true, rebuiltImages: {rebuilt_images}}}"
        ));

        let davit = Running::start(&config, clock, cloud).await;
        assert_eq!(davit.drift(), (vec![Drift::Image], expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_vm_whose_template_was_deleted_has_drifted() {
    let clock = Clock::simulated();
    let cloud = Simulator::new(CloudStack::new(clock));
    let mut vm = NewVm::new("a-1").detail("davit/name", "a-1");
    for (key, value) in OWNERSHIP_LABELS {
        vm = vm.detail(key, value).tag(key, value);
    }
    cloud.add_vm(vm);
    cloud.remove_template(cloudstack::TEMPLATE);
    cloud.add_template(Template::new(cloudstack::TEMPLATE));

    let davit = Running::start(&on_cloudstack("replace: {drifted: true}"), clock, cloud).await;
    assert_eq!(davit.drift(), (vec![Drift::Image], Some(Reason::Drifted)));
}

/// Answers every call of one operation with this status.
fn failing(operation: &'static str, status: u16) -> impl FnMut(&str) -> Option<Fault> {
    move |called| (called == operation).then(|| Fault::Refuse(status, String::new()))
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_on_hetzner_leaves_the_image_and_attachments() {
    let config =
        on_hetzner("image: debian-13, userData: x, hetzner: {networks: nodes, firewalls: nodes}");
    let operations = [
        "GET /images",
        "GET /networks",
        "GET /firewalls",
        "GET /server_types",
    ];

    for (operation, status) in itertools::iproduct!(operations, [503, 403]) {
        let clock = Clock::simulated();
        let cloud = Simulator::new(Hetzner::new(clock));
        cloud.add_server(NewServer {
            labels: &OWNERSHIP_LABELS,
            ..NewServer::named("a-1")
        });
        let davit = Running::start(&config, clock, cloud.clone()).await;
        let before = (davit.fingerprint(), davit.drift());
        assert_eq!(before.1.0, [Drift::Image, Drift::Network, Drift::Firewall]);

        cloud.choose_faults(failing(operation, status));
        davit.reload(&config).await;
        assert_eq!(
            (davit.fingerprint(), davit.drift()),
            before,
            "{operation} {status}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_beside_a_config_error_leaves_the_image() {
    let clock = Clock::simulated();
    let cloud = Simulator::new(Hetzner::new(clock));
    cloud.retire_type("cx23", None, Duration::ZERO);
    cloud.add_server(NewServer {
        labels: &OWNERSHIP_LABELS,
        ..NewServer::named("a-1")
    });
    let config = on_hetzner("image: debian-13, userData: x");
    let davit = Running::start(&config, clock, cloud.clone()).await;
    assert_eq!(davit.drift().0, [Drift::Image]);

    cloud.choose_faults(failing("GET /images", 503));
    davit.reload(&config).await;
    assert_eq!(davit.drift().0, [Drift::Image]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_on_cloudstack_leaves_the_image_and_attachments() {
    let config = on_cloudstack("cloudstack: {networks: [nodes], affinityGroups: [apart]}");

    for operation in [
        "listNetworks",
        "listAffinityGroups",
        "listTemplates",
        "listServiceOfferings",
    ] {
        let clock = Clock::simulated();
        let cloud = Simulator::new(CloudStack::new(clock));
        let affinity_group = cloud.add_affinity_group("apart", None);
        let davit = Running::start(&config, clock, cloud.clone()).await;
        let before = davit.fingerprint();
        assert!(before.contains(&affinity_group), "{before}");

        cloud.choose_faults(failing(operation, 503));
        davit.reload(&config).await;
        assert_eq!(davit.fingerprint(), before, "{operation}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_join_script_follows_the_autoscalers_provision_time_without_drift() {
    let clock = Clock::simulated();
    let cloud = Simulator::new(Hetzner::new(clock));
    let config = on_hetzner(
        "image: debian-13, join: {distribution: kubeadm, endpoint: 10.0.0.2, \
         tokenFile: join-token, unsafeSkipCaVerification: true}",
    );
    let davit = Running::start(&config, clock, cloud.clone()).await;
    let before = davit.fingerprint();

    let flags = Options {
        provision_time: Some(Duration::from_secs(1800)),
        ..Options::default()
    };
    davit.engine.note_default_options(Caller::default(), flags);
    davit.reload(&config).await;
    assert_eq!(davit.fingerprint(), before);

    let ordered = davit
        .engine
        .increase(Caller::default(), "a", NonZeroU32::MIN);
    ordered.await.unwrap();
    let server = cloud.server_id(&cloud.machines()[0].name).unwrap();
    let user_data = cloud.create_request(server).unwrap()["user_data"].to_string();
    assert!(user_data.contains("deadline=1800"), "{user_data}");
}
