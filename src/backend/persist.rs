//! Retries for the commands, which have no reconciler to repeat a call.

use std::time::Duration;

use backon::Retryable;
use tokio::time::timeout;

use super::Result;
use crate::model::{Class, CloudError};

/// Seconds between the tries of a read, for which someone is waiting with nothing to see.
pub const READ_PAUSES: &[u64] = &[1, 2, 4];
pub const WRITE_PAUSES: &[u64] = &[1, 2, 4, 8, 15, 15, 15, 30, 30];
const LONGEST_CALL: Duration = Duration::from_secs(5 * 60);

/// Repeats a call after each of the pauses, in seconds, for as long as its error is transient.
pub async fn persist<T, F>(pauses: &[u64], call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let late = |_| Err(CloudError::new(Class::Unknown, "no answer in five minutes"));
    let pauses = Vec::from_iter(pauses.iter().copied().map(Duration::from_secs));
    let bounded = async || timeout(LONGEST_CALL, call()).await.unwrap_or_else(late);
    let repeated = bounded.retry(pauses.into_iter());
    repeated.when(|error| error.class.is_transient()).await
}
