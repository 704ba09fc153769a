//! The service over the real engine and the simulated Hetzner API, on a paused clock.

mod troubles;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use prost::Message;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;
use tonic::service::Routes;
use tower::ServiceExt;

use super::wire::{self, kubernetes};
use crate::clock::Clock;
use crate::config::Config;
use crate::engine::{Engine, Wiring};
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::hetzner::{Hetzner, NewServer, TOKEN};
use crate::sim::{Fault, Simulator};

const CONFIG: &str = "
version: 1
cluster: test
clouds: {main: {hetzner: {endpoint: 'http://127.0.0.1:9/v1'}}}
defaults: {maxSize: 5, location: fsn1, image: ubuntu-24.04, userData: x}
nodeGroups:
  - {name: a, machineType: cx33, price: 0.25, gpu: {type: l4}}
  - name: b
    machineType: cpx22
    labels: {pool: b}
    taints: [{key: pool, value: b, effect: NoSchedule}]
    autoscaler: {scaleDownUnreadyTime: 90s, scaleDownUtilizationThreshold: 0.7}
";

struct Server {
    cloud: Simulator<Hetzner>,
    routes: Routes,
    _reconciler: AbortOnDropHandle<()>,
}

impl Server {
    async fn start() -> Self {
        Self::start_with(CONFIG, |_| ()).await
    }

    async fn start_with(config: &str, prepare: impl FnOnce(&Simulator<Hetzner>)) -> Self {
        let clock = Clock::simulated();
        let cloud = Simulator::new(Hetzner::new(clock));
        prepare(&cloud);

        let variables = [("HCLOUD_TOKEN".to_owned(), TOKEN.to_owned())].into();
        let surroundings = ConfigEnvironment {
            variables,
            ..ConfigEnvironment::default()
        };
        let config = Config::parse(config, &surroundings, &Inputs::default()).unwrap();

        let wiring = Wiring::simulated(clock, cloud.clone());
        let engine = Engine::new(config, wiring).unwrap();
        let reconciler = tokio::spawn(Arc::clone(&engine).run(Default::default()));
        let routes = super::routes(engine).await.unwrap();
        Self {
            cloud,
            routes,
            _reconciler: AbortOnDropHandle::new(reconciler),
        }
    }

    /// Sends encoded bytes, so that a recorded request arrives exactly as it was made.
    async fn send<T: Message + Default>(&self, method: &str, message: &[u8]) -> Result<T, Code> {
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
        let path =
            format!("/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/{method}");
        let request = http::Request::post(path).header("content-type", "application/grpc");
        let request = request.body(Full::new(Bytes::from(frame))).unwrap();
        let response = self.routes.clone().oneshot(request).await.unwrap();
        if let Some(status) = tonic::Status::from_header_map(response.headers()) {
            return Err(status.code());
        }
        let body = response.into_body().collect().await.unwrap().to_bytes();
        Ok(T::decode(&body[5..]).unwrap())
    }

    async fn call<T: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<T, Code> {
        self.send(method, &request.encode_to_vec()).await
    }

    async fn increase(&self, id: &str, delta: i32) -> Result<(), Code> {
        self.call::<()>("Refresh", ()).await.unwrap();
        let request = wire::NodeGroupIncreaseSizeRequest {
            id: id.into(),
            delta,
        };
        self.call("NodeGroupIncreaseSize", request).await
    }

    /// For the requests that hold nothing but an id in field 1.
    async fn about<T: Message + Default>(&self, method: &str, id: &str) -> T {
        self.call(method, wire::NodeGroupNodesRequest { id: id.into() })
            .await
            .unwrap()
    }

    async fn statuses(&self, id: &str) -> Vec<wire::InstanceStatus> {
        let reply: wire::NodeGroupNodesResponse = self.about("NodeGroupNodes", id).await;
        reply
            .instances
            .into_iter()
            .map(|instance| instance.status.unwrap())
            .collect()
    }
}

