use serde_json::{Value, json};

use super::*;

/// An active davit with one open member, and `changes` laid over its top-level keys.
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
            "No room in general.",
        ),
        (
            json!({"groups": [{
                "name": "general", "maxSize": 5, "capped": true, "budgetLeft": 0.001,
                "members": [{"capped": true, "hourlyPrice": 0.01}],
            }]}),
            Level::Warning,
            "The spend cap holds back general.",
        ),
        (
            with(0, json!([{"closed": closed}])),
            Level::Problem,
            "No room in general.",
        ),
        (
            with(0, json!([{"closed": closed}, {"room": 5}])),
            Level::Warning,
            "Every group can grow.",
        ),
        (
            json!({"clouds": [{"name": "main", "error": "503"}]}),
            Level::Problem,
            "Cloud main is failing.",
        ),
        (
            json!({"machines": [{"unjoined": true}]}),
            Level::Problem,
            "but something is wrong.",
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
    assert_eq!(failed("2027-01-01T11:50:00Z").verdict.level, Level::Warning);
    let old = failed("2027-01-01T11:40:00Z");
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
        "hourlyCost": 0.04, "maxHourlyCost": 1.5, "currency": "EUR",
        "priorities": {"error": "davit may not patch it"},
        "lastScaleUp": "2027-01-01T11:59:00Z",
        "certificateExpiry": "2027-01-04T12:00:00Z",
        "reloads": [{"what": "config", "time": "2027-01-01T11:30:00Z", "error": "a fault:\n  line 3"}],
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
                "machines": ["f-2", "f-3"], "count": 2, "message": "failed untried (out-of-stock): sold out",
            },
            {"time": "2027-01-01T11:59:00Z", "kind": "ordered", "member": "general-cx33-fsn1", "count": 1, "message": "ordering 3"},
        ],
        "machines": [
            machine("m-fine", json!({"node": "m-fine"})),
            machine("m-old", json!({"node": "m-old", "drift": ["image", "user-data"]})),
            machine("m-dear", json!({"node": "m-dear", "fallback": true, "hourlyPremium": 0.0125, "unknownMake": true})),
            machine("m-lost", json!({"unjoined": true})),
            machine("m-odd", json!({"mismatch": true, "problem": "it is protected"})),
        ],
        "leftovers": [{"cloud": "main", "kind": "address", "id": "7", "name": "203.0.113.7", "group": "old", "hourlyPrice": 0.0008}],
    }));
    status.fleet.groups[0].hourly_cost = 0.04;
    insta::assert_snapshot!(text(&status, false));
    assert!(text(&status, true).contains("m-fine"));
}

#[test]
fn the_page_stays_small_for_a_large_fleet_and_keeps_the_worst() {
    let machine = |index| json!({"name": format!("m-{index}"), "drift": ["image"], "mismatch": index == 4999});
    let leftovers = vec![json!({"kind": "machine", "name": "left"}); 5000];
    let status =
        status(json!({"machines": Vec::from_iter((0..5000).map(machine)), "leftovers": leftovers}));
    let page = Page(&status).to_string();
    assert!(page.len() < 40_000, "{}", page.len());
    assert!(page.contains("5000 machines drifted"));
    assert!(page.contains(">m-4999</td>"));
    assert_eq!(page.matches("4950 more in").count(), 2);
}
