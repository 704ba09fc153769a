//! Reloads the config or the certificates when their files change. If the new files are invalid, the
//! last good version stays in force.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::logging::one_line;
use crate::settings::Inputs;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The files must stay unchanged for this long after they were read. Otherwise some may be from
/// before a symlink swap and some from after it, or one may be half written.
const SETTLE_TIME: Duration = Duration::from_millis(250);
/// How often davit reads files that keep changing while it starts. Polling catches up afterwards.
const MAX_FIRST_READS: usize = 3;

type Load<T> = dyn Fn(&Inputs) -> anyhow::Result<T> + Send + Sync;

/// A function that loads a `T` from files, and the contents of those files at the last load.
pub struct Source<T> {
    load: Arc<Load<T>>,
    inputs: Arc<Inputs>,
}

impl<T: Send + 'static> Source<T> {
    /// Loads the first version.
    pub fn open(
        load: impl Fn(&Inputs) -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<(Self, T)> {
        let mut reads = 0;
        loop {
            let inputs = Arc::new(Inputs::default());
            let version = load(&inputs);
            reads += 1;

            if reads == MAX_FIRST_READS || !inputs.changed() {
                let load = Arc::new(load);
                return Ok((Self { load, inputs }, version?));
            }
        }
    }

    /// Applies each new version, and the current one again on each of `reload_requests`. The result
    /// of each attempt goes to the log and to `record`. This ends only if a callback panics.
    pub async fn follow(
        mut self,
        what: &'static str,
        mut reload_requests: watch::Receiver<()>,
        apply: impl Fn(T) -> anyhow::Result<()> + Send + Sync + 'static,
        record: impl Fn(Result<(), String>),
    ) -> anyhow::Result<()> {
        let apply = Arc::new(apply);

        loop {
            match timeout(POLL_INTERVAL, reload_requests.changed()).await {
                Ok(request) => request?,
                Err(_) if self.has_changed().await? => {}
                Err(_) => continue,
            }

            let version = self.read_settled().await?;
            let apply = Arc::clone(&apply);
            let result = spawn_blocking(move || apply(version?)).await?;

            let result = result.map_err(|error| one_line(&format!("{error:#}")));
            match &result {
                Ok(()) => tracing::info!(what, "reloaded"),
                Err(error) => {
                    tracing::error!(
                        what,
                        "cannot reload, so keeping the last good version: {error}"
                    );
                }
            }
            record(result);
        }
    }

    /// Loads the files again and again, until they stay as they were read.
    async fn read_settled(&mut self) -> Result<anyhow::Result<T>, JoinError> {
        loop {
            self.inputs = Arc::default();
            let load = Arc::clone(&self.load);
            let inputs = Arc::clone(&self.inputs);
            let version = spawn_blocking(move || load(&inputs)).await?;

            sleep(SETTLE_TIME).await;
            if !self.has_changed().await? {
                return Ok(version);
            }
        }
    }

    async fn has_changed(&self) -> Result<bool, JoinError> {
        let inputs = Arc::clone(&self.inputs);
        spawn_blocking(move || inputs.changed()).await
    }
}
