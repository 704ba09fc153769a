use crate::world::{GENERAL, World, assert_has};

const TOKEN: &str = "abcdef.0123456789abcdef";

fn with_user_data(source: &str) -> String {
    GENERAL.replace("userData: '#cloud-config'", source)
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_user_data_needs_no_cloud_and_hides_its_token() {
    let world = World::new().await;
    world.write(
        "join.sh",
        &format!("#!/bin/sh\nkubeadm join --token {TOKEN}\n"),
    );
    world.configure(&with_user_data("userDataFile: join.sh"));
    let text = world.davit("render general --config davit.yaml").success();
    assert_eq!(text, "#!/bin/sh\nkubeadm join --token <hidden>\n");
    assert_eq!(world.total_calls(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_template_is_filled_for_the_member_that_is_asked_for() {
    let world = World::new().await;
    let group =
        with_user_data("userDataTemplate: 'on <%= machineType %> <%= location %> <%= arch %>'");
    world.configure(&group.replace("cpx32", "cax11"));

    let first = world.davit("render general --config davit.yaml");
    assert_has(&first.stderr, "general-cx33-fsn1, the group's first member");
    assert_eq!(first.success().trim_end(), "on cx33 fsn1 amd64");
    let last = world.davit("render general-cax11-nbg1 --config davit.yaml");
    assert_eq!(last.stderr, "");
    assert_eq!(last.success().trim_end(), "on cax11 nbg1 arm64");

    world.hetzner.set_down(true);
    let refusal = world.davit("render general --config davit.yaml").failure();
    assert_has(
        &refusal,
        "cannot look up the member's type, location and labels in cloud main",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn join_hides_its_token() {
    let world = World::new().await;
    world.write("join-token", TOKEN);
    world.configure(&with_user_data(&format!(
        "join: {{distribution: kubeadm, endpoint: 10.0.0.2, tokenFile: join-token, caCertHash: 'sha256:{}'}}",
        "0a".repeat(32)
    )));
    let text = world.davit("render general --config davit.yaml").success();
    assert_has(&text, "10.0.0.2:6443");
    assert_has(&text, "<hidden>");
    assert!(!text.contains(TOKEN));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_name_is_answered_with_the_known_ones() {
    let world = World::new().await;
    world.configure(GENERAL);
    let refusal = world.davit("render genral --config davit.yaml").failure();
    assert_has(&refusal, "the config has: general, general-cx33-fsn1, ");
}
