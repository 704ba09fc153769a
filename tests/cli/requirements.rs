//! What `check` and `render` make of requirements and spend caps.

use serde_json::{Value, json};

use crate::world::{BATCH, GENERAL, World, assert_has};

const CHECK: &str = "check --config davit.yaml";

fn on_hetzner(requirements: &str) -> String {
    let requirements = format!("requirements: {{{requirements}}}");
    GENERAL.replace("machineType: [cx33, cpx32]", &requirements)
}

fn on_cloudstack(requirements: &str) -> String {
    let requirements = format!("requirements: {{{requirements}}}");
    BATCH.replace("machineType: Medium Instance", &requirements)
}

/// The findings, and the types of the first group's members in its first location.
fn check(world: &World, groups: &str) -> (Value, Value) {
    world.configure(groups);
    let text = world.davit(&format!("{CHECK} -o json")).success();
    let findings: Value = serde_json::from_str(&text).unwrap();
    let members = findings["groups"][0]["members"].as_array().unwrap();
    let there = members
        .iter()
        .filter(|it| it["location"] == members[0]["location"]);
    let types = there.map(|it| it["machineType"].clone()).collect();
    (findings, types)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_requirement_rules_out_its_types() {
    let world = World::new().await;
    let all = "minCpu: 2, maxCpu: 12, minMemory: 8Gi, maxMemory: 16Gi, \
               include: ['CPX?2', 'c?x*'], exclude: ccx13";
    let (findings, types) = check(&world, &on_hetzner(all));
    assert_eq!(types, json!(["cpx32", "cpx42", "ccx23"]));
    let ruled_out = json!({
        "arch": ["cax11", "cax21", "cax31", "cax41"],
        "exclude": ["ccx13"],
        "include": ["cx23", "cx33", "cx43", "cx53"],
        "maxCpu": ["ccx43", "ccx53", "ccx63", "cpx62"],
        "maxMemory": ["ccx33", "cpx52"],
        "minCpu": ["cpx02", "cpx12"],
        "minMemory": ["cpx22"],
    });
    assert_eq!(findings["groups"][0]["ruledOut"], ruled_out);
    let tables = world.davit(&format!("{CHECK} --verbose")).success();
    assert_has(&tables, "minCpu       cpx02, cpx12");

    let (_, types) = check(&world, &on_hetzner("arch: arm64, maxCpu: 4"));
    assert_eq!(types, json!(["cax11", "cax21"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn cloudstack_offers_its_fixed_offerings_and_a_gpu_only_by_name() {
    let world = World::new().await;
    let (findings, types) = check(&world, &on_cloudstack("minCpu: 4"));
    let sizes = ["Fixed Disk Instance", "Medium Instance", "Large Instance"];
    assert_eq!(types, json!(sizes));
    let custom = json!(["Constrained Instance", "Custom Instance"]);
    assert_eq!(findings["groups"][0]["ruledOut"]["fixed size"], custom);
    let (_, types) = check(&world, &on_cloudstack("include: gpu*"));
    assert_eq!(types, json!(["GPU Instance"]));

    world.configure(&on_cloudstack("arch: arm64"));
    assert_has(&world.davit(CHECK).failure(), "no ready arm64 template");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_that_matches_nothing_is_told_what_ruled_out_what() {
    let world = World::new().await;
    world.configure(
        &(on_hetzner("include: cx*, minCpu: 8, maxMemory: 8Gi") + &on_cloudstack("minCpu: 64")),
    );
    let refusal = world.davit(CHECK).failure();
    assert_has(
        &refusal,
        "`maxMemory` rules out cx43, cx53; `minCpu` rules out cx23, cx33",
    );
    assert_has(
        &refusal,
        "group batch: no machine type meets the requirements",
    );

    world.configure(&on_hetzner("").replace("nbg1", "nbg"));
    assert_has(
        &world.davit(CHECK).failure(),
        "there is no location \"nbg\"",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_type_that_the_image_does_not_suit_is_left_out_with_a_warning() {
    let world = World::new().await;
    let group = on_hetzner("arch: [amd64, arm64], include: [cx23, cax11]");
    let group = group.replace("ubuntu-24.04", "{amd64: ubuntu-24.04}");
    let (findings, types) = check(&world, &group);
    assert_eq!(types, json!(["cx23"]));
    assert_has(&findings["warnings"].to_string(), "left out cax11");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cap_that_cannot_work_is_named() {
    let world = World::new().await;
    let cap = "\n    maxHourlyCost: 0.02\n    minSize: 2";
    let (findings, _) = check(
        &world,
        &(on_hetzner("minCpu: 2") + cap + &on_cloudstack("") + cap),
    );
    let warnings = findings["warnings"].to_string();
    assert_has(
        &warnings,
        "the spend cap of 0.02 an hour is too low for 2 machines",
    );
    assert_has(&warnings, "a member with no price cannot grow");
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_in_the_keys_are_named() {
    let world = World::new().await;
    for (group, expected) in [
        (on_hetzner("minMemory: 4"), "give it a unit"),
        (on_hetzner("minCpu: 4, maxCpu: 2"), "below `minCpu`"),
        (on_hetzner("arch: x86"), "write amd64 or arm64"),
        (
            on_hetzner("") + "\n    machineType: cx23",
            "keep one of the two",
        ),
        (
            on_hetzner("").replace("nbg1", "FSN1"),
            "list each location once",
        ),
        (
            on_hetzner("") + "\n    paidHourMargin: 1h",
            "shorter than an hour",
        ),
    ] {
        world.configure(&group);
        assert_has(
            &world.davit(&format!("{CHECK} --offline")).failure(),
            expected,
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_groups_own_types_replace_the_default_ones() {
    let world = World::new().await;
    let (_, types) = check(
        &world,
        &(on_hetzner("include: cx23") + "\ndefaults: {machineType: cx53}"),
    );
    assert_eq!(types, json!(["cx23"]));
    let (_, types) = check(
        &world,
        &format!("{GENERAL}\ndefaults: {{requirements: {{minCpu: 8}}}}"),
    );
    assert_eq!(types, json!(["cx33", "cpx32"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn user_data_is_rendered_for_any_member() {
    let world = World::new().await;
    let template = "userDataTemplate: 'on <%= machineType %>'";
    world.configure(&on_hetzner("include: cx*").replace("userData: '#cloud-config'", template));
    let render = |wanted| world.davit(&format!("render {wanted} --config davit.yaml"));
    assert_has(&render("general").success(), "on cx23");
    assert_has(&render("general-cx43-nbg1").success(), "on cx43");
    assert_has(
        &render("general-cpx22-nbg1").failure(),
        "it has: general-cx23-fsn1",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn check_reports_requirements_that_pass_the_limit_on_all_members() {
    let world = World::new().await;
    let group = on_hetzner("minCpu: 1").replace("[fsn1, nbg1]", "[fsn1, nbg1, hel1]");
    let groups = (0..150).map(|number| group.replace("general", &format!("g{number}")));
    world.configure(&groups.collect::<String>());

    let text = world.davit(CHECK).failure();
    assert_has(
        &text,
        "group g0: all groups together have more than 5000 members",
    );
    assert_has(&text, "orders from only 33 of its");
}
