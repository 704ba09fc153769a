//! The first questions: which cloud the cluster is in, and where its credentials are.

use std::path::Path;

use anyhow::Result;

use super::answers::{Answers, CLOUDSTACK, HETZNER};
use super::questions::{Asker, Question};
use super::{AnswerFlags, invalid_answers};
use crate::config::{Config, Form, Purpose};
use crate::kubernetes::Profile;
use crate::settings::{ConfigEnvironment, Inputs};

/// The name of both the variable and the file in which a Hetzner token is usually kept.
pub const HCLOUD_TOKEN: &str = "HCLOUD_TOKEN";
/// The name of the file in which CloudStack's URL and keys are usually kept.
const CLOUD_CONFIG: &str = "cloud-config";

/// Starts the answers with the cloud and its credentials.
pub async fn ask(
    asker: &mut Asker,
    flags: &AnswerFlags,
    cluster: Option<&Profile>,
) -> Result<Answers> {
    let surroundings = ConfigEnvironment::of_process(Path::new(""));
    let has_token =
        surroundings.variable(HCLOUD_TOKEN).is_some() || Path::new(HCLOUD_TOKEN).exists();
    let has_cloud_config = Path::new(CLOUD_CONFIG).exists();

    let provider_id = cluster.map_or("", |cluster| &cluster.worker.provider_id);
    let by_flags = detect_cloud(flags.token_file.is_some(), flags.cloud_config.is_some());
    let by_node = detect_cloud(
        provider_id.starts_with("hcloud://"),
        provider_id.contains("cloudstack"),
    );
    let by_credentials = detect_cloud(has_token, has_cloud_config);

    let question = Question::new("Cloud", "cloud")
        .with_choices([HETZNER, CLOUDSTACK])
        .with_detected(by_flags.or(by_node).or(by_credentials));
    let mut answers = Answers {
        cloud_kind: asker.ask(&flags.cloud, question).await?,
        group: flags.group.clone(),
        ..Answers::default()
    };

    if answers.is_hetzner() {
        let question = Question::new("File with a read and write API token", "token-file")
            .with_default(Some(HCLOUD_TOKEN))
            .with_detected(has_token.then_some(HCLOUD_TOKEN));
        let path = asker.ask(&flags.token_file, question).await?;
        answers.account.push(("tokenFile", path));

        // The endpoint goes into the config, so that davit reaches the same API where the variable
        // is not set.
        let from_variable = surroundings.variable("HCLOUD_ENDPOINT");
        if let Some(url) = flags.api_url.as_deref().or(from_variable) {
            answers.account.push(("endpoint", url.to_owned()));
        }
    } else {
        let question = Question::new("File with CloudStack's URL and keys", "cloud-config")
            .with_default(Some(CLOUD_CONFIG))
            .with_detected(has_cloud_config.then_some(CLOUD_CONFIG));
        let path = asker.ask(&flags.cloud_config, question).await?;
        answers.account.push(("configFile", path));
    }

    Ok(answers)
}

/// Returns the kind of cloud, if the evidence points to exactly one.
fn detect_cloud(suggests_hetzner: bool, suggests_cloudstack: bool) -> Option<&'static str> {
    match (suggests_hetzner, suggests_cloudstack) {
        (true, false) => Some(HETZNER),
        (false, true) => Some(CLOUDSTACK),
        _ => None,
    }
}

/// Builds a config that has the cloud but no group, which is enough to call the cloud.
pub fn config(answers: &Answers) -> Result<Config> {
    let text = answers.cloud_section("unnamed");
    let surroundings = ConfigEnvironment::of_process(Path::new(""));
    let inputs = Inputs::default();

    Config::parse_for(
        Purpose::LookingUp,
        Form::Config,
        &text,
        &surroundings,
        &inputs,
    )
    .map_err(invalid_answers)
}
