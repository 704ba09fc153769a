//! How many API calls the backend spends, and how it paces them against the rate limit.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Rig, create_many};
use crate::backend::contract::persist;
use crate::backend::{Priority, Unfenced};
use crate::model::{Class, Phase};
use crate::sim::Fault;
use crate::sim::hetzner::RateBudget::{Actions, General};

/// Returns the calls spent, and the longest time from a server's start until it was noticed.
async fn scale_up(count: usize, boot_time: Duration) -> (u64, Duration) {
    let rig = Rig::default();
    rig.cloud.set_boot_time(boot_time);
    rig.cloud.set_network_limit(count);
    rig.cloud
        .add_network("wide", "10.1.0.0/16", &[("10.1.0.0/17", "eu-central")]);
    let backend = &rig
        .start_with(&["name: a, hetzner: {networks: wide}"])
        .await;

    let finishes = create_many(backend, count).map_ok(|machine| async move {
        // The server was made half a round trip before the reply.
        let started = Instant::now() + boot_time - Duration::from_millis(50);
        assert_eq!(backend.finish(&machine).await?.phase, Phase::Running);
        Ok(started.elapsed())
    });
    let delays: Vec<Duration> = finishes
        .try_buffer_unordered(count)
        .try_collect()
        .await
        .unwrap();

    (rig.cloud.total_calls(), delays.into_iter().max().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_server_costs_at_most_1_3_calls_and_is_seen_at_most_30_percent_late() {
    let fifty = (10..=180).step_by(5).map(|seconds| (50, seconds));
    for (count, seconds) in fifty.chain([(1000, 15)]) {
        let boot_time = Duration::from_secs(seconds);
        let (calls, delay) = scale_up(count, boot_time).await;

        let case = format!("{count} servers, {seconds} s: {calls} calls, {delay:?} late");
        println!("{case}");
        assert!(calls as usize <= count * 13 / 10, "{case}");
        assert!(delay <= boot_time.mul_f64(0.3), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_boots_costs_about_one_call_a_minute() {
    let rig = Rig::default();
    rig.cloud.set_boot_time(Duration::from_secs(86_400));
    let backend = rig.start().await;
    let machine = backend.create(&backend.order("m-1")).await.unwrap();

    let finished = timeout(Duration::from_secs(3600), backend.finish(&machine)).await;

    assert!(finished.is_err());
    assert!(rig.cloud.total_calls() <= 60, "{:?}", rig.cloud.calls());
}

#[tokio::test(start_paused = true)]
async fn routine_calls_do_not_grow_with_the_groups() {
    let rig = Rig::default();
    for n in 0..100 {
        rig.add(&format!("m-{n}"));
    }
    let group = |n| {
        format!("name: g{n}, location: [fsn1, nbg1], hetzner: {{firewalls: nodes, sshKeys: ops}}")
    };
    let groups: Vec<String> = (0..50).map(group).collect();
    let backend = rig.connect_with(&Vec::from_iter(groups.iter().map(String::as_str)));
    let spent = || {
        let calls = rig.cloud.total_calls();
        rig.cloud.reset_calls();
        calls
    };

    assert_eq!(backend.resolve(None).await.unwrap().members.len(), 100);
    assert_eq!(spent(), 7);

    let listed = backend.listed().await;
    assert_eq!(listed.len(), 100);
    assert_eq!(spent(), 2);

    assert_eq!(backend.changed().await, Ok(false));
    assert_eq!(spent(), 1);

    assert_eq!(backend.delete(&listed["m-0"], &Unfenced).await, Ok(()));
    assert_eq!(spent(), 2);
}

#[tokio::test(start_paused = true)]
async fn routine_work_leaves_the_reserve_to_orders_and_deletes() {
    let rig = Rig::default();
    rig.cloud.set_rate_remaining(General, 300);
    // A subnet takes actions, which have a budget of their own.
    let group = "name: pool, hetzner: {subnet: 10.0.1.0/24}";
    let backend = rig.start_with(&[group]).await;

    let errors = Priority::Routine.scope(async {
        [
            backend.list().await.err(),
            backend.resolve(None).await.err(),
            backend.changed().await.err(),
            backend.list_side_resources().await.err(),
        ]
    });
    for error in errors.await.map(Option::unwrap) {
        assert_eq!(error.class, Class::Throttled);
        assert!(error.message.contains("rateLimitReserve"), "{error}");
    }
    assert_eq!(rig.cloud.total_calls(), 0);

    let machine = backend.launch(&backend.order("m-1")).await.unwrap();
    backend.delete(&machine, &Unfenced).await.unwrap();

    let budgets = backend.budgets();
    let limits = budgets.iter().map(|budget| (budget.name, budget.limit));
    assert_eq!(
        Vec::from_iter(limits),
        [("requests", 3600), ("actions", 7200)]
    );
    let remaining = rig.cloud.rate_remaining(General);
    assert!(budgets[0].remaining.abs_diff(remaining) <= 1);

    sleep(Duration::from_secs(430)).await;
    Priority::Routine.scope(backend.list()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn routine_work_slows_to_the_refill_at_the_reserve() {
    let rig = Rig::default();
    let text = Rig::config_text(&["name: pool"]);
    let backend = rig.connect_to(&text.replace("tokenFile", "rateLimitReserve: 2000, tokenFile"));
    rig.cloud.set_rate_remaining(General, 2010);

    for _ in 0..50 {
        Priority::Routine.scope(backend.list()).await.unwrap();
        assert!(rig.cloud.rate_remaining(General) >= 2000);
    }
    assert!(rig.cloud.rate_remaining(General) < 2005);
}

#[tokio::test(start_paused = true)]
async fn orders_beyond_the_budget_are_paced_and_not_refused() {
    let rig = Rig::default();
    rig.cloud.set_rate_remaining(General, 15);
    rig.cloud.set_rate_remaining(Actions, 3);
    let backend = &rig.start().await;

    let launch = |n| async move {
        let order = backend.order(&format!("m-{n}"));
        let machine = persist(|| backend.create(&order)).await?;
        persist(|| backend.finish(&machine)).await
    };
    let launches = futures::stream::iter(0..40)
        .map(launch)
        .buffer_unordered(40);
    let machines: Vec<_> = launches.try_collect().await.unwrap();

    assert_eq!(machines.len(), 40);
    assert_eq!(rig.cloud.count("POST /servers"), 40);
}

#[tokio::test(start_paused = true)]
async fn after_a_429_one_call_at_a_time_asks_again() {
    let rig = Rig::default();
    let backend = &rig.start().await;
    rig.cloud
        .choose_faults(|_| Some(Fault::Refuse(429, String::new())));

    let end = Instant::now() + Duration::from_secs(60);
    let insist = |n| async move {
        while Instant::now() < end {
            let error = backend.create(&backend.order(&format!("m-{n}"))).await;
            assert_eq!(error.unwrap_err().class, Class::Throttled);
            sleep(Duration::from_millis(100)).await;
        }
    };
    let count = async {
        sleep_until(end).await;
        rig.cloud.total_calls()
    };
    let (_, calls) = tokio::join!(join_all((0..16).map(insist)), count);

    assert!(calls <= 16 + 12, "{calls}");

    rig.cloud.choose_faults(|_| None);
    backend.create(&backend.order("m-1")).await.unwrap();
}
