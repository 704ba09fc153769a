//! Reads from `CLOUDSTACK_SUITE` which cloud the suite runs against, and connects to that cloud.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use davit::testing::cloudstack::{
    API_KEY, CloudStack, Network, NewCluster, SECRET_KEY, TEMPLATE, Throttle, cloud_config,
};
use davit::testing::{Api, Clock, HttpTransport, Transport, Trust, ini};
use http::{Request, Response};
use tokio::runtime::Runtime;

const VARIABLE: &str = "CLOUDSTACK_SUITE";
const PROJECT: &str = "team";

pub static TARGET: LazyLock<Target> = LazyLock::new(Target::from_variable);

pub struct Target {
    /// The keys of its cloud-config file.
    settings: BTreeMap<String, String>,
    pub is_simulated: bool,
}

pub enum Server {
    Simulated(Box<CloudStack>),
    Real(HttpTransport),
}

impl Target {
    fn from_variable() -> Self {
        let Ok(value) = std::env::var(VARIABLE) else {
            panic!(
                "this suite makes and deletes VMs, so it runs only when {VARIABLE} is a cloud-config \
                 file, `simulator` or `simulator-project`; see docs/contributing/testing.md"
            );
        };

        let text = match &*value {
            "simulator" => simulator_settings(),
            "simulator-project" => {
                let id = CloudStack::new(Clock::System).add_project(PROJECT);
                format!("{}project-id = {id}\n", simulator_settings())
            }
            path => std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}")),
        };

        Self {
            settings: ini::parse(&text).unwrap_or_else(|error| panic!("{value}: {error}")),
            is_simulated: matches!(&*value, "simulator" | "simulator-project"),
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    pub fn require(&self, key: &str) -> &str {
        self.get(key)
            .unwrap_or_else(|| panic!("the file in {VARIABLE} needs `{key}`"))
    }

    /// Reads a key without which the calling test is skipped, and says so if the key is absent.
    pub fn optional(&self, key: &str) -> Option<&str> {
        let value = self.get(key);
        if value.is_none() {
            eprintln!("LEFT OUT, because the file in {VARIABLE} has no `{key}`");
        }
        value
    }

    /// The file for a davit that reaches the cloud through `endpoint`.
    pub fn cloud_config(&self, endpoint: &str) -> String {
        let mut file = format!("[Global]\napi-url = {endpoint}\n");
        for key in ["api-key", "secret-key", "project-id"] {
            if let Some(value) = self.get(key) {
                file += &format!("{key} = {value:?}\n");
            }
        }
        file
    }

    /// Connects to the cloud. If that is a simulator, each call makes a new one.
    pub(super) fn server(&self) -> Server {
        if self.is_simulated {
            return Server::Simulated(Box::new(simulator(self.get("project-id").is_some())));
        }

        let trust = match self.get("ssl-no-verify").and_then(ini::boolean) {
            Some(true) => Trust::Anything,
            _ => Trust::System,
        };
        let endpoint = self.require("api-url").parse().expect("`api-url` is a URL");
        Server::Real(HttpTransport::new(&endpoint, &trust).unwrap())
    }
}

impl Server {
    pub fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let transport = match self {
            Self::Simulated(cloud) => return cloud.answer(request),
            Self::Real(transport) => transport,
        };

        let mut request = request.clone();
        *request.uri_mut() = TARGET.require("api-url").parse().unwrap();
        request.headers_mut().remove(http::header::HOST);
        let mut response = block_on(transport.send(request)).expect("the cloud answers");

        // A large reply comes in chunks, and is passed on whole.
        response
            .headers_mut()
            .remove(http::header::TRANSFER_ENCODING);
        response
    }
}

/// Waits on another thread, since the caller may be inside a runtime.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join().unwrap())
}

fn simulator_settings() -> String {
    let account = cloud_config("http://127.0.0.1:1/client/api");
    format!(
        "{account}test-zone = zone-1\ntest-offering = Small Instance\ntest-template = {TEMPLATE}\n\
         test-network = nodes\ntest-tier = tier\ntest-small-network = small\n\
         test-custom-offering = Custom Instance\ntest-oversized-offering = Large Instance\n\
         test-cks-cluster = cks\ntest-many-vms = 505\n\
         test-admin-api-key = {API_KEY}\ntest-admin-secret-key = {SECRET_KEY}\n"
    )
}

fn simulator(in_project: bool) -> CloudStack {
    let cloud = CloudStack::new(Clock::System);
    cloud.add_network(Network {
        capacity: 2,
        ..Network::new("small", "zone-1")
    });

    if in_project {
        cloud.add_project(PROJECT);
        cloud.hand_over_to_project(PROJECT);
    }
    cloud.add_cluster(NewCluster {
        project: in_project.then(|| PROJECT.to_owned()),
        ..NewCluster::new("cks", 2)
    });
    cloud.set_sold_out("Large Instance", "zone-1", true);

    cloud.configure(|settings| {
        settings.boot_time = Duration::from_secs(1);
        settings.failure_time = Duration::from_millis(400);
        settings.job_delay = Duration::from_millis(50);
        settings.stop_time = Duration::from_millis(100);
        settings.may_expunge = true;
        settings.throttle = Some(Throttle {
            calls: 400,
            interval: Duration::from_secs(2),
        });
    });
    cloud
}
