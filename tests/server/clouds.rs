//! The way to a cloud: proxies, TLS, redirects, oversized replies and outages.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use davit::testing::{Api, Fault, Simulator, Transport, cloudstack};
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::client::{certificate, key, provider};
use crate::process::assert_holds;
use crate::site::{CONFIG, Site, cloudstack_config, hetzner_config};
use support::{Authority, Identity, eventually};

/// No resolver answers for this name, so only the test's own proxy can lead to it.
const HOST: &str = "cloud.invalid";
const DOWN: &str = "the cloud does not answer";

/// Serves each connection to a loopback port, until the test ends.
async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(serve(stream));
        }
    });
    address
}

fn acceptor(identity: &Identity) -> TlsAcceptor {
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate(&identity.certificate)], key(identity));
    Arc::new(config.unwrap()).into()
}

async fn https(stream: TcpStream, tls: TlsAcceptor, cloud: Simulator<impl Api>) {
    let Ok(stream) = tls.accept(stream).await else {
        return;
    };
    let answer = hyper::service::service_fn(|request: Request<Incoming>| async {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        let response = cloud.send(Request::from_parts(head, body)).await.unwrap();
        Ok::<_, Infallible>(response.map(Full::<Bytes>::new))
    });
    let server = hyper::server::conn::http1::Builder::new();
    let _ = server.serve_connection(TokioIo::new(stream), answer).await;
}

/// Sets `HTTPS_PROXY` to a proxy that is itself the far end of every tunnel, and returns the
/// requests that it has had.
async fn proxy(site: &mut Site) -> Arc<Mutex<Vec<String>>> {
    let authority = Authority::new("cloud");
    let (tls, cloud) = (
        acceptor(&authority.issue(HOST, &[HOST])),
        site.hetzner.clone(),
    );
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&requests);
    let address = listen(move |mut stream| {
        let (tls, cloud, seen) = (tls.clone(), cloud.clone(), Arc::clone(&seen));
        async move {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap().into());
            }
            seen.lock().push(head);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            https(stream, tls, cloud).await;
        }
    })
    .await;
    site.swap(&[("roots.pem", &authority.certificate())]);
    site.variables = vec![
        ("HTTPS_PROXY", format!("http://{address}")),
        ("HTTP_PROXY", format!("http://{address}")),
        ("SSL_CERT_FILE", "roots.pem".to_owned()),
    ];
    requests
}

#[tokio::test]
async fn https_proxy_is_used_and_sees_no_credentials() {
    let mut site = Site::new().await;
    let requests = proxy(&mut site).await;
    site.swap(&[(CONFIG, &hetzner_config(&format!("https://{HOST}/v1")))]);
    let davit = site.start(&[]).await;
    let mut autoscaler = davit.autoscaler().await;
    autoscaler.increase("general", 1).await.unwrap();
    site.servers(1).await;
    for request in requests.lock().iter() {
        assert!(request.starts_with("CONNECT cloud.invalid:443 "));
        assert!(!request.contains(site.file("token")));
    }
}

#[tokio::test]
async fn no_proxy_and_loopback_go_direct() {
    let mut site = Site::new().await;
    let requests = proxy(&mut site).await;
    let mut local = site.start(&[]).await;
    assert_eq!(local.autoscaler().await.groups().await.len(), 1);
    local.process.kill();

    site.swap(&[(CONFIG, &hetzner_config(&format!("https://{HOST}/v1")))]);
    site.variables
        .push(("NO_PROXY", format!("other.invalid, {HOST}")));
    let davit = site.start(&[]).await;
    davit.logs(DOWN).await;
    assert_eq!(*requests.lock(), [""; 0]);
}

