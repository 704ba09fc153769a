//! Tests of the ranking, on Hetzner's real prices and on random members.

use itertools::Itertools;
use proptest::prelude::*;

use super::*;
use crate::model::{Gpu, Shape, Strategy};

/// Name, CPUs, GiB and euros a month with an address, as Hetzner sells them from June 2026.
const HETZNER: [(&str, u32, u64, f64); 13] = [
    ("cx23", 2, 4, 5.99),
    ("cx33", 4, 8, 8.99),
    ("cx43", 8, 16, 16.49),
    ("cx53", 16, 32, 29.99),
    ("cpx12", 1, 2, 11.99),
    ("cpx22", 2, 4, 19.99),
    ("cpx32", 4, 8, 35.99),
    ("cpx42", 8, 16, 69.99),
    ("cpx52", 12, 24, 100.99),
    ("cpx62", 16, 32, 130.49),
    ("ccx13", 2, 8, 43.49),
    ("ccx23", 4, 16, 86.49),
    ("ccx33", 8, 32, 138.99),
];

/// `id` starts with a type's name. With `!` it is sold out, with `?` unpriced, and with `+` it has a GPU.
fn offer(id: &str) -> Offer {
    let listed = HETZNER.into_iter().find(|(name, ..)| id.starts_with(name));
    let Some((_, cpus, gib, price)) = listed else {
        return Offer::default();
    };

    let gpu = Gpu {
        model: "l4".to_owned(),
        count: 1,
    };
    Offer {
        shape: Some(Shape {
            cpus,
            memory_bytes: gib << 30,
            gpu: id.contains('+').then_some(gpu),
            ..Shape::default()
        }),
        hourly: (!id.contains('?')).then_some(price),
        available: Some(!id.contains('!')),
        ..Offer::default()
    }
}

/// Each group is its strategy, its priority and its members. Tiers are separated by ` > `.
fn ranked(groups: &[(Strategy, i32, &str)], bill: f64) -> String {
    let mut contenders = Vec::new();
    for (index, &(strategy, priority, members)) in groups.iter().enumerate() {
        let group = Group {
            strategy,
            priority,
            ..Group::default()
        };
        let contender = |id: &str| Contender::new(&id.into(), (index, &group), &offer(id), bill);
        contenders.extend(members.split(' ').map(contender));
    }

    let tiers = Ranking::of(&contenders).0;
    tiers.iter().map(|tier| tier.iter().join(" ")).join(" > ")
}

fn cheapest(members: &str, bill: f64) -> String {
    ranked(&[(Strategy::Cheapest, 0, members)], bill)
}

#[test]
fn hetzners_families_make_the_tiers() {
    let members = HETZNER.iter().rev().map(|(name, ..)| name).join(" ");

    assert_eq!(
        cheapest(&members, 0.0),
        "cx23 cx33 cx43 cx53 > cpx12 cpx22 cpx32 cpx42 cpx52 cpx62 > ccx13 ccx23 ccx33"
    );
}

#[test]
fn a_growing_group_leaves_small_types_behind_and_still_takes_them_before_an_expensive_family() {
    let members = "cx23 cx33 cx43 cx53 cpx62";
    assert_eq!(cheapest(members, 9.0), "cx23 cx33 cx43 cx53 > cpx62");
    assert_eq!(cheapest(members, 15.0), "cx33 cx43 cx53 > cx23 > cpx62");
    assert_eq!(cheapest(members, 60.0), "cx53 > cx43 > cx33 > cx23 > cpx62");
}

#[test]
fn a_groups_own_fallback_comes_before_a_far_more_expensive_first_choice() {
    use Strategy::Ordered;
    let groups = [(Ordered, 0, "cx33-a cx33-b"), (Ordered, 0, "ccx33")];
    assert_eq!(ranked(&groups, 0.0), "cx33-a > cx33-b > ccx33");
    let groups = [(Ordered, 0, "cx33?a cx33?b"), (Ordered, 0, "ccx33?")];
    assert_eq!(ranked(&groups, 0.0), "cx33?a > cx33?b > ccx33?");
}

#[test]
fn priority_and_the_configured_order_come_before_any_price() {
    use Strategy::*;
    let groups = [
        (Ordered, 0, "cpx32 cx33"),
        (Cheapest, 0, "cx23"),
        (Cheapest, 1, "ccx33"),
        (Cheapest, -1, "cx53"),
    ];
    assert_eq!(
        ranked(&groups, 1000.0),
        "ccx33 > cx23 > cpx32 > cx33 > cx53"
    );
}

#[test]
fn what_is_listed_as_sold_out_comes_last_and_keeps_its_order() {
    use Strategy::*;
    let groups = [(Ordered, 5, "cx33! cx43! cpx32"), (Cheapest, 0, "ccx13")];
    assert_eq!(ranked(&groups, 0.0), "cpx32 > ccx13 > cx33! > cx43!");
}

