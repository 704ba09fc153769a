use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

/// How long to wait for something that should take a moment. It only bounds a failing test, so it
/// allows for a machine that is busy with other work.
pub const PATIENCE: Duration = Duration::from_secs(180);

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Repeats `attempt` until it succeeds, and panics with its last error after [`PATIENCE`].
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
    eventually_within(PATIENCE, what, attempt).await
}

/// Like [`eventually`], with a limit of the caller's choosing.
pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> T {
    let deadline = Instant::now() + limit;
    let mut last = String::from("the first attempt never ended");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => last = format!("{error:#}"),
            Err(_) => break,
        }
        sleep(POLL_INTERVAL).await;
    }
    panic!("gave up after {limit:?} waiting for {what}: {last}");
}
