//! Follows a set of files, and keeps the last good version of what is made from them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::logging::one_line;
use crate::settings::Inputs;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Files must stay as they were read for this long. Otherwise some may be from before a symlink
/// swap and some from after it, or one may be half written.
const SETTLE: Duration = Duration::from_millis(250);
/// How often the start reads files that keep changing. The poll then catches up with them.
const FIRST_READS: usize = 3;

type Load<T> = dyn Fn(&Inputs) -> anyhow::Result<T> + Send + Sync;

/// The way to make a `T` from files, and those files as they last were.
pub struct Source<T> {
    load: Arc<Load<T>>,
    inputs: Arc<Inputs>,
}

impl<T: Send + 'static> Source<T> {
    /// Reads the first version.
    pub fn open(
        load: impl Fn(&Inputs) -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<(Self, T)> {
        let mut reads = 0;
        loop {
            let inputs = Arc::new(Inputs::default());
            let version = load(&inputs);
            reads += 1;
            if reads == FIRST_READS || !inputs.changed() {
                let load = Arc::new(load);
                return Ok((Self { load, inputs }, version?));
            }
        }
    }

    /// Applies each new version, and the present one when `asked`. Each is reported once. It ends
    /// only if one of the callbacks panics.
    pub async fn follow(
        mut self,
        what: &'static str,
        mut asked: watch::Receiver<()>,
        apply: impl Fn(T) -> anyhow::Result<()> + Send + Sync + 'static,
        record: impl Fn(Result<(), String>),
    ) -> anyhow::Result<()> {
        let apply = Arc::new(apply);
        loop {
            let is_asked = match timeout(POLL_INTERVAL, asked.changed()).await {
                Ok(asked) => asked.map(|()| true)?,
                Err(_) => false,
            };
            if !is_asked && !self.changed().await? {
                continue;
            }
            let (version, apply) = (self.read_settled().await?, Arc::clone(&apply));
            let result = spawn_blocking(move || apply(version?)).await?;
            let result = result.map_err(|error| one_line(&format!("{error:#}")));
            match &result {
                Ok(()) => tracing::info!(what, "reloaded"),
                Err(error) => tracing::error!(what, "keeping the last good version: {error}"),
            }
            record(result);
        }
    }

    async fn read_settled(&mut self) -> Result<anyhow::Result<T>, JoinError> {
        loop {
            self.inputs = Arc::default();
            let (load, inputs) = (Arc::clone(&self.load), Arc::clone(&self.inputs));
            let version = spawn_blocking(move || load(&inputs)).await?;
            sleep(SETTLE).await;
            if !self.changed().await? {
                return Ok(version);
            }
        }
    }

    async fn changed(&self) -> Result<bool, JoinError> {
        let inputs = Arc::clone(&self.inputs);
        spawn_blocking(move || inputs.changed()).await
    }
}
