//! Mutual TLS on the gRPC port.

use tokio::net::TcpStream;

use crate::client::Client;
use crate::process::assert_holds;
use crate::site::{Site, TLS_FLAGS};
use support::{Authority, run};

async fn certified() -> (Site, Authority) {
    let (mut site, authority) = (Site::new().await, Authority::new("ours"));
    site.certify(&authority);
    (site, authority)
}

#[tokio::test]
async fn a_client_of_the_authority_orders_a_server() {
    let (site, ours) = certified().await;
    let davit = site.start(&TLS_FLAGS).await;
    // A handshake that never ends holds up no other.
    let _silent = TcpStream::connect(davit.grpc).await.unwrap();
    let identity = ours.issue("autoscaler", &[]);
    let client = Client::tls(davit.grpc, &ours, Some(&identity)).await;
    let mut client = client.unwrap();
    client.refresh().await;
    client.increase("general", 1).await.unwrap();
    site.servers(1).await;
    assert_eq!(davit.lines("refused"), [""; 0]);
}

#[tokio::test]
async fn a_missing_foreign_or_expired_certificate_is_refused() {
    let (site, ours) = certified().await;
    let foreign = Authority::new("theirs").issue("autoscaler", &[]);
    let forged = Authority::new("ours").issue("autoscaler", &[]);
    for (identity, reason) in [
        (None, "the client has no certificate"),
        (Some(foreign), "not signed by an authority"),
        (Some(forged), "not signed by an authority"),
        (Some(ours.issue_expired("autoscaler", &[])), "has expired"),
    ] {
        let davit = site.start(&TLS_FLAGS).await;
        let client = Client::tls(davit.grpc, &ours, identity.as_ref()).await;
        assert!(client.is_err(), "{reason}, but it got through");
        assert_holds(&davit.logs("refused a TLS handshake").await, reason);
    }
}

#[tokio::test]
async fn plaintext_clients_are_refused_without_flooding_the_log() {
    let (site, _) = certified().await;
    let davit = site.start(&TLS_FLAGS).await;
    for _ in 0..30 {
        Client::plain(davit.grpc).await.ping().await.unwrap_err();
    }
    davit.logs("the client does not speak TLS").await;
    assert!(davit.lines("refused a TLS handshake").len() < 5);
}

#[tokio::test]
async fn a_new_authority_takes_over_and_open_connections_stay() {
    let (mut site, old) = certified().await;
    let davit = site.start(&TLS_FLAGS).await;
    let old_client = old.issue("autoscaler", &[]);
    let open = Client::tls(davit.grpc, &old, Some(&old_client)).await;

    let new = Authority::new("next");
    site.certify(&new);
    assert_holds(&davit.logs("reloaded").await, "certificate");

    let new_client = new.issue("autoscaler", &[]);
    let connect = |identity| Client::tls(davit.grpc, &new, Some(identity));
    connect(&new_client).await.unwrap();
    assert!(connect(&old_client).await.is_err());
    open.unwrap().ping().await.unwrap();
}

#[tokio::test]
async fn a_mismatched_pair_leaves_all_three_files_as_they_were() {
    let (mut site, old) = certified().await;
    let mut davit = site.start(&TLS_FLAGS).await;
    let new = Authority::new("next");
    let server = new.issue("davit", &["127.0.0.1"]);
    site.swap(&[
        ("tls.crt", &server.certificate),
        ("ca.crt", &new.certificate()),
    ]);
    davit.process.signal("HUP");
    let complaint = davit.logs("keeping the last good version").await;
    assert_holds(&complaint, "the key in tls.key does not belong");

    let (old_client, new_client) = (old.issue("a", &[]), new.issue("b", &[]));
    let address = davit.grpc;
    let connect = |trusted, identity| Client::tls(address, trusted, Some(identity));
    connect(&old, &old_client).await.unwrap();
    assert!(connect(&old, &new_client).await.is_err());

    site.swap(&[("tls.key", &server.key)]);
    davit.logs(r#"reloaded what="certificate""#).await;
    connect(&new, &new_client).await.unwrap();
}

#[tokio::test]
async fn unusable_files_stop_the_start_and_say_why() {
    let (mut site, ours) = certified().await;
    let expired = ours.issue_expired("davit", &["127.0.0.1"]).certificate;
    let not_x509 = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (file, text, complaint) in [
        ("tls.crt", "", "tls.crt holds no certificate"),
        ("tls.crt", not_x509, "in tls.crt is damaged"),
        ("tls.crt", &expired, "expired at 2001-01-01"),
        ("tls.key", &expired, "holds no unencrypted private key"),
        ("tls.key", &ours.key(), "does not belong"),
        ("tls.key", &ours.key()[..80], "tls.key is not valid PEM"),
        ("ca.crt", &ours.key(), "ca.crt holds no certificate"),
        ("ca.crt", not_x509, "in ca.crt is damaged"),
    ] {
        site.certify(&ours);
        site.swap(&[(file, text)]);
        assert_holds(&run(&mut site.serve(&TLS_FLAGS)).failure(), complaint);
    }
}

#[tokio::test]
async fn files_saved_on_windows_work() {
    let (mut site, ours) = certified().await;
    for name in ["tls.crt", "tls.key", "ca.crt"] {
        let saved = format!("\u{feff}{}", site.file(name).replace('\n', "\r\n"));
        site.swap(&[(name, &saved)]);
    }
    let davit = site.start(&TLS_FLAGS).await;
    let identity = ours.issue("autoscaler", &[]);
    let client = Client::tls(davit.grpc, &ours, Some(&identity)).await;
    client.unwrap();
}
