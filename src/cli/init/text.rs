//! The answers as a short config with comments.

use itertools::Itertools;
use serde_json::json;

use crate::settings::yaml;

#[derive(Default)]
pub struct Answers {
    /// The key of the cloud's sections.
    pub kind: String,
    pub account: Vec<(&'static str, String)>,
    pub cluster: String,
    pub group: String,
    pub max_size: String,
    pub locations: Vec<String>,
    /// None means the cheapest that fits.
    pub machine_types: Vec<String>,
    pub image: String,
    pub network: Option<String>,
    pub ssh_key: Option<String>,
    pub user_data: UserData,
}

pub enum UserData {
    File(String),
    Join(Join),
}

#[derive(Default)]
pub struct Join {
    pub distribution: String,
    pub endpoint: String,
    pub release: Option<String>,
    /// None means one token for each machine.
    pub token_file: Option<String>,
    pub has_controller_manager: bool,
}

impl Default for UserData {
    fn default() -> Self {
        Self::File(String::new())
    }
}

impl Answers {
    pub fn is_hetzner(&self) -> bool {
        self.kind == "hetzner"
    }

    /// All that it takes to ask the cloud.
    pub fn head(&self) -> String {
        let keys = self
            .account
            .iter()
            .map(|(key, it)| format!("{key}: {}", quote(it)));
        format!(
            "version: 1\n\
             cluster: {} # marks this cluster's machines, and can never change\n\
             clouds:\n  main:\n    {}: {{{}}}\n",
            quote(&self.cluster),
            self.kind,
            keys.format(", ")
        )
    }

    pub fn config(&self) -> String {
        let mut lines = Vec::new();
        let needs_removal = match &self.user_data {
            UserData::Join(join) => !join.has_controller_manager,
            UserData::File(_) => false,
        };
        if needs_removal || !self.is_hetzner() {
            lines.push("kubernetes:".to_owned());
            lines.push(
                "  deleteNodes: true # nothing else removes the Node of a deleted machine".into(),
            );
        }
        lines.push(format!("nodeGroups:\n  - name: {}", quote(&self.group)));
        lines.extend(self.group_lines().iter().map(|line| format!("    {line}")));
        self.head() + &lines.join("\n") + "\n"
    }

    pub fn values(&self, secret: &str) -> String {
        let config = self.config();
        let config = config.lines().map(|line| format!("  {line}\n"));
        format!(
            "credentials:\n  existingSecret: {secret} # its keys appear as files beside the config\n\
             config:\n{}",
            config.format("")
        )
    }

    fn group_lines(&self) -> Vec<String> {
        let mut lines = vec![
            "minSize: 0".to_owned(),
            format!("maxSize: {}", self.max_size),
            match &self.machine_types[..] {
                [] => {
                    "requirements: {minCpu: 2, maxCpu: 16} # the cheapest that fits the pods".into()
                }
                types => format!("machineType: {} # in order of preference", list(types)),
            },
            format!("location: {}", list(&self.locations)),
            format!("image: {}", quote(&self.image)),
        ];
        let key_list = if self.is_hetzner() {
            "sshKeys"
        } else {
            "keyPairs"
        };
        let section = [("networks", &self.network), (key_list, &self.ssh_key)].into_iter();
        let mut section =
            section.filter_map(|(key, it)| Some(format!("{key}: [{}]", quote(it.as_ref()?))));
        let section = section.join(", ");
        lines.extend((!section.is_empty()).then(|| format!("{}: {{{section}}}", self.kind)));
        let join = match &self.user_data {
            UserData::Join(join) => join,
            UserData::File(path) => {
                lines.push(format!(
                    "userDataFile: {} # joins a machine to the cluster",
                    quote(path)
                ));
                return lines;
            }
        };
        lines.push(format!("labels: {{pool: {}}}", quote(&self.group)));
        lines.push("join: # davit writes the user data; `davit render` shows it".to_owned());
        lines.push(format!("  distribution: {}", join.distribution));
        lines.push(format!("  endpoint: {}", quote(&join.endpoint)));
        lines.extend(
            join.release
                .iter()
                .map(|it| format!("  release: {}", quote(it))),
        );
        lines.push(match &join.token_file {
            Some(path) => format!("  tokenFile: {}", quote(path)),
            None => {
                "  perMachineToken: true # the image must have kubeadm and a kubelet".to_owned()
            }
        });
        lines.push(format!(
            "  cloudControllerManager: {}",
            join.has_controller_manager
        ));
        if self.network.is_some() && self.is_hetzner() {
            lines.push("  nodeIP: private".to_owned());
        }
        lines
    }
}

/// Safe in a flow collection too, and for Helm.
fn quote(text: &str) -> String {
    let is_bare = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./+".contains(c));
    match is_bare && text.starts_with(|c: char| c.is_ascii_alphabetic()) {
        true => yaml::to_string(&json!(text)).trim_end().to_owned(),
        false => json!(text).to_string(),
    }
}

fn list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|it| quote(it)).join(", "))
}
