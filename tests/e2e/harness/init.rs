//! The config that `davit init` writes.

use davit::testing::cloudstack;
use serde_json::Value;

use super::{Cloud, World, user_data};
use support::run;

impl World {
    /// For one group `general`. `flags` answer further questions, such as `--location`.
    pub fn init(&self, cloud: Cloud, flags: &[&str]) -> Value {
        self.write("user-data", user_data("general"));

        let mut command = self.davit_command();
        command.args([
            "init",
            "--yes",
            "--no-cluster",
            "--output=-",
            "--cluster=e2e",
        ]);
        command.args([
            "--user-data-file=user-data",
            "--network=nodes",
            "--ssh-key=none",
        ]);
        match cloud {
            Cloud::Hetzner => {
                command.args([
                    "--token-file=token",
                    "--api-url",
                    &self.hetzner_api.endpoint,
                ]);
            }
            Cloud::CloudStack => {
                command.args(["--cloud-config=cloud-config", "--root-disk=40"]);
                command.args([
                    "--image",
                    &self.cloudstack.template_id(cloudstack::TEMPLATE),
                ]);
            }
        }

        let text = run(command.args(flags)).success();
        serde_saphyr::from_str(&text).unwrap()
    }
}
