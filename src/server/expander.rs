//! The port of the autoscaler's gRPC expander, and its certificate.
//!
//! The autoscaler requires TLS there, but sends no client certificate. The port is therefore local,
//! and a request to it has no effect until an order follows on the provider's port.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::listener::{Connection, Listener};
use super::socket::Address;
use crate::engine::Engine;
use crate::expander::Expander;

pub struct ExpanderPort {
    address: Address,
    tls: TlsAcceptor,
}

impl ExpanderPort {
    /// Creates the certificate unless it exists. The autoscaler reads it only once, so it has to
    /// stay the same when davit restarts.
    pub fn prepare(address: Address, certificate: &Path) -> anyhow::Result<Self> {
        ensure!(
            address.is_local(),
            "--expander-listen takes a loopback address or a Unix socket, because the autoscaler \
             sends no client certificate to an expander"
        );

        let key = certificate.with_added_extension("key");
        if !certificate.exists() {
            create_certificate(&address, certificate, &key).with_context(|| {
                format!(
                    "cannot write {}; give --expander-cert a path in a writable directory",
                    certificate.display()
                )
            })?;
        }

        let tls = load(certificate, &key).with_context(|| {
            format!(
                "cannot use {} with {}; delete both, and restart davit and the autoscaler",
                certificate.display(),
                key.display()
            )
        })?;
        Ok(Self { address, tls })
    }

    /// Never returns. If the port cannot be bound, davit keeps running, because the autoscaler then
    /// falls back to its next expander.
    pub(super) async fn serve(self, engine: Arc<Engine>) {
        let listener = match Listener::bind(&self.address, "--expander-listen").await {
            Ok(listener) => listener,
            Err(error) => {
                tracing::warn!(
                    "the gRPC expander is off, so machine sizes are not chosen by price: {error:#}"
                );
                return std::future::pending().await;
            }
        };

        let expander = Arc::new(Expander::new(engine));
        let serve = |connection| answer(connection, self.tls.clone(), Arc::clone(&expander));
        listener.run(CancellationToken::new(), serve).await;
    }
}

async fn answer(connection: Connection, tls: TlsAcceptor, expander: Arc<Expander>) {
    let stream = match tls.accept(connection.stream).await {
        Ok(stream) => stream,
        Err(error) => {
            tracing::debug!("a TLS handshake on the expander's port failed: {error}");
            return;
        }
    };

    let service = service_fn(move |request: http::Request<_>| {
        let expander = Arc::clone(&expander);
        async move { expander.answer(request.map(Body::new)).await }
    });
    let served = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(1)
        .serve_connection(TokioIo::new(stream), service);

    if let Err(error) = served.await {
        tracing::debug!("a connection to the expander failed: {error}");
    }
}

/// Writes the certificate last and atomically, because the autoscaler may already be reading it.
fn create_certificate(address: &Address, certificate: &Path, key: &Path) -> anyhow::Result<()> {
    let mut names = vec!["localhost".to_owned()];
    if let Address::Tcp(address) = address {
        names.push(address.ip().to_string());
    }
    let generated = rcgen::generate_simple_self_signed(names)?;

    let mut key_file = fs::File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(key)?;
    key_file.write_all(generated.signing_key.serialize_pem().as_bytes())?;

    let temporary = certificate.with_added_extension("new");
    fs::write(&temporary, generated.cert.pem())?;
    fs::rename(temporary, certificate)?;
    Ok(())
}

fn load(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    // The parser's errors are dropped, because they quote the file.
    let certificate = CertificateDer::from_pem_file(certificate);
    let key = PrivateKeyDer::from_pem_file(key);
    let (Ok(certificate), Ok(key)) = (certificate, key) else {
        bail!("one of the files is missing or is not PEM");
    };

    let mut config = ServerConfig::builder_with_provider(super::tls::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}
