//! Groups whose members come from the catalogue, and the hints on stock.

use itertools::Itertools;

use super::rig::*;

const NEXT_LOOKUP: u64 = 31 * MINUTE;

fn ids(rig: &mut Rig) -> String {
    let members = rig.fleet.advertise_all();
    members.iter().map(|member| &member.id).join(" ")
}

fn ranking(rig: &Rig) -> String {
    let tiers = &rig.view().groups.ranking().unwrap().0;
    tiers.iter().map(|tier| tier.iter().join(" ")).join(" > ")
}

fn drift(rig: &Rig, id: &str) -> Vec<Drift> {
    let (_, entry) = rig.view().machines.with_id(id).next().unwrap();
    let member = rig.view().groups.member(entry.member.as_ref().unwrap());
    member.unwrap().drift_of(entry.machine().unwrap())
}

#[test]
fn types_come_and_go_with_the_catalogue_and_ids_change_only_in_a_refresh() {
    let mut rig = Rig::new([by_requirements(4..=16)], Vec::new());

    assert_eq!(ids(&mut rig), "a-c4-x a-c8-x");

    rig.catalogue = vec!["c2", "c8", "c16"];
    rig.idle(NEXT_LOOKUP);
    assert_eq!(rig.bounds(), ["a-c8-x 0..20", "a-c4-x 0..0"]);

    rig.refresh().unwrap();
    assert_eq!(ids(&mut rig), "a-c8-x a-c16-x");
}

#[test]
fn a_short_or_failed_catalogue_is_no_drift_and_keeps_a_member_that_has_machines() {
    let mut rig = Rig::new([by_requirements(2..=8)], running(2));
    let nodes = [node_of("1"), node_of("2")];

    rig.down = true;
    rig.run(NEXT_LOOKUP, &nodes);
    assert_eq!(ids(&mut rig), "a-c2-x a-c4-x a-c8-x");

    rig.down = false;
    rig.catalogue = Vec::new();
    rig.run(2 * MINUTE, &nodes);
    assert_eq!(rig.bounds(), ["a-c2-x 0..2"]);
    assert_eq!(rig.states("a-c2-x"), ["running"; 2]);
    assert_eq!(drift(&rig, "1"), []);
    assert!(!rig.view().template("a-c2-x").resources.is_empty());

    // The catalogue is read again soon.
    rig.catalogue = vec!["c2"];
    rig.run(5 * MINUTE, &nodes);
    assert_eq!(rig.bounds(), ["a-c2-x 0..20"]);
}

#[test]
fn a_machine_that_new_requirements_rule_out_has_drifted_and_its_member_only_shrinks() {
    let cloud = [("1", "c2", "x"), ("2", "c4", "x"), ("3", "c4", "y")];
    let cloud = cloud.map(|(id, machine_type, location)| machine(id, "a", machine_type, location));
    let mut rig = Rig::new([by_requirements(2..=4)], cloud.into());

    assert_eq!(drift(&rig, "1"), []);

    rig.reload([by_requirements(4..=4)]);
    assert_eq!(rig.bounds(), ["a-c4-x 0..18", "a-c2-x 0..1", "a-c4-y 0..1"]);

    let drifts = ["1", "2", "3"].map(|id| drift(&rig, id));
    assert_eq!(drifts, [vec![Drift::Type], vec![], vec![Drift::Location]]);
}

#[test]
fn an_order_survives_a_reload_that_keeps_its_type() {
    let mut rig = Rig::new([simple()], Vec::new());

    rig.increase("a", 2).unwrap();
    rig.reload([by_requirements(2..=4)]);

    assert_eq!(rig.states("a-c2-x"), ["creating"; 2]);
    assert_eq!(rig.count_events(|event| *event == EventKind::Cancelled), 0);
}

#[test]
fn a_member_of_another_group_keeps_its_id() {
    let other = group("a-c4-x", (0, 1), "c16", "x");
    let mut rig = Rig::new([by_requirements(2..=4), other], Vec::new());

    assert_eq!(rig.bounds(), ["a-c2-x 0..20", "a-c4-x 0..1"]);
    assert_eq!(
        rig.count_events(|event| event.to_string().contains("same id")),
        1
    );
}

