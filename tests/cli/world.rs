use std::path::Path;
use std::process::Command;
use std::time::Duration;

use davit::testing::cloudstack::{self, CloudStack};
use davit::testing::hetzner::{self, Hetzner, Id, NewServer};
use davit::testing::{Clock, Fault, Served, Simulator};
use serde_json::json;
use tempfile::TempDir;

use support::{Output, run};

/// Markup, and control characters from C0, C1 and the bidirectional overrides.
pub const HOSTILE: &str =
    "</td><script>document.title='run'</script><img src=x> \"&amp; \u{1b}[2J\u{9b}31m\u{202e}\nend";

pub const GENERAL: &str = "
  - name: general
    cloud: main
    maxSize: 10
    machineType: [cx33, cpx32]
    location: [fsn1, nbg1]
    image: ubuntu-24.04
    userData: '#cloud-config'";

pub const BATCH: &str = "
  - name: batch
    cloud: onprem
    maxSize: 2
    machineType: Medium Instance
    location: zone-1
    image: ubuntu-capi-image v1.34.1
    userData: '#cloud-config'
    cloudstack: {networks: [nodes]}";

/// Both clouds on loopback, and a directory with their credentials.
pub struct World {
    pub hetzner: Simulator<Hetzner>,
    pub cloudstack: Simulator<CloudStack>,
    endpoints: [Served; 2],
    directory: TempDir,
}

impl World {
    pub async fn new() -> Self {
        let hetzner = Simulator::new(Hetzner::new(Clock::System));
        let cloudstack = Simulator::new(CloudStack::new(Clock::System));
        hetzner.set_boot_time(Duration::ZERO);
        let world = Self {
            endpoints: [
                hetzner.serve().await.unwrap(),
                cloudstack.serve().await.unwrap(),
            ],
            hetzner,
            cloudstack,
            directory: TempDir::new().unwrap(),
        };
        world.write("token", hetzner::TOKEN);
        world.write(
            "cloud-config",
            &cloudstack::cloud_config(&world.endpoints[1].endpoint),
        );
        world
    }

    pub fn dir(&self) -> &Path {
        self.directory.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.dir().join(name), text).unwrap();
    }

    pub fn hetzner_endpoint(&self) -> &str {
        &self.endpoints[0].endpoint
    }

    /// Writes `davit.yaml` with the clouds `main` and `onprem`. The groups begin on line 7.
    pub fn configure(&self, groups: &str) {
        let endpoint = self.hetzner_endpoint();
        let text = format!(
            "version: 1
cluster: prod
clouds:
  main: {{hetzner: {{tokenFile: token, endpoint: '{endpoint}'}}}}
  onprem: {{cloudstack: {{configFile: cloud-config}}}}
nodeGroups:{groups}
"
        );
        self.write("davit.yaml", &text);
    }

    /// The program with none of the developer's tokens, endpoints or proxies.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_davit"));
        command.env_clear().env("TMPDIR", self.dir());
        command.current_dir(self.dir()).args(args.split(' '));
        command
    }

    pub fn davit(&self, args: &str) -> Output {
        run(&mut self.command(args))
    }

    /// Takes the ports, which differ from run to run, out of a text.
    pub fn steady(&self, text: &str) -> String {
        let port = regex_lite::Regex::new(r"127\.0\.0\.1:\d+").unwrap();
        port.replace_all(text, "127.0.0.1:NNNNN").into_owned()
    }

    pub fn add_own_server(
        &self,
        name: &str,
        group: &str,
        [server_type, location]: [&str; 2],
    ) -> Id {
        self.hetzner.add_server(NewServer {
            server_type,
            location,
            labels: &[("davit/cluster", "prod"), ("davit/node-group", group)],
            ..NewServer::named(name)
        })
    }

    pub fn refuse(&self, operation: &str, message: &str) {
        let error = json!({"error": {"code": "invalid_input", "message": message}});
        self.hetzner
            .inject(operation, Fault::Refuse(422, error.to_string()));
    }

    pub fn total_calls(&self) -> u64 {
        self.hetzner.total_calls() + self.cloudstack.total_calls()
    }
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_harmless(text: &str) {
    let is_harmful = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!text.contains(is_harmful), "{text:?}");
    for secret in [hetzner::TOKEN, cloudstack::SECRET_KEY, cloudstack::API_KEY] {
        assert!(!text.contains(secret), "{text}");
    }
}
