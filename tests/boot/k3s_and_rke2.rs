//! The scripts for k3s and RKE2, against a stand-in for their installers and agents.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::guest::Guest;
use crate::network::{INSTALLER_NAMES, OUTSIDE};
use crate::site::Site;
use support::Authority;

const INSTALLER: &str = include_str!("installer.sh");

/// The first download fails.
#[expect(deprecated, reason = "ring is the only provider that davit builds")]
async fn serve_installer(authority: &Authority) -> AbortOnDropHandle<()> {
    let identity = authority.issue(INSTALLER_NAMES[0], &INSTALLER_NAMES);
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = config.with_single_cert(vec![certificate], key).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind((OUTSIDE, 443)).await.unwrap();
    AbortOnDropHandle::new(tokio::spawn(async move {
        for status in std::iter::once("503 Busy").chain(std::iter::repeat("200 OK")) {
            let (stream, _) = listener.accept().await.unwrap();
            let mut stream = acceptor.accept(stream).await.unwrap();
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            let length = INSTALLER.len();
            let reply = format!("HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n{INSTALLER}");
            stream.write_all(reply.as_bytes()).await.unwrap();
            let _ = stream.shutdown().await;
        }
    }))
}

/// Boots a machine, and returns it with the config that its agent registered with.
async fn join(site: &Site, distribution: &str, release: &str) -> (Arc<Guest>, Value) {
    let authority = Authority::new("installers");
    let _installer = serve_installer(&authority).await;
    let token = format!("K10{}::node:secret", "0".repeat(64));
    std::fs::write(site.dir.join("join-token"), token).unwrap();
    let join = json!({
        "distribution": distribution,
        "release": release,
        "endpoint": "10.0.0.2",
        "tokenFile": "join-token",
        "nodeIP": "private",
        "files": [{"path": "/etc/ssl/certs/ca-certificates.crt", "content": authority.certificate()}],
    });
    let _davit = site.order(json!({"join": join})).await;
    let (name, guest) = site.guest().await;
    guest.wait_for_console("this machine has joined").await;
    let config: Value = serde_saphyr::from_str(&guest.until("cat /root/registered").await).unwrap();

    let id = site.hetzner.server_id(&name).unwrap();
    let flags = config["kubelet-arg+"].as_array().unwrap();
    assert!(
        flags.contains(&format!("provider-id=hcloud://{id}").into()),
        "{config}"
    );
    assert!(config["node-ip"].as_str().unwrap().starts_with("10.0.0."));
    guest
        .run(&format!("systemctl is-enabled {distribution}-agent"))
        .await;
    (guest, config)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn k3s_is_installed_at_the_second_try_and_given_its_interface() {
    let site = Site::start("k3s").await;
    let (guest, config) = join(&site, "k3s", "v1.34.1+k3s1").await;
    assert!(
        guest
            .console()
            .contains("davit: cannot install k3s: curl: (22)")
    );
    assert_eq!(
        guest.run("cat /root/installed").await,
        "INSTALL_K3S_SKIP_START=true\nINSTALL_K3S_VERSION=v1.34.1+k3s1\narguments: agent"
    );
    let device = config["flannel-iface"].as_str().unwrap();
    let addresses = guest.run(&format!("ip address show {device}")).await;
    assert!(addresses.contains(config["node-ip"].as_str().unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn rke2_is_installed_as_an_agent() {
    let site = Site::start("rke2").await;
    let (guest, config) = join(&site, "rke2", "v1.34.1+rke2r1").await;
    assert_eq!(
        guest.run("cat /root/installed").await,
        "INSTALL_RKE2_TYPE=agent\nINSTALL_RKE2_VERSION=v1.34.1+rke2r1\narguments: "
    );
    assert_eq!(config.get("flannel-iface"), None);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/boot/run"]
async fn an_agent_that_already_runs_never_sees_a_config_with_blanks() {
    let commands = json!([INSTALLER, "systemctl enable --now --no-block k3s-agent"]);
    let image = format!("#cloud-config\nbootcmd: {commands}");
    let mut site = Site::without_private_dhcp("preinstalled", image.leak()).await;
    site.start_private_dhcp();
    let (guest, _) = join(&site, "k3s", "preinstalled").await;
    let log = guest.run("journalctl -u k3s-agent").await;
    assert_eq!(log.matches("Started").count(), 2, "{log}");
}