#[test]
fn the_first_refusal_has_the_stock_read_and_a_hint_only_moves_a_member_back() {
    let mut rig = Rig::new([by_requirements(2..=8)], Vec::new());

    assert_eq!(ranking(&rig), "a-c2-x a-c4-x a-c8-x");

    rig.sold_out = vec!["c2", "c4"];
    rig.reads.clear();
    for id in ["a-c2-x", "a-c8-x"] {
        rig.increase(id, 1).unwrap();
        rig.refuse("create", error(Class::OutOfStock));
    }
    assert_eq!(rig.reads, ["stock"]);
    assert_eq!(ranking(&rig), "a-c8-x > a-c2-x a-c4-x");

    rig.increase("a-c4-x", 1).unwrap();
    rig.accept("create");
    rig.sold_out.clear();
    rig.run(6 * MINUTE, &[]);
    assert_eq!(ranking(&rig), "a-c4-x a-c8-x > a-c2-x");
}

#[test]
fn a_minimum_is_filled_from_the_cheapest_member_in_stock() {
    let group = Group {
        min_size: 2,
        ..by_requirements(2..=8)
    };
    let mut rig = Rig::new([group], Vec::new());

    assert_eq!(
        rig.bounds(),
        ["a-c2-x 2..20", "a-c4-x 0..20", "a-c8-x 0..20"]
    );

    rig.sold_out = vec!["c2"];
    rig.run(6 * MINUTE, &[]);
    assert_eq!(
        rig.bounds(),
        ["a-c2-x 0..20", "a-c4-x 2..20", "a-c8-x 0..20"]
    );
}

/// Groups of 150 members each: three types in 50 locations.
fn wide_groups(count: usize) -> Vec<Group> {
    let wide_group = |number| {
        let mut group = by_requirements(2..=8);
        group.name = format!("g{number}").into();
        let requirements = group.requirements.as_mut().unwrap();
        requirements.locations = (0..50).map(|zone| format!("z{zone}")).collect();
        group
    };
    (0..count).map(wide_group).collect()
}

fn problems(rig: &Rig, group: &str) -> Vec<String> {
    rig.view().groups.get(group).unwrap().problems()
}

#[test]
fn the_limit_on_all_members_cuts_the_largest_groups_and_is_no_drift() {
    let mut groups = wide_groups(33);
    groups.push(by_requirements(2..=8));
    let mut rig = Rig::new(groups, vec![machine("1", "g0", "c8", "z49")]);

    assert_eq!(rig.bounds().len(), 33 * 150 + 3);
    assert_eq!(problems(&rig, "g0"), [""; 0]);

    let mut groups = wide_groups(40);
    groups.push(by_requirements(2..=8));
    rig.reload(groups);
    rig.refresh().unwrap();

    // The member with the machine is cut, and stays beside the others.
    assert_eq!(rig.bounds().len(), 40 * 124 + 3 + 1);
    assert!(rig.bounds().contains(&"g0-c8-z49 0..1".to_owned()));
    assert_eq!(drift(&rig, "1"), []);
    assert_eq!(problems(&rig, "a"), [""; 0]);

    let expected = "all groups together have more than 5000 members (combinations of type and location), so this group orders from only \
                    124 of its 150; narrow the groups' `requirements`, or list fewer locations";
    assert_eq!(problems(&rig, "g0"), [expected]);
}

#[test]
fn the_limit_on_all_members_holds_across_clouds_whichever_answers_first() {
    for order in [[0, 1], [1, 0]] {
        let mut groups = wide_groups(40);
        for group in &mut groups[20..] {
            group.cloud = "other".into();
        }
        let mut rig = Rig::standby(groups, Vec::new());
        let all_groups = rig.groups.clone();
        let mut look_ups = rig.fleet.plan().actions;
        look_ups.retain(|action| matches!(action.call, CloudCall::Resolve { .. }));

        for action in order.map(|index| &look_ups[index]) {
            rig.groups = all_groups.clone();
            rig.groups.retain(|group| group.cloud == action.cloud);
            let answer = rig.read(&action.call).unwrap();
            rig.record(action, answer);
        }

        let groups = rig.view().groups;
        for group in groups.iter() {
            let members = groups.members_of(group);
            assert_eq!(members.filter(|member| member.pair.is_some()).count(), 125);
        }
    }
}

#[test]
fn listed_members_leave_each_group_with_requirements_one() {
    assert_eq!(member_allowance(MAX_MEMBERS, &[30, 200]), 1);
    assert_eq!(member_allowance(MAX_MEMBERS - 100, &[30, 200]), 70);
}
