//! Attaching and releasing public addresses, also across crashes and lost replies.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use super::*;
use crate::backend::Unfenced;
use crate::backend::contract::{A_WHILE, persist};
use crate::model::Class;
use crate::sim::Fault;
use crate::sim::cloudstack::{RuleKind, VmState};

const FREE: &str = "203.0.113.10";
const BROUGHT: &str = "203.0.113.99";
const ASSOCIATE: &str = "associateIpAddress";

fn rig(network: &str, may_expunge: bool) -> Rig {
    let rig = Rig::default();
    rig.cloud.add_address(BROUGHT, "zone-1", Some(network));
    rig.cloud
        .configure(|settings| settings.may_expunge = may_expunge);
    rig
}

fn group(keys: &str) -> String {
    format!("name: {GROUP}, cloudstack: {{{keys}}}")
}

async fn start(rig: &Rig, addresses: &str) -> Started {
    rig.start_with(&[&group(&format!("publicIPs: [{addresses}]"))])
        .await
}

fn address_of(rig: &Rig, machine: &Machine) -> Option<String> {
    Some(rig.cloud.vm(&machine.id)?["publicip"].as_str()?.to_owned())
}

#[tokio::test(start_paused = true)]
async fn concurrent_orders_get_one_address_each_and_give_it_back() {
    for network in ["nodes", "tier"] {
        for may_expunge in [false, true] {
            let rig = rig(network, may_expunge);
            let before = rig.inventory();
            let keys = format!("networks: [{network}], publicIPs: [{BROUGHT}, {FREE}]");
            let backend = rig.start_with(&[&group(&keys)]).await;
            let orders = [1, 2, 3].map(|n| backend.order(&name(n)));
            let mut launched = join_all(orders.iter().map(|order| backend.launch(order))).await;
            launched.sort_by_key(Result::is_err);

            assert_eq!(launched.pop().unwrap().unwrap_err().class, Class::NoAddress);
            assert_eq!(rig.cloud.count(DEPLOY), 2);

            let machines: Vec<Machine> = launched.into_iter().flatten().collect();
            let mut addresses = Vec::from_iter(
                machines
                    .iter()
                    .flat_map(|machine| address_of(&rig, machine)),
            );
            addresses.sort();

            assert_eq!(addresses, [FREE, BROUGHT]);

            let resources = backend.list_side_resources().await.unwrap();
            let listed = Vec::from_iter(
                resources
                    .iter()
                    .map(|resource| (&*resource.name, resource.in_use)),
            );
            assert_eq!(listed, [(FREE, true)]);
            assert_eq!(
                backend.release(&resources[0]).await.unwrap_err().class,
                Class::Invalid
            );

            try_join_all(
                machines
                    .iter()
                    .map(|machine| backend.delete(machine, &Unfenced)),
            )
            .await
            .unwrap();
            assert_eq!(rig.inventory(), before);

            join_all([4, 5].map(|n| launch(&backend, n))).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn any_free_address_leaves_the_users_and_other_groups_alone() {
    let rig = rig("nodes", false);
    let other = format!("name: other, cloudstack: {{publicIPs: [{FREE}]}}");
    let backend = rig.start_with(&[&group("anyPublicIP: true"), &other]).await;
    join_all([1, 2, 3, 4].map(|n| launch(&backend, n))).await;

    let error = backend.create(&backend.order(&name(5))).await.unwrap_err();
    assert_eq!(error.class, Class::NoAddress);
    assert_eq!(rig.cloud.address(FREE)["state"], "Free");
    assert_eq!(rig.cloud.address(BROUGHT)["isstaticnat"], false);
}

#[tokio::test(start_paused = true)]
async fn addresses_that_cannot_serve_are_passed_over() {
    let rig = rig("nodes", false);
    rig.cloud.add_rule(BROUGHT, RuleKind::LoadBalancer);
    let source_nat = "192.0.2.1";

    let backend = start(
        &rig,
        &format!("{source_nat}, 192.0.2.250, {BROUGHT}, {FREE}"),
    )
    .await;
    assert_eq!(own_warnings(&backend.offers[GROUP]).len(), 2);
    assert_eq!(address_of(&rig, &launch(&backend, 1).await).unwrap(), FREE);
}

#[tokio::test(start_paused = true)]
async fn an_address_with_a_rule_is_kept() {
    for kind in [
        RuleKind::Firewall,
        RuleKind::PortForwarding,
        RuleKind::LoadBalancer,
    ] {
        let rig = rig("nodes", false);
        let backend = start(&rig, FREE).await;
        let machine = launch(&backend, 1).await;
        rig.cloud.add_rule(FREE, kind);
        backend.delete(&machine, &Unfenced).await.unwrap();
        backend.list().await.unwrap();
        backend.tidy().await.unwrap();

        let resource = backend.list_side_resources().await.unwrap().remove(0);
        assert_eq!(
            backend.release(&resource).await.unwrap_err().class,
            Class::Invalid
        );
        assert!(rig.inventory().contains(&format!("{kind:?} on {FREE}")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_leftover_shows_and_is_released_even_without_its_group() {
    let rig = rig("nodes", false);
    let before = rig.inventory();
    let machine = launch(&start(&rig, FREE).await, 1).await;
    rig.cloud.remove_vm(&machine.id);
    let backend = rig.connect_with(&["name: other"]);

    let resource = backend.list_side_resources().await.unwrap().remove(0);
    assert_eq!((&*resource.group, resource.in_use), (GROUP, false));

    for _ in 0..2 {
        backend.release(&resource).await.unwrap();
    }
    assert_eq!(rig.inventory(), before);
}

#[tokio::test(start_paused = true)]
async fn a_quota_on_addresses_fails_the_new_vm() {
    let rig = rig("nodes", false);
    let before = rig.inventory();
    rig.cloud
        .configure(|settings| settings.quota.public_addresses = Some(1));
    let backend = rig.start_with(&[&group("anyPublicIP: true")]).await;

    let error = backend.launch(&backend.order(&name(1))).await.unwrap_err();
    assert_eq!(error.class, Class::Quota, "{error}");
    assert!(
        backend.offers[GROUP]
            .draws
            .contains_key(&error.limit.unwrap())
    );
    assert_eq!(rig.inventory(), before);
}

/// The old backend dies at each of many moments of attaching and of deleting.
#[tokio::test(start_paused = true)]
async fn a_crash_leaks_no_address_and_costs_the_user_none() {
    let mut saw_untagged = false;
    let mut saw_the_end = false;
    for (address, may_expunge, repairs_first) in [
        (FREE, false, false),
        (FREE, true, true),
        (BROUGHT, false, true),
    ] {
        for life in (0..24).map(|n| Duration::from_millis(4000 + n * 260)) {
            let rig = rig("nodes", may_expunge);
            rig.cloud.configure(|settings| {
                settings.boot_time = Duration::from_secs(3);
                settings.stop_time = Duration::ZERO;
            });
            let before = rig.inventory();
            let old = start(&rig, address).await;
            let whole_life = async { old.delete(&launch(&old, 1).await, &Unfenced).await };
            saw_the_end |= timeout(life, whole_life).await.is_ok();
            sleep(A_WHILE).await;
            let left = rig.cloud.address(FREE);
            saw_untagged |= left["state"] == "Allocated" && tags(&left).is_empty();

            let new = rig.connect_with(&[&group(&format!("publicIPs: [{address}]"))]);
            for machine in new.listed().await.values() {
                if repairs_first {
                    new.tidy().await.unwrap();
                    assert_eq!(address_of(&rig, machine).unwrap(), address, "{life:?}");
                }
                // It waits while the old backend's request for an address could still land.
                persist(|| new.delete(machine, &Unfenced)).await.unwrap();
            }
            new.list().await.unwrap();
            new.tidy().await.unwrap();

            assert_eq!(rig.inventory(), before, "{address} after {life:?}");
        }
    }
    assert!(saw_untagged && saw_the_end, "the moments miss a step");
}

#[tokio::test(start_paused = true)]
async fn an_untagged_address_is_released_after_its_vm_is_removed_by_hand() {
    let rig = rig("nodes", false);
    let before = rig.inventory();
    let backend = start(&rig, FREE).await;
    rig.cloud.inject(ASSOCIATE, Fault::LostReply);
    let machine = backend.create(&backend.order(&name(1))).await.unwrap();
    backend.finish_in_time(&machine).await.unwrap_err();
    rig.cloud.remove_vm(&machine.id);
    sleep(A_WHILE).await;

    assert_eq!(rig.cloud.address(FREE)["state"], "Allocated");

    backend.finish(&machine).await.unwrap_err();
    backend.list().await.unwrap();
    backend.tidy().await.unwrap();

    assert_eq!(rig.inventory(), before);
}

/// After a reload, the old backend's housekeeping can run on beside the new backend's delete.
#[tokio::test(start_paused = true)]
async fn no_address_is_taken_for_a_vm_that_another_backend_destroys() {
    let rig = rig("nodes", true);
    rig.cloud
        .configure(|settings| settings.stop_time = Duration::from_secs(60));
    let before = rig.inventory();
    let machine = launch(&rig.start_with(&[&group("")]).await, 1).await;
    let old = start(&rig, FREE).await;
    let new = start(&rig, FREE).await;
    old.list().await.unwrap();

    let late = Fault::LateReply(Duration::from_secs(20));
    rig.cloud.inject("listPublicIpAddresses", late);
    rig.cloud.inject(ASSOCIATE, Fault::LostReply);
    let delete = async {
        sleep(Duration::from_secs(5)).await;
        new.delete(&machine, &Unfenced).await
    };
    let (tidied, deleted) = tokio::join!(old.tidy(), delete);
    tidied.unwrap_err();
    deleted.unwrap();

    new.list().await.unwrap();
    new.tidy().await.unwrap();
    assert_eq!(rig.cloud.count(ASSOCIATE), 0);
    assert_eq!(rig.inventory(), before);
}

#[tokio::test(start_paused = true)]
async fn a_renamed_group_takes_its_address_back_from_a_destroyed_vm() {
    let rig = rig("nodes", false);
    let machine = launch(&start(&rig, BROUGHT).await, 1).await;
    rig.cloud.set_vm_state(&machine.id, VmState::Destroyed);
    sleep(A_WHILE).await;

    assert_eq!(rig.cloud.address(BROUGHT)["isstaticnat"], true);

    let renamed = format!("name: new, formerNames: {GROUP}, cloudstack: {{publicIPs: {BROUGHT}}}");
    let backend = rig.connect_with(&[&renamed]);
    backend.list().await.unwrap();
    backend.tidy().await.unwrap();

    assert_eq!(rig.cloud.address(BROUGHT)["isstaticnat"], false);
}

#[tokio::test(start_paused = true)]
async fn a_late_request_cannot_take_an_address_back_after_its_release() {
    let rig = rig("nodes", true);
    let before = rig.inventory();
    let old = start(&rig, FREE).await;
    rig.cloud
        .inject(ASSOCIATE, Fault::LateRequest(Duration::from_secs(100)));
    let machine = old.create(&old.order(&name(1))).await.unwrap();
    old.finish_in_time(&machine).await.unwrap_err();

    let new = start(&rig, FREE).await;
    persist(|| new.finish(&machine)).await.unwrap();
    persist(|| new.delete(&machine, &Unfenced)).await.unwrap();
    sleep(A_WHILE).await;

    assert_eq!(rig.inventory(), before);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_the_user_takes_meanwhile_stays_the_users() {
    // During the boot, just ahead of davit's own request, and while davit is down.
    for (fault, after) in [
        (None, 5),
        (Some(Fault::LateRequest(Duration::from_secs(20))), 30),
        (Some(Fault::Unreachable), 200),
    ] {
        let rig = rig("nodes", true);
        let backend = start(&rig, FREE).await;
        if let Some(fault) = fault {
            rig.cloud.inject(ASSOCIATE, fault);
        }
        let machine = backend.create(&backend.order(&name(1))).await.unwrap();
        let user = async {
            sleep(Duration::from_secs(after)).await;
            rig.cloud.allocate_address(FREE, "nodes");
        };
        drop(tokio::join!(backend.finish(&machine), user));

        let backend = start(&rig, FREE).await;
        persist(|| backend.finish(&machine)).await.unwrap();
        assert_eq!(address_of(&rig, &machine).unwrap(), FREE);

        backend.delete(&machine, &Unfenced).await.unwrap();
        assert_eq!(rig.cloud.address(FREE)["state"], "Allocated", "{after}");
        assert_eq!(backend.list_side_resources().await, Ok(Vec::new()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_machine_is_never_failed_for_want_of_an_address() {
    let rig = rig("nodes", false);
    rig.add(&name(1));
    let backend = start(&rig, "192.0.2.250").await;

    let machine = backend.list().await.unwrap().machines.remove(0);
    assert_eq!(backend.finish(&machine).await, Ok(machine));
    assert_eq!(backend.tidy().await.unwrap_err().class, Class::NoAddress);
}

#[tokio::test(start_paused = true)]
async fn a_refused_survey_is_the_problem_of_the_groups_with_addresses() {
    let rig = rig("nodes", false);
    rig.cloud
        .inject("listPublicIpAddresses", refusal(431, "no"));
    let groups = [&group("anyPublicIP: true"), "name: other"];
    let backend = rig.start_with(&groups).await;

    let class = |id: &str| {
        backend.offers[id]
            .problem
            .as_ref()
            .map(|problem| problem.class)
    };
    assert_eq!((class(GROUP), class("other")), (Some(Class::Invalid), None));
}

#[tokio::test(start_paused = true)]
async fn a_failed_order_leaves_its_address_to_the_next_at_once() {
    let rig = rig("nodes", false);
    let backend = start(&rig, BROUGHT).await;
    rig.cloud.set_sold_out("Small Instance", "zone-1", true);
    let failed = backend.create(&backend.order(&name(1))).await.unwrap();

    let error = backend.finish_in_time(&failed).await.unwrap_err();
    assert_eq!(error.class, Class::OutOfStock);

    rig.cloud.set_sold_out("Small Instance", "zone-1", false);
    let next = launch(&backend, 2).await;
    backend.delete(&failed, &Unfenced).await.unwrap();

    assert_eq!(address_of(&rig, &next).unwrap(), BROUGHT);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_static_nat_is_final_unless_something_changed() {
    let Fault::Refuse(code, body) = refusal(431, "no") else {
        unreachable!();
    };
    for (fault, class) in [
        (Fault::Refuse(code, body.clone()), Class::Invalid),
        // The VM has the address after all.
        (Fault::Garble(code, body), Class::Unknown),
    ] {
        let rig = rig("nodes", false);
        let backend = start(&rig, FREE).await;
        rig.cloud.inject("enableStaticNat", fault);
        let machine = backend.create(&backend.order(&name(1))).await.unwrap();

        let error = backend.finish_in_time(&machine).await.unwrap_err();
        assert_eq!(error.class, class, "{error}");
    }
}
