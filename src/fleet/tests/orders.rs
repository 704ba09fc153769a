//! An order from the autoscaler's request to its machine, or to its failure.

use super::rig::*;

fn name_in(action: &Action) -> MachineName {
    let CloudCall::Create { draft, .. } = &action.call else {
        panic!("not a create")
    };
    draft.name.clone()
}

#[test]
fn the_first_create_goes_alone_and_the_rest_follow_together() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 3).unwrap();
    assert_eq!(rig.states("a"), ["creating"; 3]);
    assert_eq!(rig.in_flight(), ["create"]);

    rig.accept("create");
    assert_eq!(rig.in_flight(), ["finish", "create", "create"]);

    rig.accept("finish");
    assert_eq!(rig.states("a"), ["running", "creating", "creating"]);
    assert_eq!(rig.ids("a")[0], "test://101");
}

#[test]
fn a_refusal_fails_the_unsent_orders_untried_until_the_autoscaler_deletes_them() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 3).unwrap();
    let mut ids = rig.ids("a");
    rig.refuse("create", error(Class::OutOfStock));
    rig.run(10 * MINUTE, &[]);
    assert_eq!(rig.states("a"), ["out-of-stock"; 3]);
    assert_eq!(rig.ids("a"), ids);
    assert!(rig.calls.is_empty());

    let fakes: Vec<NodeRef> = ids.drain(..).map(|id| fake(&id)).collect();
    assert_eq!(rig.group_of(&fakes[0]).as_deref(), Some("a"));

    rig.delete("a", &fakes).unwrap();
    assert!(rig.states("a").is_empty());
    assert_eq!(rig.delete("a", &fakes), Ok(()));
}

#[test]
fn a_known_stock_out_refuses_the_call_and_changes_nothing() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    rig.refuse("create", error(Class::OutOfStock));
    assert_eq!(rig.bounds(), ["a 0..5"]);

    let result = rig.increase("a", 1);
    assert!(matches!(result, Err(Refusal::Unavailable(text)) if text.contains("cloud's words")));
    assert_eq!(rig.states("a").len(), 1);

    rig.run(3 * MINUTE, &[]);
    rig.increase("a", 1).unwrap();
    assert_eq!(rig.in_flight(), ["create"]);
}

#[test]
fn a_delta_past_the_maximum_or_an_unknown_id_changes_nothing() {
    let mut rig = Rig::new([simple()], running(2));

    for (id, delta) in [("a", 4), ("a", u32::MAX), ("b", 1)] {
        assert!(matches!(
            rig.increase(id, delta),
            Err(Refusal::BadRequest(_))
        ));
    }
    assert_eq!(rig.states("a").len(), 2);
    assert!(rig.calls.is_empty());
}

#[test]
fn a_lost_reply_is_retried_under_the_same_name_at_most_15_s_apart() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 2).unwrap();
    let first = rig.take("create");
    rig.fail(&first, error(Class::Unknown));
    for _ in 0..8 {
        rig.refresh().unwrap();
        rig.idle(15);
        assert_eq!(rig.in_flight(), ["repeat"]);
        assert_eq!(name_in(&rig.calls[0]), name_in(&first));
        rig.refuse("repeat", error(Class::Throttled));
    }

    assert_eq!(rig.states("a"), ["creating"; 2]);
}

#[test]
fn an_order_with_an_unknown_outcome_is_looked_up_before_it_fails_at_the_provision_time() {
    for exists in [true, false] {
        let mut spec = simple();
        spec.options.provision_time = Some(std::time::Duration::from_secs(5));
        let mut rig = Rig::new([spec], vec![]);

        rig.increase("a", 1).unwrap();
        let create = rig.take("create");
        if exists {
            rig.create_machine(&create);
        }
        rig.idle(6);
        rig.fail(&create, error(Class::Unknown));
        rig.idle(2);

        assert_eq!(
            rig.states("a"),
            [if exists { "creating" } else { "unknown" }]
        );
        assert_eq!(rig.ids("a")[0].starts_with("test://"), exists);
    }
}

#[test]
fn the_provision_time_is_the_groups_own_or_else_the_autoscalers() {
    let seconds = std::time::Duration::from_secs;
    for (own, flag, expected) in [
        (None, 20, 20),
        (None, 1800, 1800),
        (Some(40), 20, 40),
        (None, 0, 900),
    ] {
        let mut spec = simple();
        spec.options.provision_time = own.map(seconds);
        let mut rig = Rig::new([spec], vec![]);
        let flags = Options {
            provision_time: Some(seconds(flag)),
            ..Options::default()
        };
        rig.fleet.note_default_options(rig.caller, flags);

        // The backends hold the same group as the rig does.
        assert_eq!(rig.groups[0].provision_time(), seconds(expected));

        rig.increase("a", 1).unwrap();
        rig.run(expected - 10, &[]);
        rig.refuse("create", error(Class::Throttled));
        assert_eq!(rig.states("a"), ["creating"]);
        rig.run(10, &[]);
        rig.refuse("create", error(Class::Throttled));
        assert_eq!(rig.states("a"), ["unknown"]);
    }
}

