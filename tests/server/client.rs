//! The autoscaler's side of the gRPC port.

use std::net::SocketAddr;
use std::sync::Arc;

use davit::testing::wire::{self, cloud_provider_client::CloudProviderClient};
use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use support::{Authority, Identity, eventually};

pub struct Client {
    pub channel: Channel,
    pub rpc: CloudProviderClient<Channel>,
}

/// An IncreaseSize that davit has accepted, and whose message is still to be sent.
pub struct HeldOrder {
    release: oneshot::Sender<()>,
    answer: JoinHandle<Result<(), Status>>,
}

impl Client {
    pub async fn plain(address: SocketAddr) -> Self {
        Self::over(endpoint(address).connect().await.unwrap())
    }

    /// Fails unless a call gets through, since TLS 1.3 refuses a client after its handshake.
    pub async fn tls(
        address: SocketAddr,
        trusted: &Authority,
        identity: Option<&Identity>,
    ) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&trusted.certificate()))?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match identity {
            Some(it) => {
                config.with_client_auth_cert(vec![certificate(&it.certificate)], key(it))?
            }
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        let connector = TlsConnector::from(Arc::new(config));
        let connect = tower::service_fn(move |_| {
            let connector = connector.clone();
            async move {
                let stream = TcpStream::connect(address).await?;
                let stream = connector.connect(address.ip().into(), stream).await?;
                anyhow::ensure!(stream.get_ref().1.alpn_protocol() == Some(b"h2"), "no ALPN");
                Ok(TokioIo::new(stream))
            }
        });
        let mut client = Self::over(endpoint(address).connect_with_connector(connect).await?);
        client.ping().await?;
        Ok(client)
    }

    fn over(channel: Channel) -> Self {
        let rpc = CloudProviderClient::new(channel.clone());
        Self { channel, rpc }
    }

    /// A call that needs no cloud.
    pub async fn ping(&mut self) -> Result<(), Status> {
        self.rpc.cleanup(wire::CleanupRequest {}).await.map(drop)
    }

    pub async fn refresh(&mut self) {
        eventually("a good Refresh", async || {
            Ok(self.rpc.refresh(wire::RefreshRequest {}).await?)
        })
        .await;
    }

    /// The groups after a Refresh.
    pub async fn groups(&mut self) -> Vec<wire::NodeGroup> {
        self.refresh().await;
        let groups = self.rpc.node_groups(wire::NodeGroupsRequest {}).await;
        groups.unwrap().into_inner().node_groups
    }

    pub async fn increase(&mut self, id: &str, delta: i32) -> Result<(), Status> {
        let id = id.to_owned();
        let request = wire::NodeGroupIncreaseSizeRequest { id, delta };
        self.rpc.node_group_increase_size(request).await.map(drop)
    }

    pub async fn instances(&mut self, id: &str) -> Vec<wire::Instance> {
        let request = wire::NodeGroupNodesRequest { id: id.to_owned() };
        let nodes = self.rpc.node_group_nodes(request).await;
        nodes.unwrap().into_inner().instances
    }

    pub async fn hold_order(&mut self, id: &str, delta: i32) -> HeldOrder {
        let id = id.to_owned();
        let (release, released) = oneshot::channel();
        let (opened, is_open) = oneshot::channel();
        let message = futures::stream::once(async move {
            opened.send(()).unwrap();
            let _ = released.await;
            wire::NodeGroupIncreaseSizeRequest { id, delta }
        });
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        let answer = tokio::spawn(async move {
            let service = wire::cloud_provider_server::SERVICE_NAME;
            let path = format!("/{service}/NodeGroupIncreaseSize").parse().unwrap();
            let codec =
                tonic_prost::ProstCodec::<_, wire::NodeGroupIncreaseSizeResponse>::default();
            grpc.ready().await.unwrap();
            let call = grpc.client_streaming(tonic::Request::new(message), path, codec);
            call.await.map(drop)
        });
        is_open.await.unwrap();
        // A connection keeps its order, so this answer shows that the headers have arrived.
        self.ping().await.unwrap();
        HeldOrder { release, answer }
    }
}

impl HeldOrder {
    pub async fn send(self) -> Result<(), Status> {
        drop(self.release);
        self.answer.await.unwrap()
    }
}

fn endpoint(address: SocketAddr) -> Endpoint {
    Endpoint::from_shared(format!("http://{address}")).unwrap()
}

#[expect(deprecated, reason = "the one provider that davit is built with")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn certificate(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
}

pub fn key(identity: &Identity) -> PrivateKeyDer<'static> {
    PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap()
}
