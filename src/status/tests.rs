//! Tests of the verdict, the text and the page, on statuses that are built from JSON.

use serde_json::{Value, json};

use super::*;

/// An active davit with one available member. `changes` replaces top-level keys.
fn status(changes: Value) -> Status {
    let mut document = json!({
        "cluster": "prod",
        "time": "2027-01-01T12:00:00Z",
        "started": "2027-01-01T09:00:00Z",
        "lastRefresh": "2027-01-01T11:59:56Z",
        "active": true,
        "clouds": [{"name": "main", "kind": "hetzner", "confirmed": "2027-01-01T11:59:30Z"}],
        "groups": [group(0, json!([{"id": "a", "room": 5}]))],
    });
    for (key, value) in changes.as_object().unwrap() {
        document[key] = value.clone();
    }

    let mut status: Status = serde_json::from_value(document).unwrap();
    status.verdict = Verdict::of(&status);
    status
}

fn group(size: u32, members: Value) -> Value {
    json!({"name": "general", "cloud": "main", "maxSize": 5, "size": size, "members": members})
}

#[test]
fn the_headline_is_the_answer() {
    let closed = json!({"reason": "quota", "message": "server limit reached"});
    let with = |size, members| json!({"groups": [group(size, members)]});

    for (changes, level, ending) in [
        (
            json!({}),
            Level::Ok,
            "called 4 s ago. Every group can grow.",
        ),
        (json!({"groups": []}), Level::Ok, "No group is configured."),
        (
            json!({"active": false, "lastRefresh": null}),
            Level::Warning,
            "since davit started 3 h ago.",
        ),
        (
            json!({"active": false, "lastRefresh": "2027-01-01T11:50:00Z"}),
            Level::Warning,
            "last called 10 min ago.",
        ),
        (
            with(
                2,
                json!([{"room": 3, "machines": {"ordered": 1, "creating": 1}}]),
            ),
            Level::Ok,
            "2 machines on the way.",
        ),
        (
            with(5, json!([{"room": 0}])),
            Level::Warning,
            "No more machines can be added to group general.",
        ),
        (
            json!({"groups": [{
                "name": "general", "maxSize": 5, "capped": true, "budgetLeft": 0.001,
                "members": [{"capped": true, "hourlyPrice": 0.01}],
            }]}),
            Level::Warning,
            "The spend cap blocks scale-up of group general.",
        ),
        (
            with(0, json!([{"closed": closed}])),
            Level::Problem,
            "No more machines can be added to group general.",
        ),
        (
            with(0, json!([{"closed": closed}, {"room": 5}])),
            Level::Warning,
            "Every group can grow.",
        ),
        (
            json!({"pods": {"pending": {"waiting": 3, "unfit": 2}}}),
            Level::Problem,
            "2 pending pods fit no group.",
        ),
        (
            json!({
                "groups": [{"name": "general", "pause": {}, "members": [{"room": 0}]}],
                "controls": {"pauses": [{"by": "ops", "since": "2027-01-01T11:00:00Z"}]},
            }),
            Level::Warning,
            "ago. All groups are paused by ops since 2027-01-01 11:00 UTC.",
        ),
        (
            json!({"leftOut": ["Its image is missing: x. Name one."]}),
            Level::Problem,
            "A group in the in-tree provider's settings is left out.",
        ),
        (
            json!({"clouds": [{"name": "main", "error": "503"}]}),
            Level::Problem,
            "API calls to cloud main are failing.",
        ),
        (
            json!({"machines": [{"unjoined": true}]}),
            Level::Problem,
            "1 machine started but never joined the cluster.",
        ),
    ] {
        let verdict = status(changes.clone()).verdict;
        assert!(verdict.headline.ends_with(ending), "{changes}: {verdict:?}");
        assert_eq!(verdict.level, level, "{changes}");
    }
}

#[test]
fn an_old_failure_leaves_the_verdict_and_stays_in_the_history() {
    let failed = |time| {
        status(json!({"history": [{"time": time, "kind": "failed", "count": 1, "message": "oh"}]}))
    };

    let recent = failed("2027-01-01T11:50:00Z");
    let old = failed("2027-01-01T11:40:00Z");

    assert_eq!(recent.verdict.level, Level::Warning);
    assert_eq!(old.verdict.level, Level::Ok);
    assert!(text(&old, false).contains("  oh\n"));
}