#[test]
fn a_listing_that_outruns_the_reply_counts_the_machine_once() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    let create = rig.take("create");
    let made = rig.create_machine(&create);
    rig.run(80, &[]);
    assert_eq!(rig.ids("a"), ["test://101"]);

    let CloudCall::Create { key, .. } = create.call else {
        unreachable!()
    };
    rig.record(&create, Answer::Created(key, Ok(made)));
    rig.settle();
    assert_eq!(rig.ids("a"), ["test://101"]);
    assert_eq!(rig.in_flight(), ["finish"]);
}

#[test]
fn a_machine_that_breaks_is_deleted_and_listed_as_one_failed_placeholder() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    rig.accept("create");
    rig.refuse("finish", error(Class::OutOfStock));
    assert_eq!(rig.states("a"), ["out-of-stock"]);

    rig.accept("delete");
    assert_eq!(rig.states("a"), ["out-of-stock"]);
    assert!(rig.cloud.is_empty());
}

#[test]
fn a_machine_with_a_node_is_never_failed() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    rig.accept("create");
    rig.group_of(&node_of("101"));
    rig.refuse("finish", error(Class::Failed));

    assert_eq!(rig.states("a"), ["running"]);
    assert!(rig.calls.is_empty());
}

#[test]
fn bad_credentials_fail_no_machine() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    rig.accept("create");
    rig.refuse("finish", error(Class::Denied));
    rig.idle(2);

    assert_eq!(rig.in_flight(), ["finish"]);
}

#[test]
fn decreasing_cancels_placeholders_and_never_a_machine() {
    let mut rig = Rig::new([simple()], running(1));

    rig.increase("a", 3).unwrap();
    rig.decrease("a", 2);
    assert_eq!(rig.states("a"), ["running", "creating"]);

    rig.decrease("a", 9);
    assert_eq!(rig.states("a"), ["running"]);
    // The create in flight counts toward the maximum, and its machine is kept.
    assert_eq!(rig.bounds(), ["a 0..4"]);

    rig.accept("create");
    assert_eq!(rig.states("a"), ["running", "creating"]);
    assert_eq!(rig.in_flight(), ["finish"]);
}

#[test]
fn a_cancelled_order_with_an_unknown_outcome_stops_counting_once_the_name_is_not_found() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    rig.refuse("create", error(Class::Unknown));
    rig.decrease("a", 1);
    rig.run(MINUTE, &[]);
    assert_eq!(rig.bounds(), ["a 0..4"]);

    rig.run(MINUTE, &[]);
    assert_eq!(rig.bounds(), ["a 0..5"]);
    assert!(rig.calls.is_empty());
}

#[test]
fn machines_that_keep_failing_to_join_slow_the_group_until_one_joins() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 3).unwrap();
    for id in 101..=103 {
        rig.accept("create");
        rig.accept("finish");
        rig.delete("a", &[fake(&format!("test://{id}"))]).unwrap();
        rig.accept("delete");
    }
    assert!(matches!(rig.increase("a", 1), Err(Refusal::Unavailable(_))));

    rig.run(10 * MINUTE, &[]);
    assert_eq!(rig.bounds(), ["a 0..1"]);

    rig.increase("a", 1).unwrap();
    rig.accept("create");
    assert_eq!(rig.bounds(), ["a 0..1"]);

    rig.group_of(&node_of("104"));
    assert_eq!(rig.bounds(), ["a 0..5"]);
}

#[test]
fn a_machine_that_vanishes_before_it_runs_is_a_failure_and_makes_its_member_unavailable() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 1).unwrap();
    rig.accept("create");
    rig.cloud.clear();
    rig.run(80, &[]);
    assert_eq!(rig.states("a"), ["creating"]);

    rig.refuse("finish", error(Class::Gone));
    assert_eq!(rig.states("a"), ["failed"]);
    assert!(rig.calls.is_empty());
    assert!(matches!(rig.increase("a", 1), Err(Refusal::Unavailable(_))));
}

#[test]
fn a_slowed_group_does_not_wait_for_ever_on_a_machine_that_is_never_deleted() {
    let mut rig = Rig::new([simple()], vec![]);

    rig.increase("a", 4).unwrap();
    for _ in 0..4 {
        rig.accept("create");
        rig.accept("finish");
    }
    rig.delete(
        "a",
        &[101, 102, 103].map(|id| fake(&format!("test://{id}"))),
    )
    .unwrap();
    rig.run(11 * MINUTE, &[]);
    assert_eq!(rig.bounds(), ["a 0..1"]);

    rig.run(5 * MINUTE, &[]);
    assert_eq!(rig.bounds(), ["a 0..2"]);
}

#[test]
fn a_shortfall_with_no_remaining_capacity_is_refused_so_that_the_autoscaler_backs_off() {
    let mut rig = Rig::new([group("a", (1, 1), "c2", "x")], vec![]);

    rig.increase("a", 1).unwrap();
    rig.decrease("a", 1);

    assert!(matches!(rig.increase("a", 1), Err(Refusal::Unavailable(_))));
}
