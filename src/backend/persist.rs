//! Retries for CLI commands, which have no reconciler to repeat a call.

use std::time::Duration;

use backon::Retryable;
use tokio::time::timeout;

use super::{Result, unknown};

/// Seconds between the attempts of a read. They are few, because a person is waiting for output.
pub const READ_PAUSES: &[u64] = &[1, 2, 4];
pub const WRITE_PAUSES: &[u64] = &[1, 2, 4, 8, 15, 15, 15, 30, 30];
const LONGEST_CALL: Duration = Duration::from_secs(5 * 60);

/// Repeats a call after each of the pauses, in seconds, for as long as its error is transient.
pub async fn persist<T, F>(pauses: &[u64], call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let attempt = async || match timeout(LONGEST_CALL, call()).await {
        Ok(result) => result,
        Err(_) => Err(unknown("the cloud did not answer within five minutes")),
    };
    let pauses: Vec<Duration> = pauses.iter().copied().map(Duration::from_secs).collect();

    attempt
        .retry(pauses.into_iter())
        .when(|error| error.class.is_transient())
        .await
}
