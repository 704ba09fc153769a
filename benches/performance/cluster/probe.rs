//! Times a small RPC every few milliseconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use davit::testing::wire::GpuLabelRequest;
use davit::testing::wire::cloud_provider_client::CloudProviderClient;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Answers {
    pub count: usize,
    pub slowest: Duration,
    error: Option<tonic::Status>,
}

/// It has a thread and a connection of its own, so that the driver's other work does not count.
pub struct Probe(Arc<Mutex<Answers>>);

impl Probe {
    /// Probes from the moment that davit listens at `url`, until it is dropped.
    pub fn start(url: String) -> Self {
        let answers = Arc::default();
        let shared = Arc::clone(&answers);
        std::thread::spawn(move || {
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(probe(url, shared));
        });
        Self(answers)
    }

    /// The answers since the last call.
    pub fn take(&self) -> Answers {
        let answers = std::mem::take(&mut *self.0.lock());
        assert!(
            answers.error.is_none(),
            "a probe failed: {:?}",
            answers.error
        );
        assert!(answers.count > 0, "no probe was answered");
        answers
    }
}

async fn probe(url: String, answers: Arc<Mutex<Answers>>) {
    let mut client = loop {
        match CloudProviderClient::connect(url.clone()).await {
            Ok(client) => break client,
            Err(_) => sleep(INTERVAL).await,
        }
    };

    while Arc::strong_count(&answers) > 1 {
        // This call takes the fleet's lock like any other, but never waits for a cloud's listing.
        let sent = Instant::now();
        let answer = client.gpu_label(GpuLabelRequest {}).await;
        let took = sent.elapsed();

        {
            let mut answers = answers.lock();
            answers.count += 1;
            answers.slowest = answers.slowest.max(took);
            if let Err(error) = answer {
                answers.error = Some(error);
            }
        }
        sleep(INTERVAL).await;
    }
}
