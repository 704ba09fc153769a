//! Reads the cluster's Kubernetes version, which fills `{version}` and `{minor}` in image names.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::Connection;
use super::api::{Api, ApiError, Result};
use super::client::Client;
use super::job::{Context, Job};
use super::link::with_timeout;
use super::permission::Permission;
use crate::config::Config;
use crate::model::CloudError;

const READ_INTERVAL: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct Version {
    last_reading: Option<Reading>,
}

struct Reading {
    version: String,
    at: Instant,
}

#[async_trait]
impl Job for Version {
    async fn run(&mut self, context: &Context) -> Result<()> {
        let Context { engine, link, .. } = context;

        if !context.features().learn_version {
            if self.last_reading.take().is_some() {
                engine.set_kubernetes_version(None);
            }
            return Ok(());
        }

        // A standby reads the version only once, because it looks up images only once.
        if let Some(reading) = &self.last_reading
            && (reading.at.elapsed() < READ_INTERVAL || !context.is_active())
        {
            return Ok(());
        }

        let request = link.call(Permission::READ_VERSION, |api| Box::pin(read(api)));
        let version = request.await?;

        let last_version = self.last_reading.as_ref().map(|reading| &reading.version);
        if last_version != Some(&version) {
            tracing::info!("the cluster runs Kubernetes {version}");
            engine.set_kubernetes_version(Some(version.clone()));
        }

        self.last_reading = Some(Reading {
            version,
            at: Instant::now(),
        });
        Ok(())
    }
}

/// Reads the version once, for a command. Unless `learnVersion` is on, it makes no call and returns
/// `None`.
pub async fn cluster_version(
    cluster: Option<&Connection>,
    config: &Config,
) -> Result<Option<String>, CloudError> {
    if !config.kubernetes.learn_version {
        return Ok(None);
    }

    match with_timeout(read(&Client::of(cluster))).await {
        Ok(version) => Ok(Some(version)),
        Err(error) => Err(Permission::READ_VERSION.explain(&error)),
    }
}

async fn read(api: &dyn Api) -> Result<String> {
    let text = api.version().await?;

    match plain(&text) {
        Some(version) => Ok(version.to_owned()),
        None => Err(ApiError::Unreachable(format!(
            "it reports the version {text:?}, which is not of the form v1.34.1"
        ))),
    }
}

/// The three numbers of a version, without its prefix or suffix.
fn plain(version: &str) -> Option<&str> {
    let numbers = version.trim_start_matches('v').split(['+', '-']).next()?;

    let has_three_parts = numbers.split('.').count() == 3;
    let are_numbers = numbers.split('.').all(|part| part.parse::<u32>().is_ok());
    (has_three_parts && are_numbers).then_some(numbers)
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
