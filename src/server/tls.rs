//! Mutual TLS for the gRPC port.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{CertificateError, RootCertStore, ServerConfig};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::logging::Throttle;
use super::socket::{Address, Stream};
use crate::settings::{Inputs, decode_text};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long davit keeps reading after a failed handshake. Closing the socket with unread data would
/// reset the connection before the client has read the reason.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: PathBuf,
}

/// A certificate, its key and the clients' CAs, which are always replaced together.
pub struct Material {
    config: Arc<ServerConfig>,
    pub expires: Timestamp,
}

impl TlsFiles {
    pub fn load(&self, inputs: &Inputs) -> anyhow::Result<Material> {
        let chain: Vec<CertificateDer<'_>> = read_pem(&self.certificate, "certificate", inputs)?;
        let keys: Vec<PrivateKeyDer<'_>> = read_pem(&self.key, "unencrypted private key", inputs)?;
        let authorities = read_pem(&self.client_ca, "certificate", inputs)?;

        let certificate_file = self.certificate.display();
        let expires = chain.first().and_then(expiry);
        let (Some(expires), Some(key)) = (expires, keys.into_iter().next()) else {
            bail!("the certificate in {certificate_file} is damaged; issue it again");
        };
        ensure!(
            Timestamp::now() < expires,
            "the certificate in {certificate_file} expired at {expires}; renew it"
        );

        let provider = provider();
        let roots = self.root_store(authorities)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.build()?)
            .with_single_cert(chain, key)
            .map_err(|error| self.explain_unusable_pair(error))?;

        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check of the client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;

        Ok(Material {
            config: Arc::new(config),
            expires,
        })
    }

    fn root_store(&self, authorities: Vec<CertificateDer<'_>>) -> anyhow::Result<RootCertStore> {
        let ca_file = self.client_ca.display();

        let mut roots = RootCertStore::empty();
        for authority in authorities {
            roots
                .add(authority)
                .with_context(|| format!("a certificate in {ca_file} is damaged; replace it"))?;
        }
        Ok(roots)
    }

    fn explain_unusable_pair(&self, error: rustls::Error) -> anyhow::Error {
        let certificate_file = self.certificate.display();
        let key_file = self.key.display();

        match error {
            rustls::Error::InconsistentKeys(_) => anyhow!(
                "the key in {key_file} does not belong to the first certificate in \
                 {certificate_file}; give a matching pair"
            ),
            error => anyhow!(
                "cannot use {certificate_file} with {key_file}: {error}; use an X.509 v3 \
                 certificate with an ECDSA, Ed25519 or RSA key"
            ),
        }
    }
}

#[expect(
    deprecated,
    reason = "it lacks only post-quantum algorithms, and the clouds' clients use ring already"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read_pem<T: PemObject>(path: &Path, kind: &str, inputs: &Inputs) -> anyhow::Result<Vec<T>> {
    let name = path.display();
    let bytes = inputs.read(path).map_err(anyhow::Error::msg)?;

    let Some(items) = parse_pem(&bytes) else {
        bail!("{name} is not valid PEM; give a PEM file");
    };
    ensure!(
        !items.is_empty(),
        "{name} holds no {kind} in PEM form; check that it is the right file"
    );
    Ok(items)
}

/// The parser's errors are dropped, because they quote the file, which may hold a key.
fn parse_pem<T: PemObject>(bytes: &[u8]) -> Option<Vec<T>> {
    let text = decode_text(bytes).ok()?;
    let items: Result<Vec<T>, _> = T::pem_slice_iter(text.as_bytes()).collect();
    items.ok()
}

fn expiry(certificate: &CertificateDer<'_>) -> Option<Timestamp> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let seconds = parsed.validity().not_after.timestamp();
    // "Never" is written as the last second of 9999, which is a little past the largest Timestamp.
    Some(Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX))
}

pub struct Acceptor {
    config: Mutex<Arc<ServerConfig>>,
    refusals: Throttle,
}

impl Acceptor {
    pub fn new(material: Material) -> Self {
        Self {
            config: Mutex::new(material.config),
            refusals: Throttle::default(),
        }
    }

    /// Affects only new connections.
    pub fn replace(&self, material: Material) {
        *self.config.lock() = material.config;
    }

    pub async fn accept(&self, stream: Stream, peer: &Address) -> Option<TlsStream<Stream>> {
        let acceptor = TlsAcceptor::from(Arc::clone(&self.config.lock()));
        let handshake = acceptor.accept(stream).into_fallible();

        let (error, mut stream) = match timeout(HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Ok(stream)) => return Some(stream),
            Ok(Err(failure)) => failure,
            Err(_) => {
                self.log_refusal(peer, "the client did not finish the handshake in time");
                return None;
            }
        };

        match explain_failed_handshake(&error) {
            Some(reason) => self.log_refusal(peer, &reason),
            // A load balancer does this when it checks the port.
            None => tracing::debug!(%peer, "a client left during the TLS handshake"),
        }

        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, linger).await;
        None
    }

    fn log_refusal(&self, peer: &Address, reason: &str) {
        if let Some(skipped) = self.refusals.admit() {
            tracing::warn!(%peer, skipped, "refused a TLS handshake: {reason}");
        }
    }
}

/// Returns `None` if the failure was in the connection and not in TLS.
fn explain_failed_handshake(error: &io::Error) -> Option<String> {
    use CertificateError::{BadSignature, Expired, ExpiredContext, UnknownIssuer};
    use rustls::Error::{
        AlertReceived, InvalidCertificate, InvalidMessage, NoCertificatesPresented,
    };

    let tls_error: &rustls::Error = error.get_ref()?.downcast_ref()?;

    let reason = match tls_error {
        NoCertificatesPresented => "the client has no certificate, or none from this authority; \
                                    set cert, key and cacert in the autoscaler's cloud config"
            .into(),
        InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "the client's certificate has expired; renew it and restart the autoscaler".into()
        }
        InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the client's certificate is not signed by an authority in --tls-client-ca".into()
        }
        InvalidMessage(_) => "the client does not speak TLS; set cert, key and cacert in the \
                              autoscaler's cloud config"
            .into(),
        AlertReceived(alert) => format!(
            "the client aborted the handshake ({alert:?}); check that it trusts davit's \
             certificate, and that the certificate names the address it calls"
        ),
        other => other.to_string(),
    };
    Some(reason)
}