#[test]
fn everything_that_can_be_wrong_is_shown() {
    let machine = |name: &str, mut keys: Value| {
        keys["name"] = json!(name);
        keys["member"] = json!("general-cx33-fsn1");
        keys["state"] = json!("running");
        keys["since"] = json!("2027-01-01T11:00:00Z");
        keys
    };
    let mut status = status(json!({
        "hourlyCost": 0.04, "monthlyCost": 24.96, "maxHourlyCost": 1.5, "currency": "EUR",
        "priorities": {"error": "davit may not patch it"},
        "lastScaleUp": "2027-01-01T11:59:00Z",
        "certificateExpiry": "2027-01-04T12:00:00Z",
        "reloads": [{"what": "config", "time": "2027-01-01T11:30:00Z", "error": "an error:\n  line 3"}],
        "clouds": [{
            "name": "main", "kind": "hetzner", "confirmed": "2027-01-01T11:59:30Z",
            "budgets": [{"name": "general", "remaining": 200, "limit": 3600}],
        }],
        "groups": [group(5, json!([
            {
                "id": "general-cx33-fsn1", "machineType": "cx33", "location": "fsn1",
                "machines": {"running": 4, "failed": 3},
                "hourlyPrice": 0.01, "hourlyCost": 0.04, "currency": "EUR",
                "closed": {"reason": "out-of-stock", "message": "sold out", "until": "2027-01-01T12:01:00Z"},
                "notices": ["type cx33 cannot be ordered after 2027-02-01"],
            },
            {"id": "general-cpx32-fsn1", "machineType": "cpx32", "location": "fsn1", "machines": {"running": 1}},
        ]))],
        "history": [
            {
                "time": "2027-01-01T11:59:01Z", "kind": "failed-untried", "member": "general-cx33-fsn1",
                "machines": ["f-2", "f-3"], "count": 2, "message": "order failed without being sent to the cloud (out-of-stock): sold out",
            },
            {"time": "2027-01-01T11:59:00Z", "kind": "ordered", "member": "general-cx33-fsn1", "count": 1, "message": "ordering 3 machines"},
        ],
        "machines": [
            machine("m-fine", json!({"node": "m-fine"})),
            machine("m-old", json!({"node": "m-old", "drift": ["image", "user-data"]})),
            machine("m-alt", json!({"node": "m-alt", "fallback": true, "hourlyPremium": 0.0125, "unknownMake": true})),
            machine("m-lost", json!({"unjoined": true})),
            machine("m-odd", json!({"mismatch": true, "problem": "it is protected"})),
        ],
        "leftovers": [{"cloud": "main", "kind": "address", "id": "7", "name": "203.0.113.7", "group": "old", "hourlyPrice": 0.0008}],
    }));
    status.fleet.groups[0].hourly_cost = 0.04;
    status.fleet.groups[0].monthly_cost = 24.96;

    insta::assert_snapshot!(text(&status, false));
    assert!(text(&status, true).contains("m-fine"));
}

#[test]
fn a_leftover_machine_is_taken_to_have_a_node_and_no_advice_purges_the_cluster() {
    let advice = |leftover| text(&status(json!({"leftovers": [leftover]})), false);

    let with_node = advice(json!({"kind": "machine", "node": "n"}));
    assert!(with_node.contains("They run 1 Node") && !with_node.contains("purge"));

    let unknown = advice(json!({"kind": "machine"}));
    for words in ["`formerNames`", "drain", "`davit purge --group NAME`"] {
        assert!(unknown.contains(words), "{unknown}");
    }
}

#[test]
fn the_page_stays_small_for_a_large_fleet_and_keeps_the_worst() {
    let machine = |index| json!({"name": format!("m-{index}"), "group": "general", "drift": ["image"], "mismatch": index == 4999});
    let leftovers = vec![json!({"kind": "machine", "name": "left"}); 5000];
    let status =
        status(json!({"machines": Vec::from_iter((0..5000).map(machine)), "leftovers": leftovers}));

    let page = page(&status, false).unwrap();

    assert!(page.len() < 40_000, "{}", page.len());
    assert!(page.contains("5000 machines drifted"));
    assert!(page.contains(">m-4999</td>"));
    assert!(page.contains("4950 more in") && page.contains("Show 4990 more"));
    assert!(super::page(&status, true).unwrap().contains(">m-2500</td>"));
}

#[test]
fn the_page_shows_commands_as_code_and_no_row_for_an_empty_member() {
    let members = json!([{"id": "a", "machineType": "idle-type", "room": 5}]);
    let pods = json!({"pending": {"unfit": 1}});
    let status = status(json!({"groups": [group(0, members)], "pods": pods}));

    let page = page(&status, false).unwrap();

    assert!(page.contains("<code>davit why pod</code>"), "{page}");
    assert!(!page.contains('`') && !page.contains("idle-type"), "{page}");
}

