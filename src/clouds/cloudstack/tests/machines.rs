//! What is particular to CloudStack in a VM's life, and what it all costs in calls.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::*;
use crate::backend::contract::{A_WHILE, persist};
use crate::backend::{Find, Unfenced};
use crate::model::Class;
use crate::sim::cloudstack::{Network, NoCapacity, Throttle, VmState};
use crate::sim::{Api, Fault};

/// Launches machines as the engine does: the first alone, then 16 creates at a time, each followed
/// by its `finish` at once.
async fn launch_batch(backend: &Started, count: u64) -> Vec<Machine> {
    let creates = tokio::sync::Semaphore::new(16);
    let one = async |n| {
        if n > 0 {
            sleep(Duration::from_millis(1600)).await;
        }
        let permit = creates.acquire().await.unwrap();
        let machine = backend.create(&backend.order(&name(n))).await.unwrap();
        drop(permit);
        backend.finish_in_time(&machine).await.unwrap()
    };
    join_all((0..count).map(one)).await
}

#[tokio::test(start_paused = true)]
async fn fifty_at_once_cost_little_more_than_their_deploys() {
    for release in [Release::V4_17, Release::V4_22] {
        let rig = Rig::default();
        rig.cloud.configure(|settings| settings.release = release);
        let group = "name: pool, cloudstack: {tags: {team: 'a b&c'}}";
        let backend = rig.start_with(&[group]).await;
        let start = Instant::now();

        let machines = launch_batch(&backend, 50).await;
        assert!(start.elapsed() < Duration::from_secs(2 + 15 + 10));
        assert!(rig.cloud.total_calls() <= 65, "{:?}", rig.cloud.calls());

        for machine in &machines {
            let tags = tags(&rig.cloud.vm(&machine.id).unwrap());
            assert_eq!(Vec::from_iter(tags.values()), [CLUSTER, GROUP, "a b&c"]);
        }

        rig.cloud.reset_calls();
        let deletes = machines
            .iter()
            .map(|machine| backend.delete(machine, &Unfenced));
        try_join_all(deletes).await.unwrap();

        assert_eq!(rig.machines(), []);
        assert!(rig.cloud.total_calls() <= 55, "{:?}", rig.cloud.calls());
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_boot_costs_few_more_calls_and_is_seen_at_most_30_percent_late() {
    for seconds in (20..=180).step_by(20) {
        let rig = Rig::default();
        let boot_time = Duration::from_secs(seconds);
        rig.cloud
            .configure(|settings| settings.boot_time = boot_time);
        let backend = rig.start().await;
        let start = Instant::now();
        launch_batch(&backend, 50).await;
        let calls = rig.cloud.total_calls();
        let took = start.elapsed();

        let case = format!("{seconds} s: {calls} calls in {took:?}");
        println!("{case}");
        assert!(calls <= 75, "{case}");
        // The last deploy goes out two seconds after the first.
        assert!(
            took <= Duration::from_secs(2) + boot_time.mul_f64(1.3),
            "{case}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_renamed_vm_is_reported_and_not_taken_for_gone() {
    let rig = Rig::default();
    let backend = rig.start().await;
    let machine = backend.launch(&backend.order(&name(1))).await.unwrap();
    rig.cloud.rename_vm(&machine.id, "keep-me");

    for backend in [&backend, &rig.connect()] {
        let listing = backend.list().await.unwrap();
        assert_eq!(listing.machines, []);

        let disowned = listing
            .disowned
            .iter()
            .map(|machine| (&*machine.name, &*machine.group));
        assert_eq!(Vec::from_iter(disowned), [("keep-me", GROUP)]);
        assert_eq!(backend.exists(&machine.id).await, Ok(true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_costs_its_pages_and_shares_what_repeats() {
    let rig = Rig::default();
    for n in 0..1001 {
        rig.add(&name(n));
    }
    let backend = rig.connect();

    let machines = backend.list().await.unwrap().machines;
    assert_eq!((machines.len(), rig.cloud.total_calls()), (1001, 11));

    let first = &machines[0];
    let last = &machines[1000];
    assert!(Arc::ptr_eq(&first.machine_type, &last.machine_type));
    assert!(Arc::ptr_eq(&first.location, &last.location));
    assert!(Arc::ptr_eq(&first.group.text(), &last.group.text()));
    // The id is shared by the machine, the roster and the backlog of tags.
    assert_eq!(Arc::strong_count(&first.id.text()) - 1, 3);
    assert_eq!(backend.changed().await, Ok(false));
    assert_eq!(rig.cloud.total_calls(), 12);

    backend.tidy().await.unwrap();
    assert_eq!(rig.cloud.count("createTags"), 6);
    assert_eq!(tags(&rig.cloud.vm(&last.id).unwrap()).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_stock_out_is_passed_on_as_soon_as_the_job_shows_it() {
    for wording in [NoCapacity::Plain, NoCapacity::Wrapped, NoCapacity::Vague] {
        for (fails_after, known_after) in [(400, 700), (1000, 1400), (2000, 2400)] {
            let rig = Rig::default();
            let backend = rig.start().await;
            Account::<PLAIN>::sell_out(&rig.cloud);
            rig.cloud.configure(|settings| {
                settings.no_capacity = wording;
                settings.failure_time = Duration::from_millis(fails_after);
            });
            let machine = backend.create(&backend.order("m-1")).await.unwrap();
            let start = Instant::now();

            let error = backend.finish_in_time(&machine).await.unwrap_err();
            assert_eq!(error.class, Class::OutOfStock, "{error}");
            assert!(start.elapsed() < Duration::from_millis(known_after));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_poll_does_not_lose_the_cause_of_a_failed_deploy() {
    let rig = Rig::default();
    let backend = rig.start().await;
    Account::<PLAIN>::sell_out(&rig.cloud);
    let machine = backend.create(&backend.order("m-1")).await.unwrap();
    sleep(A_WHILE).await;

    for (fault, class) in [
        (Some(Fault::Unreachable), Class::Unknown),
        (Some(refusal(401, "wrong keys")), Class::Denied),
        (None, Class::OutOfStock),
        (Some(refusal(431, "entity does not exist")), Class::Failed),
        (Some(refusal(531, "no permission")), Class::Failed),
    ] {
        if let Some(fault) = fault {
            rig.cloud.inject("queryAsyncJobResult", fault);
        }
        let error = backend.finish_in_time(&machine).await.unwrap_err();
        assert_eq!(error.class, class, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deploy_that_fails_across_a_restart_is_reported_as_failed() {
    for (downtime, class) in [
        (Duration::ZERO, Class::OutOfStock),
        (A_WHILE, Class::Failed),
    ] {
        let rig = Rig::default();
        let old = rig.start().await;
        Account::<PLAIN>::sell_out(&rig.cloud);
        old.create(&old.order("m-1")).await.unwrap();
        sleep(downtime).await;

        let new = rig.connect();
        let machine = new.listed().await.remove("m-1").unwrap();
        assert_eq!(machine.phase, Phase::Unfinished);
        assert_eq!(new.finish_in_time(&machine).await.unwrap_err().class, class);

        new.delete(&machine, &Unfenced).await.unwrap();
        assert_eq!(rig.machines(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn shortages_name_the_limit_that_members_draw_on() {
    for in_job in [false, true] {
        let rig = Rig::default();
        rig.cloud.configure(|settings| {
            settings.quota.cpus = Some(1);
            settings.quota_in_job = in_job;
        });
        let backend = rig.start().await;

        let error = backend.launch(&backend.order("m-1")).await.unwrap_err();
        assert_eq!(
            (error.class, error.limit),
            (Class::Quota, Some("cpu".into()))
        );
    }
    let rig = Rig::default();
    rig.cloud
        .configure(|settings| settings.release = Release::V4_17);
    rig.cloud.add_network(Network {
        capacity: 0,
        ..Network::new("full", "zone-1")
    });
    let groups = ["name: a, cloudstack: {networks: [full]}", "name: b"];
    let backend = rig.start_with(&groups).await;

    let error = backend.launch(&backend.order("m-1")).await.unwrap_err();
    assert_eq!(error.class, Class::NetworkFull, "{error}");

    let binds = |id: &str| {
        backend.offers[id]
            .draws
            .contains_key(error.limit.as_ref().unwrap())
    };
    assert!(binds("a") && !binds("b"));
}

#[tokio::test(start_paused = true)]
async fn a_repeat_finds_the_vm_that_took_the_last_of_the_quota() {
    let rig = Rig::default();
    rig.cloud.configure(|settings| settings.quota.vms = Some(1));
    let backend = rig.start().await;
    rig.cloud.inject(DEPLOY, Fault::LostReply);
    let order = backend.order("m-1");

    let machine = persist(|| backend.create(&order)).await.unwrap();
    assert_eq!(*machine.id, rig.cloud.machines()[0].id);
}

#[tokio::test(start_paused = true)]
async fn copies_are_not_ours_and_tags_stand_in_for_details() {
    let rig = Rig::default();
    let tagged = |vm: NewVm| vm.tag(CLUSTER_LABEL, CLUSTER).tag(GROUP_LABEL, GROUP);

    for vm in [
        tagged(NewVm::new(&name(1))),
        tagged(labelled(&name(2), CLUSTER, GROUP).detail("davit/name", &name(1))),
        tagged(labelled(&name(3), "staging", GROUP)),
        tagged(NewVm::new("database")),
        NewVm::new(&name(4)),
        NewVm::new(&name(5))
            .detail(CLUSTER_LABEL, CLUSTER)
            .detail(GROUP_LABEL, GROUP),
    ] {
        rig.cloud.add_vm(vm);
    }
    assert_eq!(
        Vec::from_iter(rig.connect().listed().await.into_keys()),
        [name(1)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_hides_details_loses_no_vm() {
    let rig = Rig::default();
    let details = [
        CLUSTER_LABEL,
        GROUP_LABEL,
        "davit/name",
        names::USER_DATA_LABEL,
    ];
    rig.cloud
        .configure(|settings| settings.hidden_details = details.map(String::from).into());
    let mut backend = rig.start().await;
    rig.cloud.inject(DEPLOY, Fault::LostReply);
    backend.create(&backend.order(&name(1))).await.unwrap_err();
    let first = backend.find(Find::Name(&name(1))).await.unwrap().unwrap();
    backend.finish_in_time(&first).await.unwrap();
    backend.create(&backend.order(&name(2))).await.unwrap();
    backend.refresh().await;

    assert!(own_warnings(&backend.offers[GROUP])[0].contains("user.vm.denied.details"));

    let new = rig.connect();
    let listed = new.listed().await;

    let phases = Vec::from_iter(listed.values().map(|machine| machine.phase));
    assert_eq!(phases, [Phase::Running, Phase::Unfinished]);

    for machine in listed.values() {
        new.delete(machine, &Unfenced).await.unwrap();
    }
    assert_eq!(rig.machines(), []);
}

#[tokio::test(start_paused = true)]
async fn each_state_has_its_phase() {
    let rig = Rig::default();
    rig.cloud
        .configure(|settings| settings.may_view_destroyed = true);
    let backend = rig.start().await;
    let machine = launch(&backend, 1).await;

    for (state, phase) in [
        (VmState::Stopping, Some(Phase::Stopped)),
        (VmState::Stopped, Some(Phase::Stopped)),
        // An operator starts it again.
        (VmState::Starting, Some(Phase::Stopped)),
        (VmState::Error, Some(Phase::Unfinished)),
        (VmState::Destroyed, None),
        (VmState::Expunging, None),
    ] {
        rig.cloud.set_vm_state(&machine.id, state);
        let found = backend.find(Find::Id(&machine.id)).await.unwrap();
        assert_eq!(found.map(|machine| machine.phase), phase, "{state:?}");
        assert_eq!(backend.listed().await.len(), phase.iter().len());
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_that_was_purged_does_not_spoil_a_shared_poll() {
    let rig = Rig::default();
    let backend = rig.start().await;
    let machine = launch(&backend, 1).await;
    let purged = Machine {
        id: "11111111-2222-4333-8444-555555555555".into(),
        name: "purged".into(),
        ..machine.clone()
    };

    let (kept, gone) = tokio::join!(backend.finish(&machine), backend.finish(&purged));
    assert_eq!(kept, Ok(machine));
    assert_eq!(gone.unwrap_err().class, Class::Gone);
}

#[tokio::test(start_paused = true)]
async fn a_delete_expunges_if_it_may_and_keeps_data_disks() {
    for (may_expunge, destroys) in [(true, 2), (false, 3)] {
        let rig = Rig::default();
        rig.cloud
            .configure(|settings| settings.may_expunge = may_expunge);
        let ids = ["a", "b"].map(|name| rig.add(name));
        rig.cloud.attach_volume(&ids[0], "pvc", 10);
        let backend = rig.connect();

        for machine in backend.listed().await.values() {
            backend.delete(machine, &Unfenced).await.unwrap();
        }
        assert_eq!(rig.machines(), []);
        assert_eq!(rig.cloud.vm(&ids[0]).is_none(), may_expunge);
        assert_eq!(rig.cloud.count(DESTROY), destroys);
        assert_eq!(rig.cloud.volumes()[0].vm, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_delays_a_delete_and_a_failed_job_ends_it() {
    let rig = Rig::default();
    let backend = rig.start().await;
    let machine = launch(&backend, 1).await;
    rig.cloud.fail_jobs(DESTROY, 1, 530, "the host is down");

    assert_eq!(
        backend.delete(&machine, &Unfenced).await.unwrap_err().class,
        Class::Failed
    );

    rig.cloud.set_snapshotting(&machine.id, true);
    assert_eq!(
        backend.delete(&machine, &Unfenced).await.unwrap_err().class,
        Class::Throttled
    );
    assert_eq!(rig.machines().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_announced_rate_limit_is_never_hit() {
    let rig = Rig::default();
    let interval = Duration::from_secs(1);
    rig.cloud.configure(|settings| {
        settings.throttle = Some(Throttle {
            calls: 10,
            interval,
        })
    });
    launch_batch(&rig.start().await, 50).await;

    assert_eq!(rig.cloud.count(DEPLOY), 50);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_holds_all_calls_back_and_a_listing_still_ends() {
    let rig = Rig::default();
    let ids: Vec<String> = (0..10).map(|n| rig.add(&name(n))).collect();
    let throttle = |calls, seconds| {
        let interval = Duration::from_secs(seconds);
        rig.cloud
            .configure(|settings| settings.throttle = Some(Throttle { calls, interval }));
    };
    rig.cloud.configure(|settings| settings.page_limit = 2);
    throttle(2, 1);

    let backend = rig.connect();
    assert_eq!(backend.listed().await.len(), 10);

    sleep(A_WHILE).await;
    throttle(1, 60);
    rig.cloud.reset_calls();
    let finds = stream::iter(&ids).then(|id| backend.find(Find::Id(id)));

    let classes: Vec<_> = finds
        .filter_map(async |found| Some(found.err()?.class))
        .collect()
        .await;
    assert_eq!(
        (classes, rig.cloud.total_calls()),
        (vec![Class::Throttled; 9], 2)
    );
}

#[tokio::test(start_paused = true)]
async fn the_documented_permissions_are_enough() {
    let rig = Rig::default();
    rig.cloud.configure(|settings| {
        settings.role = Some(&[
            "listCapabilities",
            "listZones",
            "listServiceOfferings",
            "listTemplates",
            "listNetworks",
            LIST,
            DEPLOY,
            DESTROY,
            "queryAsyncJobResult",
            "createTags",
        ]);
    });
    let backend = rig.start().await;

    let machine = launch(&backend, 1).await;
    assert_eq!(backend.list_side_resources().await, Ok(Vec::new()));

    backend.delete(&machine, &Unfenced).await.unwrap();
}
