//! A client that shares no code with davit.

use std::process::Command;

use davit::testing::wire::cloud_provider_server::SERVICE_NAME;

use crate::process::{Davit, assert_holds};
use crate::site::{Site, TLS_FLAGS};
use support::{Authority, Output, run};

/// Off this thread, which serves the simulated clouds meanwhile.
async fn grpcurl(site: &Site, davit: &Davit, flags: &[&str], verb: &str) -> Output {
    let mut command: Command = site.command("grpcurl");
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command.args(flags).arg(davit.grpc.to_string()).arg(verb);
    let output = tokio::task::spawn_blocking(move || run(&mut command));
    output.await.unwrap()
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn reflection_is_enough_to_order_a_server() {
    let site = Site::new().await;
    let davit = site.start(&[]).await;
    let services = grpcurl(&site, &davit, &["-plaintext"], "list").await;
    assert_holds(&services.success(), SERVICE_NAME);

    let call = async |method: &str, message| {
        let method = format!("{SERVICE_NAME}/{method}");
        let output = grpcurl(&site, &davit, &["-plaintext", "-d", message], &method).await;
        output.success()
    };
    call("Refresh", "{}").await;
    assert_holds(&call("NodeGroups", "{}").await, r#""id": "general""#);
    let template = call("NodeGroupTemplateNodeInfo", r#"{"id": "general"}"#).await;
    assert_holds(&template, "cx23");
    call("NodeGroupIncreaseSize", r#"{"id": "general", "delta": 1}"#).await;
    site.servers(1).await;
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn mutual_tls_admits_only_a_valid_client() {
    let (mut site, ours) = (Site::new().await, Authority::new("ours"));
    site.certify(&ours);
    let health = "grpc.health.v1.Health/Check";
    let flags = [
        "-connect-timeout=3",
        "-cacert=ca.crt",
        "-cert=client.crt",
        "-key=client.key",
    ];
    // Go offers no certificate whose issuer the server does not name, so this one has the name.
    let foreign = Authority::new("ours").issue("client", &[]);
    let good = ours.issue("client", &[]);
    let expired = ours.issue_expired("client", &[]);
    for (identity, flags, refusal) in [
        (&good, &flags[..], None),
        (&good, &flags[..2], Some("has no certificate")),
        (&foreign, &flags[..], Some("not signed by an authority")),
        (&expired, &flags[..], Some("has expired")),
    ] {
        site.swap(&[
            ("client.crt", &identity.certificate),
            ("client.key", &identity.key),
        ]);
        let davit = site.start(&TLS_FLAGS).await;
        let output = grpcurl(&site, &davit, flags, health).await;
        match refusal {
            None => assert_holds(&output.success(), "SERVING"),
            Some(reason) => {
                output.failure();
                assert_holds(&davit.logs("refused a TLS handshake").await, reason);
            }
        }
    }
}
