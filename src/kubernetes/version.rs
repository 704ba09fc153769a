//! Takes the Kubernetes version for image names from the cluster.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::api::{Api, Failure, Result};
use super::client::Client;
use super::link::{Right, bounded};
use super::{Connection, Context, Job};
use crate::config::Config;
use crate::model::CloudError;

const READ_EVERY: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct Version {
    known: Option<(String, Instant)>,
}

#[async_trait]
impl Job for Version {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        if !context.features().learn_version {
            if self.known.take().is_some() {
                context.engine.set_kubernetes_version(None);
            }
            return Ok(());
        }
        // A standby reads it once, for its one look-up.
        let is_due = |(_, read): &(_, Instant)| read.elapsed() >= READ_EVERY && context.is_active();
        if !self.known.as_ref().is_none_or(is_due) {
            return Ok(());
        }
        let link = &context.link;
        let version = link.call(Right::READ_VERSION, |api| Box::pin(read(api)));
        let version = version.await?;
        if self.known.as_ref().is_none_or(|(old, _)| *old != version) {
            tracing::info!("the cluster runs Kubernetes {version}");
            context.engine.set_kubernetes_version(Some(version.clone()));
        }
        self.known = Some((version, Instant::now()));
        Ok(())
    }
}

/// For the commands that run once. It is `None`, with no call, unless `learnVersion` is on.
pub async fn cluster_version(
    cluster: Option<&Connection>,
    config: &Config,
) -> std::result::Result<Option<String>, CloudError> {
    if !config.kubernetes.learn_version {
        return Ok(None);
    }
    let client = cluster.map(|cluster| Client::from(cluster.client.clone()));
    let version = bounded(read(&client.unwrap_or_default())).await;
    version
        .map(Some)
        .map_err(|failure| Right::READ_VERSION.explain(&failure))
}

async fn read(api: &dyn Api) -> Result<String> {
    let text = api.version().await?;
    let odd = || Failure::Unreachable(format!("its version {text:?} is not like v1.34.1"));
    plain(&text).map(str::to_owned).ok_or_else(odd)
}

fn plain(version: &str) -> Option<&str> {
    let numbers = version.trim_start_matches('v').split(['+', '-']).next()?;
    let parts = numbers.split('.').map(|part| part.parse::<u32>().is_ok());
    parts.eq([true; 3]).then_some(numbers)
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn a_version_loses_its_prefix_and_its_distribution() {
        for version in ["v1.34.1", "1.34.1", "v1.34.1+k3s1", "v1.34.1-rc.1+rke2r1"] {
            assert_eq!(plain(version), Some("1.34.1"));
        }
        for version in ["", "v1.34", "v1.34.1.2", "v1.x.1", "latest"] {
            assert_eq!(plain(version), None);
        }
    }
}
