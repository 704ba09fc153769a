//! Public addresses, static NAT and rules.

use super::*;

const FREE: &str = "203.0.113.12";

#[tokio::test(start_paused = true)]
async fn static_nat_outlives_a_destroy_and_the_address_outlives_the_vm() {
    let cloud = cloud();
    let before = cloud.inventory();
    let find = |only| {
        cloud.call(
            "listPublicIpAddresses",
            &[("ipaddress", FREE), ("allocatedonly", only)],
        )
    };
    assert_eq!(find("true"), json!({}));
    assert_eq!(find("false")["publicipaddress"][0]["state"], "Free");

    let request = [
        ("networkid", &*cloud.network_id("nodes", "zone-1")),
        ("ipaddress", FREE),
    ];
    let result = cloud.run("associateIpAddress", &request).await;
    let id = text(&result["ipaddress"], "id");
    assert_error(&cloud.call("associateIpAddress", &request), 533, "address");

    let tag = [
        ("resourceids", id),
        ("resourcetype", "PublicIpAddress"),
        ("tags[0].key", "k"),
        ("tags[0].value", "v"),
    ];
    cloud.run("createTags", &tag).await;
    assert_eq!(cloud.call("listPublicIpAddresses", &tag[2..])["count"], 1);

    let old = cloud.add_vm(NewVm::new("old"));
    let new = cloud.add_vm(NewVm::new("new"));
    let enable = |vm| {
        cloud.call(
            "enableStaticNat",
            &[("ipaddressid", id), ("virtualmachineid", vm)],
        )
    };
    assert_eq!(enable(&old), json!({"success": "true"}));
    assert_error(&enable(&old), 431, "already associated");

    cloud.run("destroyVirtualMachine", &[("id", &old)]).await;
    assert_error(&enable(&new), 537, "another vm");

    cloud.remove_vm(&old);
    assert_eq!(cloud.address(FREE)["state"], "Allocated");
    enable(&new);
    assert_eq!(cloud.address(FREE)["virtualmachinename"], "new");

    cloud.run("disassociateIpAddress", &[("id", id)]).await;
    cloud.remove_vm(&new);
    assert_eq!(cloud.inventory(), before);
}

#[tokio::test(start_paused = true)]
async fn an_address_joins_a_vpc_first_and_a_tier_through_static_nat() {
    let cloud = cloud();
    let tier = cloud.network_id("tier", "zone-1");

    let direct = cloud
        .run(
            "associateIpAddress",
            &[("networkid", &tier), ("ipaddress", FREE)],
        )
        .await;
    assert_error(&direct, 431, "Specify vpcId");

    let result = cloud
        .run(
            "associateIpAddress",
            &[("vpcid", &cloud.vpc_id("vpc")), ("ipaddress", FREE)],
        )
        .await;
    let vm = cloud.add_vm(NewVm {
        network: "tier".into(),
        ..NewVm::new("a")
    });
    let nat = [
        ("ipaddressid", text(&result["ipaddress"], "id")),
        ("virtualmachineid", &vm),
        ("networkid", &tier),
    ];
    assert_error(
        &cloud.call("enableStaticNat", &nat[..2]),
        431,
        "no networkId",
    );

    cloud.call("enableStaticNat", &nat);
    assert_eq!(cloud.address(FREE)["associatednetworkid"], tier);

    cloud.run("disableStaticNat", &nat[..1]).await;
    assert_eq!(cloud.address(FREE), result["ipaddress"]);
}

#[tokio::test(start_paused = true)]
async fn source_nat_and_rules_stand_in_the_way_of_static_nat() {
    let cloud = cloud();
    let vm = cloud.add_vm(NewVm::new("a"));
    let enable = |id| {
        cloud.call(
            "enableStaticNat",
            &[("ipaddressid", id), ("virtualmachineid", &vm)],
        )
    };

    let source_nat = cloud.address("192.0.2.1");
    let source_nat = text(&source_nat, "id");
    assert_error(&enable(source_nat), 431, "sourceNat");
    assert_error(
        &cloud
            .run("disassociateIpAddress", &[("id", source_nat)])
            .await,
        530,
        "source nat",
    );

    let id = cloud.add_address("203.0.113.99", "zone-1", Some("nodes"));
    cloud.add_rule(&id, RuleKind::LoadBalancer);
    assert_error(&enable(&id), 537, "rules");
    let rules = || cloud.call("listLoadBalancerRules", &[("publicipid", &id)]);
    assert_eq!(rules()["loadbalancerrule"][0]["publicip"], "203.0.113.99");
    assert_eq!(
        cloud.call("listPortForwardingRules", &[("ipaddressid", &id)]),
        json!({})
    );

    cloud.run("disassociateIpAddress", &[("id", &id)]).await;
    assert_eq!(rules(), json!({}));
    let refusal = cloud.call("listPortForwardingRules", &[("ipaddressid", &id)]);
    assert_error(&refusal, 431, "not ready for port forwarding rules");
}