/// The requests that one release of the autoscaler made, in order.
fn recorded(release: &str) -> Vec<(String, Vec<u8>)> {
    let all: serde_json::Value =
        serde_json::from_str(include_str!("../../../tests/data/autoscaler-requests.json")).unwrap();
    let request = |request: &serde_json::Value| {
        let method = request["method"].as_str().unwrap().to_owned();
        let bytes = hex::decode(request["request_hex"].as_str().unwrap()).unwrap();
        (method, bytes)
    };

    all["clients"][release]
        .as_array()
        .unwrap()
        .iter()
        .map(request)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn every_recorded_request_of_both_generations_is_understood() {
    for release in ["1.31.5", "1.35.2"] {
        let server = Server::start().await;

        server.cloud.set_sold_out("cx33", "fsn1", true);

        let mut node_prices = Vec::new();
        let mut pod_prices = Vec::new();
        let mut options = Vec::new();
        for (method, request) in recorded(release) {
            sleep(Duration::from_millis(100)).await;
            let price = async || {
                server
                    .send::<wire::PricingPodPriceResponse>(&method, &request)
                    .await
                    .unwrap()
                    .price
            };
            match method.as_str() {
                "PricingNodePrice" => node_prices.push(price().await),
                "PricingPodPrice" => pod_prices.push(price().await),
                "NodeGroupGetOptions" => {
                    let reply: wire::NodeGroupAutoscalingOptionsResponse =
                        server.send(&method, &request).await.unwrap();
                    options.push(reply.node_group_autoscaling_options);
                }
                _ => assert_eq!(
                    server.send::<()>(&method, &request).await,
                    Ok(()),
                    "{release} {method}"
                ),
            }
        }

        assert_eq!(server.cloud.accepted_create_count(), 2, "{release}");
        assert_eq!(node_prices[0], 0.25);
        assert!(node_prices[1] > 0.0 && node_prices[1] < 0.25);

        // The dummy pod has 500m and 500 Mi; the real ones have 1500m and 100 Mi.
        assert!(
            (pod_prices[0] - 0.002_998).abs() < 1e-6,
            "{release}: {pod_prices:?}"
        );
        assert!(
            (pod_prices[1] - 0.007_608).abs() < 1e-6,
            "{release}: {pod_prices:?}"
        );

        let [None, Some(merged)] = options[..] else {
            panic!("{release}: {options:?}")
        };
        assert_eq!(merged.scale_down_utilization_threshold, 0.7);
        assert_eq!(merged.scale_down_gpu_utilization_threshold, 0.5);

        let old = [
            merged.scale_down_unneeded_time,
            merged.scale_down_unready_time,
            merged.max_node_provision_time,
        ];
        let new = [
            merged.scale_down_unneeded_duration,
            merged.scale_down_unready_duration,
            merged.max_node_provision_duration,
        ];
        assert_eq!(
            old.map(|time| time.unwrap().duration / 1_000_000_000),
            [1, 90, 900]
        );
        assert_eq!(new.map(|time| time.unwrap().seconds), [1, 90, 900]);
    }
}

#[test]
fn recorded_nodes_are_told_apart_as_real_and_fake() {
    for (method, request) in recorded("1.35.2") {
        if method == "NodeGroupForNode" {
            let node = wire::NodeGroupForNodeRequest::decode(&request[..])
                .unwrap()
                .node
                .unwrap();
            let node = super::convert::node(node).unwrap();
            assert_eq!(node.fake, node.name == node.provider_id, "{node:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_template_is_the_same_node_in_both_fields_and_on_every_call() {
    let server = Server::start().await;

    let reply: wire::NodeGroupTemplateNodeInfoResponse =
        server.about("NodeGroupTemplateNodeInfo", "b").await;
    let node = kubernetes::Node::decode(&reply.node_bytes[..]).unwrap();
    assert_eq!(reply.node_info.as_ref(), Some(&node));
    assert_eq!(reply, server.about("NodeGroupTemplateNodeInfo", "b").await);

    let labels = node.metadata.unwrap().labels;
    let status = node.status.unwrap();

    for (key, value) in [
        ("pool", "b"),
        ("kubernetes.io/arch", "amd64"),
        ("kubernetes.io/hostname", "b-template"),
        ("node.kubernetes.io/instance-type", "cpx22"),
        ("topology.kubernetes.io/region", "fsn1"),
        ("csi.hetzner.cloud/location", "fsn1"),
    ] {
        assert_eq!(labels[key], value);
    }
    assert_eq!(node.spec.unwrap().taints[0].effect, "NoSchedule");
    assert_eq!(status.capacity["memory"].string, "3788Mi");
    assert_eq!(status.allocatable["memory"].string, "3688Mi");
    assert_eq!(status.allocatable["pods"].string, "110");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_id_answers_as_an_empty_group() {
    let server = Server::start().await;

    let size: wire::NodeGroupTargetSizeResponse = server.about("NodeGroupTargetSize", "gone").await;
    let template: wire::NodeGroupTemplateNodeInfoResponse =
        server.about("NodeGroupTemplateNodeInfo", "gone").await;
    assert_eq!(size.target_size, 0);
    assert!(server.statuses("gone").await.is_empty());
    assert!(
        template
            .node_info
            .unwrap()
            .status
            .unwrap()
            .allocatable
            .is_empty()
    );
}

#[tokio::test(start_paused = true)]
async fn increase_returns_with_the_first_answer_or_after_two_seconds() {
    let server = Server::start().await;

    server.call::<()>("Refresh", ()).await.unwrap();
    server.cloud.set_sold_out("cx33", "fsn1", true);
    server.cloud.set_latency(Duration::from_millis(1200));
    let start = Instant::now();
    server.increase("a", 3).await.unwrap();
    assert_eq!(start.elapsed().as_millis() / 100, 12);

    let errors = server
        .statuses("a")
        .await
        .into_iter()
        .map(|status| status.error_info.unwrap());
    let errors: Vec<_> = errors
        .map(|error| (error.error_code, error.instance_error_class))
        .collect();
    assert_eq!(errors, vec![("out-of-stock".to_owned(), 1); 3]);
    assert_eq!(server.cloud.count("POST /servers"), 1);

    // The next Refresh waits for the stock to be read.
    server.call::<()>("Refresh", ()).await.unwrap();
    assert_eq!(start.elapsed().as_millis() / 100, 24);

    server.cloud.set_latency(Duration::from_secs(8));
    let start = Instant::now();
    server.increase("b", 3).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn orders_made_during_an_outage_go_through_once_each_when_it_ends() {
    let server = Server::start().await;

    server.call::<()>("Refresh", ()).await.unwrap();
    server.cloud.inject("POST /servers", Fault::LostReply);
    server.cloud.set_down(true);
    server.increase("b", 3).await.unwrap();
    for second in (0..400).step_by(10) {
        server.cloud.set_down(second < 300);
        server.call::<()>("Refresh", ()).await.unwrap();
        sleep(Duration::from_secs(10)).await;
    }
    let running = wire::instance_status::InstanceState::InstanceRunning;
    let states: Vec<_> = server
        .statuses("b")
        .await
        .iter()
        .map(|status| status.instance_state())
        .collect();
    assert_eq!(states, [running; 3]);
    assert_eq!(server.cloud.server_count(), 3);
}

#[tokio::test(start_paused = true)]
async fn before_the_first_listing_no_group_is_reported_as_empty() {
    let server = Server::start().await;

    server.cloud.add_server(NewServer {
        labels: &[("davit/cluster", "test"), ("davit/node-group", "a")],
        server_type: "cx33",
        location: "fsn1",
        ..NewServer::named("any-name")
    });
    server.cloud.set_down(true);
    let size = || {
        server.call::<wire::NodeGroupTargetSizeResponse>(
            "NodeGroupTargetSize",
            wire::NodeGroupNodesRequest { id: "a".into() },
        )
    };
    assert_eq!(size().await, Err(Code::Unavailable));
    assert_eq!(
        server.call::<()>("Refresh", ()).await,
        Err(Code::Unavailable)
    );

    server.cloud.set_down(false);
    sleep(Duration::from_secs(20)).await;
    assert_eq!(size().await.unwrap().target_size, 1);
}

#[tokio::test(start_paused = true)]
async fn bad_requests_are_refused_without_a_call_to_the_cloud() {
    let server = Server::start().await;

    for delta in [0, -1, i32::MIN, 6, i32::MAX] {
        assert_eq!(
            server.increase("a", delta).await,
            Err(Code::InvalidArgument)
        );
    }
    let raise = wire::NodeGroupDecreaseTargetSizeRequest {
        id: "a".into(),
        delta: 1,
    };
    assert_eq!(
        server
            .call::<()>("NodeGroupDecreaseTargetSize", raise)
            .await,
        Err(Code::InvalidArgument)
    );
    assert_eq!(
        server.call::<()>("NodeGroupForNode", ()).await,
        Err(Code::InvalidArgument)
    );

    let garbage = wire::PricingPodPriceRequest {
        pod_bytes: vec![0xff],
        ..Default::default()
    };
    assert_eq!(
        server.call::<()>("PricingPodPrice", garbage).await,
        Err(Code::InvalidArgument)
    );
    assert_eq!(server.cloud.count("POST /servers"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_past_a_limit_is_refused() {
    let server = Server::start().await;
    let delete = |id: &str, nodes| {
        let nodes = vec![wire::ExternalGrpcNode::default(); nodes];
        let id = id.to_owned();
        let request = wire::NodeGroupDeleteNodesRequest { id, nodes };
        server.call::<()>("NodeGroupDeleteNodes", request)
    };
    let longest = "x".repeat(1024);
    let refused = Err(Code::InvalidArgument);

    assert_ne!(delete(&longest, 50_000).await, refused);
    assert_eq!(delete("a", 50_001).await, refused);
    assert_eq!(delete(&format!("{longest}x"), 1).await, refused);
    assert_eq!(server.increase(&format!("{longest}x"), 1).await, refused);
}

#[tokio::test(start_paused = true)]
async fn gpu_groups_are_announced() {
    let server = Server::start().await;
    let label: wire::GpuLabelResponse = server.call("GPULabel", ()).await.unwrap();
    let types: wire::GetAvailableGpuTypesResponse =
        server.call("GetAvailableGPUTypes", ()).await.unwrap();
    assert_eq!(label.label, "davit/gpu-type");
    assert_eq!(types.gpu_types.into_keys().collect::<Vec<_>>(), ["l4"]);
}

#[test]
fn a_pod_requests_its_containers_and_sidecars_or_its_largest_init_step() {
    let container = |cpu: &str, restart_policy: &str| kubernetes::Container {
        resources: Some(kubernetes::ResourceRequirements {
            limits: [(
                "cpu".to_owned(),
                kubernetes::Quantity { string: cpu.into() },
            )]
            .into(),
            ..Default::default()
        }),
        restart_policy: restart_policy.into(),
    };

    for (init, expected) in [("2", "3"), ("4", "5")] {
        let spec = kubernetes::PodSpec {
            containers: vec![container("1", ""), container("1", "")],
            init_containers: vec![container("1", "Always"), container(init, "")],
            ..Default::default()
        };
        let requests = super::pricing::requests(&[], Some(kubernetes::Pod { spec: Some(spec) }));
        assert_eq!(requests.unwrap().cpu.to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_template_carries_devices_and_declared_features() {
    let keys = "    declaredFeatures: [B, A]
    devices: [{driver: gpu.example.com, count: 2, attributes: {index: {int: 0}}, capacity: {memory: 24Gi}}]\n";
    let server = Server::start_with(&format!("{CONFIG}{keys}"), |_| ()).await;

    let reply: wire::NodeGroupTemplateNodeInfoResponse =
        server.about("NodeGroupTemplateNodeInfo", "b").await;

    assert_eq!(
        reply.node_info.unwrap().status.unwrap().declared_features,
        ["A", "B"]
    );

    let [bytes] = reply.resource_slice_bytes.try_into().unwrap();
    let slice = kubernetes::ResourceSlice::decode(&bytes[..])
        .unwrap()
        .spec
        .unwrap();
    assert_eq!(
        [slice.driver, slice.node_name],
        ["gpu.example.com", "b-template"]
    );

    let [first, second] = slice.devices.try_into().unwrap();
    assert_ne!(first.name, second.name);
    assert_eq!(
        first.attributes["index"].value,
        Some(kubernetes::device_attribute::Value::Int(0))
    );
    assert_eq!(
        second.capacity["memory"].value.as_ref().unwrap().string,
        "24Gi"
    );
}

#[tokio::test(start_paused = true)]
async fn the_startup_allowance_is_echoed_and_is_short_for_a_retiring_node() {
    let server = Server::start().await;
    for (id, seconds) in [("b", 900), ("b-retiring", 1)] {
        let defaults = wire::NodeGroupAutoscalingOptions {
            max_node_startup_duration: Duration::from_mins(15).try_into().ok(),
            ..Default::default()
        };
        let request = wire::NodeGroupAutoscalingOptionsRequest {
            id: id.into(),
            defaults: Some(defaults),
        };

        let reply: wire::NodeGroupAutoscalingOptionsResponse =
            server.call("NodeGroupGetOptions", request).await.unwrap();
        let options = reply.node_group_autoscaling_options.unwrap();
        assert_eq!(options.max_node_startup_duration.unwrap().seconds, seconds);
    }
}
