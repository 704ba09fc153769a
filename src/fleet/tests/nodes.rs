//! How Nodes are matched to machines, and how a Node protects its machine from a delete.

use super::rig::*;

fn worker(name: &str, labels: &[(&str, &str)]) -> NodeRef {
    let labels = labels.iter().chain(&[("kubernetes.io/hostname", "any")]);
    let labels = labels.map(|(key, value)| (key.to_string(), value.to_string()));
    NodeRef {
        labels: labels.collect(),
        ..node(name, "")
    }
}

#[test]
fn a_machine_is_listed_under_whatever_id_its_node_shows() {
    for provider_id in ["test://1", "k3s://host-1", "cx", ""] {
        let mut rig = Rig::new([simple()], running(2));

        assert_eq!(
            rig.group_of(&node("HOST-1.example.org", provider_id))
                .as_deref(),
            Some("a")
        );
        assert_eq!(rig.ids("a"), [provider_id, "test://2"]);
    }
}

#[test]
fn three_loops_without_its_node_list_a_machine_under_its_own_id() {
    let mut rig = Rig::new([simple()], running(1));

    rig.group_of(&node("host-1", "cx"));
    rig.run(20, &[]);
    assert_eq!(rig.ids("a"), ["cx"]);
    assert!(rig.delete("a", &[fake("test://1")]).is_err());

    rig.run(10, &[]);
    assert_eq!(rig.ids("a"), ["test://1"]);

    rig.delete("a", &[fake("test://1")]).unwrap();
    assert_eq!(rig.in_flight(), ["delete"]);
}

#[test]
fn a_size_correction_lists_a_machine_without_its_node_under_its_own_id() {
    let mut rig = Rig::new([simple()], running(2));
    let nodes = [node("host-1", "cx"), node("host-2", "cx")];

    rig.run(10, &nodes);
    rig.run(10, &nodes[1..]);
    rig.decrease("a", 1);
    assert_eq!(rig.ids("a"), ["test://1", "cx"]);
    assert!(rig.delete("a", &[fake("test://1")]).is_err());

    rig.run(10, &nodes);
    assert_eq!(rig.ids("a"), ["cx", "cx"]);
}

#[test]
fn under_a_shared_id_the_name_decides_and_the_id_alone_deletes_nothing() {
    for cx in ["cx", ""] {
        let mut rig = Rig::new([simple()], running(3));

        rig.run(10, &[1, 2, 3].map(|id| node(&format!("host-{id}"), cx)));
        assert_eq!(rig.group_of(&fake(cx)), None);

        rig.delete("a", &[fake(cx)]).unwrap();
        rig.delete("a", &[node("host-2", cx)]).unwrap();
        assert_eq!(rig.states("a"), ["running", "deleting", "running"]);
    }
}

#[test]
fn foreign_nodes_are_in_no_group() {
    let mut rig = Rig::new(
        [simple()],
        [running(1), vec![machine("2", "removed", "c2", "x")]].concat(),
    );

    for foreign in [
        node("control", ""),
        node("metal", "robot://1"),
        node_of("9"),
        node_of("2"),
    ] {
        assert_eq!(rig.group_of(&foreign), None);
        let _ = rig.delete("a", &[foreign]);
    }
    assert!(rig.calls.is_empty());
}

#[test]
fn nothing_is_learned_from_a_simulated_node() {
    let mut rig = Rig::new([simple()], running(1));

    let simulated = node("template-node-for-a-8301-upcoming-0", "test://1");

    assert_eq!(rig.group_of(&simulated).as_deref(), Some("a"));
    assert!(rig.delete("a", &[simulated]).is_err());
    assert_eq!(rig.delete("a", &[fake("test://1")]), Ok(()));
}

#[test]
fn a_node_with_our_name_and_another_id_shields_the_machine_and_is_reported_once() {
    let mut rig = Rig::new([simple()], running(1));
    let odd = [node("host-1", "test://999")];

    rig.run(MINUTE, &odd);

    assert_eq!(rig.group_of(&odd[0]), None);
    assert!(rig.delete("a", &odd).is_err());
    assert!(rig.delete("a", &[fake("test://1")]).is_err());
    assert_eq!(
        rig.count_events(|event| matches!(event, EventKind::Mismatch(_))),
        1
    );
    assert!(rig.calls.is_empty());
}

#[test]
fn a_stale_node_with_the_name_does_not_outvote_the_one_with_the_id() {
    let mut rig = Rig::new([simple()], running(1));

    rig.group_of(&node("renamed", "test://1"));

    assert_eq!(rig.group_of(&node("host-1", "")), None);
    assert!(rig.delete("a", &[node("host-1", "")]).is_err());
    assert_eq!(rig.ids("a"), ["test://1"]);
}

#[test]
fn a_nameless_worker_that_appears_after_an_order_shields_its_machine() {
    for (appears_first, shielded) in [(true, false), (false, true)] {
        let mut rig = Rig::new([simple()], vec![]);
        let unmatched = [worker("localhost", &[])];

        rig.run(10, if appears_first { &unmatched } else { &[] });
        rig.increase("a", 1).unwrap();
        rig.accept("create");
        rig.accept("finish");
        rig.run(MINUTE, &unmatched);

        assert_eq!(rig.delete("a", &[fake("test://101")]).is_err(), shielded);
    }
}

#[test]
fn after_a_restart_only_the_groups_labels_tie_an_unmatched_node_to_a_machine() {
    let mut spec = simple();
    spec.node.labels.insert("pool".into(), "a".into());
    for (pool, shielded) in [("a", true), ("b", false)] {
        let mut rig = Rig::new([spec.clone()], running(1));

        rig.run(MINUTE, &[worker("localhost", &[("pool", pool)])]);
        assert_eq!(rig.delete("a", &[fake("test://1")]).is_err(), shielded);
    }
}

#[test]
fn a_node_that_joins_while_the_reply_is_lost_protects_its_order() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    let create = rig.take("create");
    let placeholder = rig.ids("a").remove(0);
    let made = rig.create_machine(&create);
    rig.fail(&create, error(Class::Unknown));
    assert_eq!(
        rig.group_of(&node(&made.name, "test://101")).as_deref(),
        Some("a")
    );
    assert_eq!(rig.ids("a"), ["test://101"]);
    assert!(rig.delete("a", &[fake(&placeholder)]).is_err());

    rig.decrease("a", 1);
    assert_eq!(rig.states("a"), ["creating"]);
}

#[test]
fn a_contradicted_label_is_reported_once() {
    let mut rig = Rig::new([simple()], running(2));
    let elsewhere = ["1", "2"].map(|id| NodeRef {
        labels: [("zone".into(), "y".into())].into(),
        ..node_of(id)
    });

    rig.run(MINUTE, &elsewhere);

    let notices: Vec<_> = rig
        .events
        .iter()
        .filter(|event| matches!(event, EventKind::Notice(_)))
        .collect();
    assert_eq!(notices.len(), 1);
    assert!(
        notices[0]
            .to_string()
            .contains(r#"has zone=y, but the template says "x""#)
    );
}
