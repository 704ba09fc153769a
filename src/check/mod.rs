//! Checks a config against the clouds and the cluster, and changes nothing.
//!
//! A check surveys each cloud, assesses the config against the surveys, and then compares the groups
//! with an existing Node. The result is a [`Findings`], which `davit check` prints.

mod assessment;
mod comparison;
mod findings;
mod member;
mod replacement;
mod survey;
mod table;

use crate::config::Config;
use crate::engine::Backends;
use crate::kubernetes::Connection;
pub use findings::Findings;
use survey::Surveys;
pub use table::text;

/// A check that calls the clouds.
pub struct Check<'a> {
    pub config: &'a Config,
    pub backends: &'a Backends,
    /// Replaces `{version}` in the names of images.
    pub kubernetes_version: Option<&'a str>,
    /// The Node to compare the groups with. By default, davit picks a worker.
    pub like: Option<&'a str>,
    /// Receives remarks for the user that are not part of the findings.
    pub on_note: &'a dyn Fn(&str),
}

impl Check<'_> {
    /// Runs the check. `cluster` is the outcome of opening the cluster, if there is one.
    pub async fn run(&self, cluster: anyhow::Result<Option<Connection>>) -> Findings {
        let connection = cluster.as_ref().ok().and_then(Option::as_ref);
        let surveys = survey::survey_all(
            self.config,
            self.backends,
            self.kubernetes_version,
            connection,
        )
        .await;
        let mut findings = assessment::assess(self.config, &surveys);

        let compared = self.compare(cluster, &surveys, &mut findings).await;
        if let Err(error) = compared {
            let text = format!("the groups were not compared with a Node: {error:#}");

            // The kubeconfig may be for another cluster, or for one that is down. That says nothing
            // about the config, so it is an error only if the user has asked for the comparison.
            if self.like.is_some() {
                findings.errors.push(text);
            } else {
                (self.on_note)(&format!("note: {text}"));
            }
        }

        findings
    }
}

/// Checks what can be checked without a cloud or a cluster.
pub fn offline(config: &Config) -> Findings {
    assessment::assess(config, &Surveys::new())
}