fn written(time: &str, members: &str) -> AutoscalerReport {
    AutoscalerReport::parse(&format!(
        "time: 2027-01-01 {time} +0100 CET\nnodeGroups: [{members}]"
    ))
}

#[test]
fn the_autoscalers_backoff_and_health_count_against_a_group() {
    let backoff = "{name: a, scaleUp: {status: Backoff, backoffInfo: {errorCode: 412, errorMessage: sold out}}}";
    let unhealthy = "{name: b, health: {status: Unhealthy}}";
    let two = group(0, json!([{"id": "a", "room": 5}, {"id": "b", "room": 5}]));

    for (members, level, ending) in [
        (
            format!("{backoff}, {unhealthy}"),
            Level::Problem,
            "The autoscaler is skipping group general.",
        ),
        (backoff.to_owned(), Level::Warning, "Every group can grow."),
    ] {
        let autoscaler = written("12:59:56.123456789", &members);
        assert_eq!(
            autoscaler.time,
            "2027-01-01T11:59:56.123456789Z".parse().ok()
        );

        let status = status(json!({"groups": [two], "autoscaler": autoscaler}));

        assert_eq!(status.verdict.level, level);
        assert!(
            status.verdict.headline.ends_with(ending),
            "{:?}",
            status.verdict
        );
        assert!(
            text(&status, false)
                .contains("the autoscaler is backing off after this error: sold out")
        );
    }
}

#[test]
fn what_is_not_known_of_the_autoscaler_is_said() {
    let call = "2027-01-01T11:59:56Z".parse().ok();
    assert_eq!(written("12:55:00", "").unless_stale(call).unknown, None);

    let mut general = group(0, json!([{"id": "a", "room": 5}]));
    general["failing"] = json!({"last": "2027-01-01T11:50:00Z"});
    for (autoscaler, why) in [
        (
            written("12:00:00", "").unless_stale(call),
            "older than its last call",
        ),
        (
            AutoscalerReport::parse("Cluster-autoscaler status at 2027:\nCluster-wide:"),
            "1.30",
        ),
    ] {
        let verdict = status(json!({"groups": [general], "autoscaler": autoscaler})).verdict;
        assert!(
            verdict
                .headline
                .ends_with("may be backing off from group general."),
            "{verdict:?}"
        );
        assert!(verdict.findings[0].text.contains(why), "{verdict:?}");
    }
}

#[test]
fn an_autoscaler_that_never_gets_past_its_start_is_a_problem() {
    for (time, state, is_stuck) in [
        ("12:50:00", "Initializing", true),
        ("12:59:50", "Initializing", false),
        ("12:50:00", "Running", false),
    ] {
        let text = format!("time: 2027-01-01 {time} +0100 CET\nautoscalerStatus: {state}");
        let autoscaler = AutoscalerReport::parse(&text);
        let verdict =
            status(json!({"active": false, "lastRefresh": null, "autoscaler": autoscaler})).verdict;

        assert_eq!(verdict.level == Level::Problem, is_stuck, "{verdict:?}");
        assert_eq!(
            verdict.findings[0].text.contains("has never started"),
            is_stuck
        );
    }
}

#[test]
fn a_group_below_its_minimum_is_not_ok() {
    let mut general = group(1, json!([{"room": 4}]));
    general["minSize"] = 2.into();

    let verdict = status(json!({"groups": [general]})).verdict;

    assert_eq!(verdict.level, Level::Warning);
    assert!(
        verdict
            .headline
            .ends_with("The minimum size is not met in group general.")
    );
}

#[test]
fn a_large_group_shows_its_best_members_and_those_with_machines() {
    let member = |rank| json!({"machineType": format!("type{rank}."), "rank": rank, "room": 5});
    let mut members = Vec::from_iter((1..=75).rev().map(member));
    members[0]["machines"] = json!({"running": 1});
    let status = status(json!({"groups": [group(1, members.into())]}));

    let short = text(&status, false);

    for expected in ["type1.", "type12.", "type75.", "62 more"] {
        assert!(short.contains(expected), "{expected}");
    }
    assert!(!short.contains("type13.") && text(&status, true).contains("type13."));
}

#[test]
fn a_member_that_is_too_large_for_the_limits_says_so() {
    let members = json!([{"id": "small", "room": 1}, {"id": "large", "overLimits": true}]);
    let status = status(json!({"groups": [group(1, members)]}));
    let group = &status.fleet.groups[0];

    let (_, state) = view::member_state(&status, group, &group.members[1]);

    assert_eq!(state, "blocked by the group's `limits`");
}