#[test]
fn unpriced_members_follow_in_one_tier_and_gpus_come_after_all() {
    assert_eq!(
        cheapest("cx23+ cx43? cx23?a cx23?b ccx33", 0.0),
        "ccx33 > cx23?a cx23?b cx43? > cx23+"
    );
}

#[test]
fn an_unknown_type_does_not_hold_back_its_group() {
    use Strategy::Ordered;
    let groups = [(Ordered, 0, "typo cx33"), (Ordered, 0, "cx43 ccx33")];
    assert_eq!(ranked(&groups, 0.0), "cx43 typo > cx33 > ccx33");
}

#[test]
fn the_text_matches_each_id_alone_and_has_room_for_any_number_of_tiers() {
    let ranking = Ranking(vec![["1.10".into(), "no".into()].into()]);
    let text = "1000:\n  - \"^1\\\\.10$\"\n  - \"^no$\"\n1:\n  - \".*\"\n";
    assert_eq!(ranking.priorities(), text);

    let text = Ranking(vec![["a".into()].into(); 1200]).priorities();
    assert!(text.starts_with("1201:\n") && text.ends_with("2:\n  - \"^a$\"\n1:\n  - \".*\"\n"));
}

/// The next tier by its definition, which compares each member with all others.
fn best_of(rest: &[&Contender]) -> BTreeSet<MemberId> {
    let mut ordered_groups = BTreeSet::new();
    let mut in_line = rest
        .iter()
        .copied()
        .min_set_by_key(|member| member.precedence());
    in_line.retain(|member| {
        member.strategy == Strategy::Cheapest || ordered_groups.insert(member.group)
    });

    // A member of unknown size cannot be ordered, and must not hold back the rest of its group.
    let (known, mut tier): (Vec<_>, Vec<_>) = in_line
        .into_iter()
        .partition(|member| member.size.is_some());

    let mut rivals = known.into_iter().min_set_by_key(|member| member.category());
    rivals.sort_by(|left, right| left.cost().total_cmp(&right.cost()));
    for (index, contender) in rivals.iter().enumerate() {
        if !rivals[..index].iter().any(|rival| rival.beats(contender)) {
            tier.push(contender);
        }
    }
    tier.into_iter().map(|member| member.id.clone()).collect()
}

proptest! {
    #[test]
    fn the_queue_ranks_as_comparing_all_pairs_does(
        members in prop::collection::vec(
            (0..6usize, 0..6u32, 1..4u64, prop::option::weighted(0.9, 0..40u8), prop::bool::weighted(0.1)),
            0..80,
        ),
        bill in 0.0..80.0,
    ) {
        let mut contenders = Vec::new();
        for (index, (group, cpus, gib, price, is_sold_out)) in members.into_iter().enumerate() {
            let spec = Group {
                strategy: if group < 3 { Strategy::Cheapest } else { Strategy::Ordered },
                priority: i32::from(group == 5),
                ..Group::default()
            };
            let offer = Offer {
                shape: (cpus > 0).then(|| Shape { cpus, memory_bytes: gib << 30, ..Shape::default() }),
                hourly: price.map(f64::from),
                available: Some(!is_sold_out),
                ..Offer::default()
            };
            contenders.push(Contender::new(&index.to_string().into(), (group, &spec), &offer, bill));
        }

        let tied = with_unpriced_sizes_tied(&contenders);
        let mut rest = Vec::from_iter(&tied);
        let mut expected = Vec::new();
        while !rest.is_empty() {
            let tier = best_of(&rest);
            rest.retain(|contender| !tier.contains(&contender.id));
            expected.push(tier);
        }
        prop_assert_eq!(Ranking::of(&contenders), Ranking(expected));
    }

    #[test]
    fn any_sizes_and_prices_rank_each_member_once_and_keep_a_configured_order(
        members in prop::collection::vec((0..3usize, 0..5u32, 0..5u64, prop::option::of(0..9u8)), 0..30),
        bill in 0.0..50.0,
    ) {
        let contender = |(index, &(group, cpus, gib, price)): (usize, &(usize, _, u64, Option<u8>))| {
            let strategy = [Strategy::Cheapest, Strategy::Ordered][group.min(1)];
            let offer = Offer {
                shape: Some(Shape { cpus, memory_bytes: gib << 30, ..Shape::default() }),
                hourly: price.map(f64::from),
                ..Offer::default()
            };
            let spec = Group { strategy, ..Group::default() };
            Contender::new(&format!("{group}-{index:02}").into(), (group, &spec), &offer, bill)
        };
        let contenders: Vec<_> = members.iter().enumerate().map(contender).collect();

        let ranking = Ranking::of(&contenders);

        prop_assert_eq!(ranking.tiers().count(), members.len());
        let ordered = ranking.tiers().filter(|(id, _)| id.starts_with("1-"));
        prop_assert!(ordered.tuple_windows().all(|(a, b)| a.0 < b.0 && a.1 < b.1));
    }
}
