//! A TCP proxy that lets a test act at the moment when a certain request is on its way.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, oneshot};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Tells the test that the request has come, and carries the way to let it pass.
type Trip = oneshot::Sender<oneshot::Sender<()>>;

pub struct Tripwire {
    pub address: String,
    trip: Arc<Mutex<Option<Trip>>>,
    _task: AbortOnDropHandle<()>,
}

impl Tripwire {
    /// Forwards to `target`. The request is the bytes from a client that contain `marker`.
    pub async fn start(target: &str, marker: Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (target, trip) = (target.to_owned(), Arc::default());
        let shared = Arc::clone(&trip);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(&target).await.unwrap();
                connections.spawn(forward(client, server, marker.clone(), Arc::clone(&shared)));
            }
        });
        Self {
            address,
            trip,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Waits for the next such request, runs `act`, and then lets the request pass.
    pub async fn before_the_request(&self, act: impl FnOnce()) {
        let (trip, tripped) = oneshot::channel();
        *self.trip.lock().await = Some(trip);
        let tripped = tokio::time::timeout(support::PATIENCE, tripped);
        let pass = tripped.await.expect("the request comes").unwrap();
        act();
        pass.send(()).unwrap();
    }
}

async fn forward(
    mut client: TcpStream,
    mut server: TcpStream,
    marker: Vec<u8>,
    trip: Arc<Mutex<Option<Trip>>>,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let inward = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = requests.read(&mut buffer).await? {
            let bytes = &buffer[..length];
            if bytes.windows(marker.len()).any(|part| part == marker)
                && let Some(trip) = trip.lock().await.take()
            {
                let (pass, passed) = oneshot::channel();
                trip.send(pass).unwrap();
                passed.await.unwrap();
            }
            to_server.write_all(bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = inward => result,
        result = tokio::io::copy(&mut replies, &mut to_client) => result.map(drop),
    }
}
