//! Groups whose machines the cloud creates and names itself, one resize at a time.

use super::rig::*;
use crate::backend::Resize;

fn pool() -> Group {
    Group {
        pool: true,
        ..group("a", (1, 9), "", "")
    }
}

fn rig(size: u32) -> Rig {
    Rig::new([pool()], running(size))
}

fn grow(by: usize, known: &[&str]) -> Resize {
    let known = known.iter().map(|&id| id.into()).collect();
    Resize::Grow { by, known }
}

fn change(rig: &Rig) -> &Resize {
    let [
        Action {
            call: CloudCall::Resize { change, .. },
            ..
        },
    ] = &rig.calls[..]
    else {
        panic!("not exactly one change in flight: {:?}", rig.in_flight());
    };
    change
}

#[test]
fn the_target_is_tracked_while_the_cloud_adds_machines_of_its_own_naming() {
    let mut rig = rig(1);

    rig.increase("a", 2).unwrap();
    rig.increase("a", 1).unwrap();
    assert_eq!(change(&rig), &grow(2, &["1"]));

    rig.cloud = running(2);
    rig.idle(6);
    assert_eq!(
        rig.states("a"),
        ["running", "running", "creating", "creating"]
    );

    rig.cloud = running(3);
    rig.accept("resize");
    assert_eq!(change(&rig), &grow(1, &["1", "2", "3"]));
}

#[test]
fn deletes_that_arrive_together_are_one_change() {
    let mut rig = rig(4);

    rig.delete("a", &[node_of("1")]).unwrap();
    rig.delete("a", &[node_of("3")]).unwrap();
    rig.idle(1);
    assert_eq!(change(&rig), &Resize::Remove(vec!["1".into(), "3".into()]));

    rig.cloud
        .retain(|machine| !matches!(&*machine.id, "1" | "3"));
    rig.accept("resize");
    assert_eq!(rig.ids("a"), ["test://2", "test://4"]);
}

#[test]
fn a_worker_deleted_during_the_growth_that_made_it_gets_a_change_of_its_own() {
    let mut rig = rig(1);

    rig.increase("a", 1).unwrap();
    rig.cloud = running(2);
    rig.idle(6);
    rig.delete("a", &[node_of("2")]).unwrap();
    rig.idle(2);
    rig.accept("resize");

    assert_eq!(change(&rig), &Resize::Remove(vec!["2".into()]));
}

#[test]
fn a_failed_change_fails_its_orders_and_is_not_repeated() {
    let mut rig = rig(1);

    rig.increase("a", 2).unwrap();
    rig.refuse("resize", error(Class::Failed));
    rig.run(MINUTE, &[]);

    assert_eq!(rig.states("a"), ["running", "failed", "failed"]);
    assert!(rig.calls.is_empty());
}

#[test]
fn a_change_that_is_repeated_after_its_worker_has_come_orders_no_second_one() {
    let mut rig = rig(1);

    rig.increase("a", 1).unwrap();
    rig.cloud = running(2);
    rig.refuse("resize", error(Class::Throttled));
    rig.idle(1);
    assert_eq!(change(&rig), &grow(1, &["1"]));

    rig.refuse("resize", error(Class::Throttled));
    rig.reload([pool()]);
    rig.idle(15);
    assert_eq!(rig.states("a"), ["running"; 2]);
    assert!(rig.calls.is_empty());
}

#[test]
fn the_last_worker_is_spared_even_if_it_never_joined() {
    let mut rig = rig(2);

    let both = [fake("test://1"), fake("test://2")];

    assert!(rig.delete("a", &both).is_err());
    assert_eq!(rig.states("a"), ["deleting", "running"]);
}

#[test]
fn while_a_pool_grows_none_of_its_nodes_may_be_cordoned_and_no_other_machine_is_ordered() {
    let mut rig = Rig::new([pool(), group("b", (0, 9), "", "")], running(2));
    let is_held = |rig: &mut Rig| {
        let bounds = rig.fleet.observe_node(rig.caller, &node_of("1"));
        bounds.unwrap().min_size > 9
    };

    assert!(!is_held(&mut rig));

    rig.increase("a", 1).unwrap();
    rig.increase("b", 1).unwrap();
    rig.idle(6);
    assert!(is_held(&mut rig));
    assert_eq!(change(&rig), &grow(1, &["1", "2"]));
    assert!(rig.view().machines_outside_pools().is_empty());

    rig.cloud = running(3);
    rig.accept("resize");
    assert_eq!(rig.view().machines_outside_pools().len(), 1);

    rig.delete("a", &[node_of("2")]).unwrap();
    rig.idle(2);
    assert!(!is_held(&mut rig));
}
