//! Flags, logs, and what the two ports offer.

use davit::testing::wire::cloud_provider_server::SERVICE_NAME;
use serde_json::Value;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::client::Client;
use crate::process::assert_holds;
use crate::site::{CONFIG, PROGRAM, Site, TLS_FLAGS};
use support::run;

/// The config does not exist, so nothing is bound whether or not the address is accepted.
#[tokio::test]
async fn plaintext_beyond_loopback_needs_a_flag() {
    let site = Site::new().await;
    let complaint = |flags: &[&str]| {
        let mut command = site.command(PROGRAM);
        run(command.args(["serve", "--config=absent.yaml"]).args(flags)).failure()
    };
    for address in ["--listen=0.0.0.0:0", "--listen=[::]:0"] {
        assert_holds(&complaint(&[address]), "--allow-plaintext");
        let allowed = complaint(&[address, "--allow-plaintext"]);
        assert_holds(&allowed, "can create and delete machines");
        assert_holds(&allowed, "cannot read absent.yaml");
        let with_tls = complaint(&[&[address], &TLS_FLAGS[..]].concat());
        assert_holds(&with_tls, "cannot read absent.yaml");
    }
    for harmless in [
        "--listen=127.0.0.2:0",
        "--listen=[::1]:0",
        "--listen=[::ffff:127.0.0.1]:0",
        "--http-listen=0.0.0.0:0",
    ] {
        assert_holds(&complaint(&[harmless]), "cannot read absent.yaml");
    }
}

#[tokio::test]
async fn the_tls_flags_come_all_or_none() {
    let site = Site::new().await;
    for (index, flag) in TLS_FLAGS.into_iter().enumerate() {
        let next = TLS_FLAGS[(index + 1) % 3];
        for flags in [&[flag][..], &[flag, next]] {
            assert_holds(&run(&mut site.serve(flags)).failure(), "required");
        }
    }
    let both = run(site.serve(&TLS_FLAGS).arg("--allow-plaintext")).failure();
    assert_holds(&both, "cannot be used with");
}

#[tokio::test]
async fn a_port_in_use_names_its_flag() {
    let site = Site::new().await;
    let first = site.start(&[]).await;
    let mut second = site.command(PROGRAM);
    second.args(["serve", "--config", CONFIG, "--listen=127.0.0.1:0"]);
    second.arg(format!("--http-listen={}", first.http));
    assert_holds(&run(&mut second).failure(), "with --http-listen");
}

#[tokio::test]
async fn json_logs_are_one_object_a_line() {
    let site = Site::new().await;
    let mut davit = site.start(&["--log-format=json"]).await;
    let mut autoscaler = davit.autoscaler().await;
    autoscaler.increase("general", 1).await.unwrap();
    assert!(davit.process.terminate().await.success());

    let parse = |line| serde_json::from_str(line).unwrap();
    let log = davit.process.log();
    let lines: Vec<Value> = log.lines().map(parse).collect();
    let line = |message| lines.iter().find(|it| it["message"] == message).unwrap();
    assert_eq!(line("listening")["grpc"], davit.grpc.to_string());
    assert_eq!(line("listening")["http"], davit.http.to_string());
    assert_eq!(line("ordering 1 machine")["group"], "general");
    assert_eq!(line("ordering 1 machine")["level"], "INFO");
}

#[tokio::test]
async fn the_level_filters_and_a_file_gets_no_colour() {
    for (level, has_details) in [("--log-level=info", false), ("--log-level=debug", true)] {
        let site = Site::new().await;
        site.hetzner.set_sold_out("cx23", "fsn1", true);
        let davit = site.start(&[level]).await;
        let mut autoscaler = davit.autoscaler().await;
        autoscaler.increase("general", 1).await.unwrap();
        davit.logs("out-of-stock").await;
        assert_eq!(!davit.lines("DEBUG").is_empty(), has_details);
        assert!(!davit.process.log().contains('\x1b'));
    }
}

#[tokio::test]
async fn grpc_health_says_serving() {
    let site = Site::new().await;
    let davit = site.start(&[]).await;
    let mut health = HealthClient::new(Client::plain(davit.grpc).await.channel);
    for service in ["", SERVICE_NAME] {
        let service = service.to_owned();
        let answer = health.check(HealthCheckRequest { service }).await.unwrap();
        assert_eq!(answer.get_ref().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn both_versions_of_reflection_list_the_service() {
    let site = Site::new().await;
    let davit = site.start(&[]).await;
    let channel = Client::plain(davit.grpc).await.channel;
    macro_rules! services {
        ($version:ident) => {{
            use tonic_reflection::pb::$version::*;
            let question = server_reflection_request::MessageRequest::ListServices(String::new());
            let request = ServerReflectionRequest {
                message_request: Some(question),
                ..Default::default()
            };
            let answers = server_reflection_client::ServerReflectionClient::new(channel.clone())
                .server_reflection_info(tokio_stream::once(request))
                .await;
            let answer = answers.unwrap().into_inner().message().await.unwrap();
            format!("{:?}", answer.unwrap().message_response)
        }};
    }
    assert_holds(&services!(v1), SERVICE_NAME);
    assert_holds(&services!(v1alpha), SERVICE_NAME);
}
