//! One HTTP exchange with a cloud. Retries, budgets and error classes belong to the backends.

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use http::{Request, Response};
use itertools::Itertools;
use url::{Host, Url};

/// The longest that one exchange may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Several times the largest page that either cloud sends.
pub const MAX_REPLY_BYTES: usize = 16 << 20;

/// No complete reply arrived. The cloud may still have acted on the request.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct TransportError(pub String);

#[async_trait]
pub trait Transport: Send + Sync {
    /// Sends the request once. Any status counts as a reply, and redirects are not followed.
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError>;
}

/// Which server certificates to accept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Trust {
    #[default]
    System,
    /// The system's authorities and those in this PEM bundle.
    Extra(Vec<u8>),
    /// Certificates are not verified.
    Anything,
}

pub struct HttpTransport(reqwest::Client);

impl HttpTransport {
    /// A client for `endpoint` that honours `HTTPS_PROXY` and `NO_PROXY`, except on loopback.
    pub fn new(endpoint: &Url, trust: &Trust) -> Result<Self, TransportError> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("davit/", env!("CARGO_PKG_VERSION")))
            .timeout(REQUEST_TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT)
            // A redirect would carry the credentials to a host that nobody configured.
            .redirect(reqwest::redirect::Policy::none());

        if is_loopback(endpoint) {
            builder = builder.no_proxy();
        }
        if endpoint.scheme() == "http" {
            builder = builder.tls_built_in_root_certs(false);
        }

        match trust {
            Trust::System => {}
            Trust::Anything => builder = builder.danger_accept_invalid_certs(true),
            Trust::Extra(pem) => {
                for authority in reqwest::Certificate::from_pem_bundle(pem).map_err(describe)? {
                    builder = builder.add_root_certificate(authority);
                }
            }
        }

        builder.build().map(Self).map_err(describe)
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let request = reqwest::Request::try_from(request).map_err(describe)?;
        let mut reply = self.0.execute(request).await.map_err(describe)?;

        let announced_bytes = reply.content_length().unwrap_or(0);
        let capacity = announced_bytes.min(MAX_REPLY_BYTES as u64) as usize;
        let mut body = BytesMut::with_capacity(capacity);
        while let Some(chunk) = reply.chunk().await.map_err(describe)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(TransportError(format!(
                    "the reply is larger than {} MiB; check that the endpoint is the cloud's API",
                    MAX_REPLY_BYTES >> 20
                )));
            }
            body.extend_from_slice(&chunk);
        }

        let mut response = Response::new(body.freeze());
        *response.status_mut() = reply.status();
        *response.headers_mut() = std::mem::take(reply.headers_mut());
        Ok(response)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.eq_ignore_ascii_case("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Includes the error's causes, because reqwest's own message leaves out the useful part, such as
/// an unknown certificate authority.
fn describe(error: reqwest::Error) -> TransportError {
    let error = error.without_url();
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    TransportError(causes.join(": "))
}