/// A site whose CloudStack is behind TLS, with a certificate for `host`.
async fn private_cloud(host: &str) -> Site {
    let (mut site, authority) = (Site::new().await, Authority::new("private"));
    let (tls, cloud) = (
        acceptor(&authority.issue("cloud", &[host])),
        site.cloudstack.clone(),
    );
    let address = listen(move |stream| https(stream, tls.clone(), cloud.clone())).await;
    let endpoint = format!("https://{address}{}", cloudstack::CloudStack::BASE_PATH);
    site.swap(&[
        (CONFIG, &cloudstack_config()),
        ("cloud-config", &cloudstack::cloud_config(&endpoint)),
        ("cloud-ca.pem", &authority.certificate()),
    ]);
    site
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_through_ca_file() {
    let mut site = private_cloud("127.0.0.1").await;
    let mut davit = site.start(&[]).await;
    assert_holds(&davit.logs(DOWN).await, "UnknownIssuer");
    assert_eq!(site.cloudstack.total_calls(), 0);

    site.edit_config("{configFile", "{caFile: cloud-ca.pem, configFile");
    davit.process.signal("HUP");
    davit.logs("reloaded").await;
    assert_eq!(davit.autoscaler().await.groups().await.len(), 1);
}

#[tokio::test]
async fn a_certificate_for_another_host_passes_only_with_ssl_no_verify() {
    let mut site = private_cloud(HOST).await;
    site.edit_config("{configFile", "{caFile: cloud-ca.pem, configFile");
    let davit = site.start(&[]).await;
    assert_holds(&davit.logs(DOWN).await, "not valid for name");
    assert_eq!(site.cloudstack.total_calls(), 0);

    let careless = format!("{}ssl-no-verify = true\n", site.file("cloud-config"));
    site.swap(&[(CONFIG, &cloudstack_config()), ("cloud-config", &careless)]);
    let davit = site.start(&[]).await;
    assert_eq!(davit.autoscaler().await.groups().await.len(), 1);
    assert_holds(&davit.logs("certificate off").await, "WARN");
}

#[tokio::test]
async fn credentials_never_follow_a_redirect() {
    for status in [StatusCode::FOUND, StatusCode::TEMPORARY_REDIRECT] {
        let mut site = Site::new().await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}/api", listener.local_addr().unwrap());
        let elsewhere = [(header::LOCATION, site.cloudstack_api.endpoint.clone())];
        let redirect =
            axum::Router::new().fallback(move |_: Bytes| async move { (status, elsewhere) });
        tokio::spawn(axum::serve(listener, redirect).into_future());

        site.swap(&[("cloud-config", &cloudstack::cloud_config(&endpoint))]);
        for config in [hetzner_config(&endpoint), cloudstack_config()] {
            site.swap(&[(CONFIG, &config)]);
            let davit = site.start(&[]).await;
            davit.logs(&format!("HTTP {}", status.as_u16())).await;
        }
        assert_eq!(site.cloudstack.total_calls(), 0);
    }
}

#[tokio::test]
async fn an_oversized_reply_is_an_error_like_any_other() {
    let site = Site::new().await;
    let flood = Fault::Refuse(200, " ".repeat((16 << 20) + 1));
    site.hetzner.inject("GET /servers", flood);
    let davit = site.start(&[]).await;
    davit.logs("the reply is larger than 16 MiB").await;
    assert_eq!(davit.autoscaler().await.groups().await.len(), 1);
}

#[tokio::test]
async fn an_outage_from_the_start_holds_readiness_only_for_the_grace() {
    let site = Site::new().await;
    site.hetzner.set_down(true);
    let davit = site.start(&[]).await;
    let (status, reason) = davit.get("/readyz").await;
    assert_eq!(status, 503);
    assert_holds(&reason, "main");
    eventually("readiness", async || {
        assert_eq!(davit.get("/healthz").await.0, 200);
        ensure!(davit.get("/readyz").await.0 == 200);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_later_outage_fails_no_probe() {
    let site = Site::new().await;
    let davit = site.start(&[]).await;
    let mut autoscaler = davit.autoscaler().await;
    site.hetzner.set_down(true);
    autoscaler.increase("general", 1).await.unwrap();
    davit.logs("will be retried").await;
    assert_eq!(davit.get("/healthz").await.0, 200);
    assert_eq!(davit.get("/readyz").await.0, 200);
    assert_eq!(autoscaler.groups().await.len(), 1);
}
