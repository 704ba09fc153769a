//! One load balancer in front of each simulator. davit never calls these parts of the APIs.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use davit::testing::cloudstack::CloudStack;
use davit::testing::hetzner::Hetzner;
use davit::testing::{Api, SimMachine, Simulator};
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub struct WithLoadBalancer<Cloud: Api> {
    cloud: Simulator<Cloud>,
    /// The ids of the machines that it sends traffic to.
    targets: Mutex<BTreeSet<String>>,
    /// What it was created with.
    created: Mutex<Option<Value>>,
}

impl<Cloud: Api> WithLoadBalancer<Cloud> {
    pub fn new(cloud: &Simulator<Cloud>) -> Simulator<Self>
    where
        Self: Api,
    {
        Simulator::new(Self {
            cloud: cloud.clone(),
            targets: Mutex::default(),
            created: Mutex::default(),
        })
    }

    pub fn targets(&self) -> BTreeSet<String> {
        self.targets.lock().clone()
    }
}

fn reply(body: &Value) -> Response<Bytes> {
    let response = Response::builder().header("content-type", "application/json");
    response.body(body.to_string().into()).unwrap()
}

impl WithLoadBalancer<Hetzner> {
    fn describe(&self) -> Option<Value> {
        let created = self.created.lock().clone()?;
        let target =
            |id: String| json!({"type": "server", "server": {"id": id.parse::<u64>().unwrap()}});
        Some(json!({
            "id": 1,
            "name": created["name"],
            "labels": created["labels"],
            "location": {"name": created["location"]},
            "load_balancer_type": {"id": 1, "name": "lb11", "max_targets": 25},
            "algorithm": {"type": "round_robin"},
            "public_net": {"enabled": true, "ipv4": {"ip": "192.0.2.1"}, "ipv6": {"ip": "2001:db8::1"}},
            "targets": Vec::from_iter(self.targets().into_iter().map(target)),
        }))
    }
}

impl Api for WithLoadBalancer<Hetzner> {
    const BASE_PATH: &'static str = Hetzner::BASE_PATH;

    fn operation(&self, request: &Request<Bytes>) -> String {
        format!("{} {}", request.method(), request.uri().path())
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let Some(path) = request.uri().path().strip_prefix("/v1/load_balancer") else {
            return self.cloud.answer(request);
        };

        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let server = body["server"]["id"].to_string();
        match path {
            "s" if request.method() == "POST" => *self.created.lock() = Some(body),
            "s/1/actions/add_target" => drop(self.targets.lock().insert(server)),
            "s/1/actions/remove_target" => drop(self.targets.lock().remove(&server)),
            _ => {}
        }

        let balancer = self.describe();
        reply(&json!({
            "action": {"id": 1, "status": "success", "progress": 100},
            "load_balancer": balancer,
            "load_balancers": balancer.as_slice(),
            "load_balancer_types": [{"id": 1, "name": "lb11", "max_targets": 25}],
        }))
    }

    fn machines(&self) -> Vec<SimMachine> {
        self.cloud.machines()
    }
}

impl Api for WithLoadBalancer<CloudStack> {
    const BASE_PATH: &'static str = CloudStack::BASE_PATH;

    fn operation(&self, request: &Request<Bytes>) -> String {
        self.cloud.operation(request)
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let query = request.uri().query().unwrap_or_default().as_bytes();
        let pairs = form_urlencoded::parse(query).chain(form_urlencoded::parse(request.body()));
        let params = BTreeMap::from_iter(pairs);
        let param = |name: &str| params.get(name).map_or("", |value| value);
        let vms = param("virtualmachineids").split(',').map(str::to_owned);
        let job = json!({"jobid": "balancer"});

        let result = match param("command") {
            // The controller manager needs this administrator's call to start at all.
            "listManagementServersMetrics" => {
                json!({"count": 1, "managementserver": [{"version": "4.22.1.0"}]})
            }
            "listLoadBalancerRules" => json!({"loadbalancerrule": self.created.lock().as_slice()}),
            "createLoadBalancerRule" => {
                let mut rule = json!(params);
                rule["id"] = "rule".into();
                rule["publicip"] = "192.0.2.1".into();
                rule.as_object_mut().unwrap().remove("openfirewall");
                *self.created.lock() = Some(rule);
                job
            }
            "listLoadBalancerRuleInstances" => {
                let vms = self.targets().into_iter().map(|id| json!({"id": id}));
                json!({"loadbalancerruleinstance": Vec::from_iter(vms)})
            }
            "assignToLoadBalancerRule" => {
                self.targets.lock().extend(vms);
                job
            }
            "removeFromLoadBalancerRule" => {
                let gone = BTreeSet::from_iter(vms);
                self.targets.lock().retain(|id| !gone.contains(id));
                job
            }
            "listFirewallRules" => json!({}),
            "createFirewallRule" => job,
            "queryAsyncJobResult" if param("jobid") == "balancer" => {
                json!({"jobstatus": 1, "jobresult": {"loadbalancer": *self.created.lock()}})
            }
            _ => return self.cloud.answer(request),
        };
        reply(&json!({format!("{}response", param("command").to_lowercase()): result}))
    }

    fn machines(&self) -> Vec<SimMachine> {
        self.cloud.machines()
    }
}
