use std::time::Duration;

use davit::testing::hetzner::{Hetzner, NewServer};
use davit::testing::{Clock, Fault, Simulator};
use serde_json::{Value, json};

use crate::world::{BATCH, GENERAL, HOSTILE, World, assert_harmless, assert_has};

const CHECK: &str = "check --config davit.yaml";
const CHECK_JSON: &str = "check --config davit.yaml --output json";
const NODE: &str = "
    labels: {pool: general}
    taints: [{key: pool, value: general, effect: NoSchedule}]
    resources: {hugepages-2Mi: 256Mi}
    kubelet:
      kubeReserved: {cpu: 100m, memory: 300Mi}
      systemReserved: {memory: 50Mi, ephemeral-storage: 1Gi}";

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn shows_every_member_of_both_clouds_and_changes_nothing() {
    let world = World::new().await;
    world.configure(&[GENERAL, NODE, BATCH].concat());
    world.hetzner.set_available("cpx32", "nbg1", false);
    world.add_own_server("general-1", "general", ["cx33", "nbg1"]);
    world.add_own_server("general-2", "general", ["cx23", "hel1"]);
    world.add_own_server("old-1", "old", ["cx23", "fsn1"]);

    let text = world.davit(&format!("{CHECK} --verbose")).success();
    insta::assert_snapshot!(world.steady(&text));
    insta::assert_snapshot!("verdict", world.davit(CHECK).success());

    let calls = world
        .hetzner
        .calls()
        .into_keys()
        .chain(world.cloudstack.calls().into_keys());
    let reads = |call: &String| call.starts_with("GET ") || call.starts_with("list");
    assert_eq!(Vec::from_iter(calls.filter(|call| !reads(call))), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn json_has_every_deduction_exactly() {
    let world = World::new().await;
    let group = GENERAL
        .replace("[cx33, cpx32]", "cpx22")
        .replace("[fsn1, nbg1]", "FSN1");
    world.configure(&(group + NODE));
    let text = world.davit(CHECK_JSON).success();
    assert_eq!(
        parse(&text)["groups"][0]["members"][0]["resources"]["memory"],
        json!({
            "nominal": "4Gi",
            "capacity": "3788Mi",
            "allocatable": "3082Mi",
            "deductions": [
                {"reason": "overhead", "amount": "308Mi"},
                {"reason": "kubeReserved", "amount": "300Mi"},
                {"reason": "systemReserved", "amount": "50Mi"},
                {"reason": "evictionHard", "amount": "100Mi"},
                {"reason": "hugePages", "amount": "256Mi"},
            ],
        })
    );
    insta::assert_snapshot!(world.steady(&text));
}

#[tokio::test(flavor = "multi_thread")]
async fn offline_calls_no_cloud() {
    let world = World::new().await;
    world.configure(&[&GENERAL.replace("cx33", "nonsense"), BATCH].concat());
    let text = world.davit(&format!("{CHECK} --offline")).success();
    assert_has(&text, "nonsense, cpx32");
    assert_has(&text, "No cloud was called");
    assert_eq!(world.total_calls(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn config_faults_come_all_at_once_in_either_form() {
    let world = World::new().await;
    world.configure(&format!("{GENERAL}\n    minSize: 11\n    lables: {{}}"));
    let output = world.davit(CHECK_JSON);
    assert_eq!(output.status.code(), Some(1));
    let findings = parse(&output.stdout);
    assert_eq!(findings["ok"], false);
    assert_eq!(findings["errors"].as_array().unwrap().len(), 2);
    assert_has(&output.stderr, "line 15: nodeGroups[0].lables");
    assert_eq!(world.davit(CHECK).failure(), output.stderr);
    assert_eq!(world.total_calls(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_that_the_cloud_lacks_fails_only_its_members() {
    let world = World::new().await;
    world.configure(&[&GENERAL.replace("cpx32", "cpx99"), BATCH].concat());
    let output = world.davit(CHECK_JSON);
    assert_eq!(output.status.code(), Some(1));
    assert_has(&output.stderr, "general-cpx99-fsn1, general-cpx99-nbg1: ");
    let findings = parse(&output.stdout);
    let groups = findings["groups"].as_array().unwrap().iter();
    let members = groups.flat_map(|group| group["members"].as_array().unwrap());
    let resolved: Vec<_> = members.map(|member| &member["resolved"]).collect();
    assert_eq!(resolved, [true, true, false, false, true]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_cloud_is_named_and_the_other_is_still_checked() {
    let world = World::new().await;
    world.configure(&[GENERAL, BATCH].concat());
    let silence = Fault::LateReply(Duration::from_secs(3600));
    world.hetzner.choose_faults(move |_| Some(silence.clone()));
    let output = world.davit(&format!("{CHECK_JSON} --timeout 3"));
    assert_eq!(output.status.code(), Some(1));
    assert_has(
        &output.stderr,
        &format!("cloud main at {}", world.hetzner_endpoint()),
    );
    assert_has(&output.stderr, "no answer in 3 s");
    assert_eq!(
        parse(&output.stdout)["groups"][1]["members"][0]["resolved"],
        true
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_credentials_fail_without_being_shown() {
    let world = World::new().await;
    world.configure(&[GENERAL, BATCH].concat());
    world.hetzner.set_token("another");
    world.cloudstack.rotate_keys("another", "pair");
    let errors = world.davit(CHECK).failure();
    assert_has(&errors, "the check found 2 problems");
    assert_harmless(&errors);
}

#[tokio::test(flavor = "multi_thread")]
async fn warns_of_retirements_and_of_reserves_that_leave_nothing() {
    let world = World::new().await;
    world.configure(&format!(
        "{GENERAL}\n    kubelet: {{kubeReserved: {{memory: 9Gi}}}}"
    ));
    world
        .hetzner
        .retire_type("cx33", Some("fsn1"), Duration::from_secs(30 * 86_400));
    let text = world.davit(CHECK).success();
    assert_has(
        &text,
        "warning: group general: no memory is left to allocate",
    );
    assert_has(
        &text,
        "warning: general-cx33-fsn1: type cx33 cannot be ordered after",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn warns_of_two_currencies_until_a_factor_joins_them() {
    let world = World::new().await;
    let abroad = Simulator::new(Hetzner::new(Clock::System));
    let served = abroad.serve().await.unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client.get(format!("{}/pricing", served.endpoint));
    let prices = request.bearer_auth(Hetzner::TOKEN).send().await.unwrap();
    let prices = prices.text().await.unwrap().replace("EUR", "USD");
    abroad.choose_faults(move |call| {
        (call == "GET /pricing").then(|| Fault::Refuse(200, prices.clone()))
    });

    let warnings = |factor: &str| {
        world.configure(
            &(GENERAL.to_owned() + &GENERAL.replace("main", "us").replace("general", "west")),
        );
        let text = std::fs::read_to_string(world.dir().join("davit.yaml")).unwrap();
        let endpoint = &served.endpoint;
        let cloud = format!(
            "clouds:\n  us: {{{factor}hetzner: {{tokenFile: token, endpoint: '{endpoint}'}}}}"
        );
        world.write("davit.yaml", &text.replace("clouds:", &cloud));
        parse(&world.davit(CHECK_JSON).success())["warnings"].take()
    };
    assert_has(&warnings("").to_string(), "prices are in EUR and USD");
    assert_eq!(warnings("priceFactor: 0.9, "), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_what_adoption_would_take() {
    let world = World::new().await;
    for (name, group) in [
        ("general-a", "general"),
        ("general-b", "general"),
        ("other-a", "other"),
    ] {
        world.hetzner.add_server(NewServer {
            server_type: "cx33",
            labels: &[("hcloud/node-group", group)],
            ..NewServer::named(name)
        });
    }
    world.configure(GENERAL);
    let text = world.davit(CHECK).success();
    assert!(!text.contains("WOULD ADOPT"));
    assert_has(&text, "general-a");

    world.configure(&format!("{GENERAL}\n    hetzner: {{adopt: true}}"));
    let text = world.davit(CHECK).success();
    let (_, adopted) = text.split_once("WOULD ADOPT").unwrap();
    assert_has(adopted, "general-a");
    assert_has(adopted, "general-b");
    let (adopted, rest) = adopted.split_once("\n\n").unwrap();
    assert!(!adopted.contains("other-a"));
    // No group adopts it, as after a rename.
    assert_has(rest, "other-a");
}

#[tokio::test(flavor = "multi_thread")]
async fn takes_the_version_for_an_image_from_a_flag() {
    let world = World::new().await;
    world.configure(&BATCH.replace("v1.34.1", "v{version}"));
    assert_has(
        &world.davit(CHECK).failure(),
        "needs the Kubernetes version",
    );
    let text = world
        .davit(&format!("{CHECK} --kubernetes-version v1.34.10 --verbose"))
        .success();
    assert_has(&text, "ubuntu-capi-image v1.34.10");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_version_comes_only_from_the_cluster_that_the_flags_choose() {
    let world = World::new().await;
    let groups = BATCH.replace("v1.34.1", "v{version}");
    world.configure(&format!("{groups}\nkubernetes: {{learnVersion: true}}\n"));
    world.write(
        "chosen",
        "current-context: a
contexts: [{name: a, context: {cluster: a}}]
clusters: [{name: a, cluster: {server: 'http://127.0.0.1:9'}}]",
    );

    for (flag, asks_a_cluster) in [("--kubeconfig=chosen", true), ("--no-cluster", false)] {
        let mut command = world.command(&format!("{CHECK} {flag}"));
        let errors = support::run(command.env("KUBECONFIG", "another")).failure();

        assert!(!errors.contains("KUBECONFIG=another"), "{errors}");
        assert_eq!(
            errors.contains("or pass --kubernetes-version"),
            asks_a_cluster,
            "{errors}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_plugin_runs_no_more_often_than_for_one_connection() {
    let world = World::new().await;
    world.configure(GENERAL);
    world.write(
        "login.sh",
        r#"echo >> logins
echo '{"status": {"token": "secret"}}'"#,
    );
    world.write(
        "with-plugin",
        "current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: 'http://127.0.0.1:9'}}]
users:
  - name: a
    user:
      exec: {apiVersion: client.authentication.k8s.io/v1, command: /bin/sh, args: [login.sh]}",
    );

    let count_logins = |command: &str| {
        world.write("logins", "");
        // The cluster cannot be reached, so only the plugin's runs matter.
        let _ = world.davit(&format!("{command} --kubeconfig with-plugin"));

        let logins = std::fs::read_to_string(world.dir().join("logins")).unwrap();
        logins.lines().count()
    };

    // The Kubernetes client decides how often one connection runs the plugin.
    let for_one_connection = count_logins("status");
    assert!(for_one_connection > 0);
    assert_eq!(count_logins(CHECK), for_one_connection);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clouds_text_cannot_steer_the_terminal() {
    let world = World::new().await;
    world.configure(GENERAL);
    world.add_own_server(HOSTILE, "old", ["cx23", "fsn1"]);
    for command in [CHECK, CHECK_JSON] {
        let text = world.davit(command).success();
        assert_has(&text, "<img src=x>");
        assert_harmless(&text);

        world.refuse("GET /servers", HOSTILE);
        let errors = world.davit(command).failure();
        assert_has(&errors, "<img src=x>");
        assert_harmless(&errors);
    }
}
