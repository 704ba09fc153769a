//! Carries the API server's connections to pods' addresses on to ports on loopback.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use support::{ControlPlane, POD_NETWORK_SOCKET};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

/// From a pod's `address:port` to `127.0.0.1:port`.
type Routes = Arc<Mutex<BTreeMap<String, String>>>;

pub struct PodNetwork {
    routes: Routes,
    _task: AbortOnDropHandle<()>,
}

impl PodNetwork {
    pub fn start(plane: &ControlPlane) -> Self {
        let listener = UnixListener::bind(plane.dir().join(POD_NETWORK_SOCKET)).unwrap();
        let routes = Routes::default();

        let known = Arc::clone(&routes);
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(connect(stream, Arc::clone(&known)));
            }
        });
        Self {
            routes,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Returns a new pod address, whose `port` leads to `target`.
    pub fn add(&self, port: u16, target: &str) -> String {
        let mut routes = self.routes.lock();
        let address = format!("192.0.2.{}", routes.len() + 1);
        routes.insert(format!("{address}:{port}"), target.to_owned());
        address
    }
}

async fn connect(stream: UnixStream, routes: Routes) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}

    let wanted = head.split(' ').nth(1).unwrap_or_default();
    let Some(target) = routes.lock().get(wanted).cloned() else {
        return Ok(());
    };
    let mut pod = TcpStream::connect(target).await?;
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut stream, &mut pod).await.map(drop)
}
