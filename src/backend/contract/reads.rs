//! The contract of `resolve`, `list`, `changed`, `find` and side resources.

use super::{CLUSTER, Fixture, GROUP, Rig, SimulatedFixture};
use crate::backend::{Find, Unfenced};
use crate::model::{Class, Phase};

pub async fn every_member_gets_an_offer<F: Fixture>() {
    let rig = Rig::<F>::default();
    let backend = rig.start_with(&["name: a", "name: b"]).await;
    assert_eq!(
        Vec::from_iter(backend.offers.keys().map(|id| &**id)),
        ["a", "b"]
    );

    for offer in backend.offers.values() {
        assert_eq!(offer.problem, None);
        let [machine_type, location] = F::pair();
        assert!(offer.machine_type.is(machine_type) && offer.location.is(location));
        assert!(offer.image.is_some());
        let shape = offer.shape.as_ref().unwrap();
        assert!(shape.cpus > 0 && shape.memory_bytes > 0 && shape.disk_bytes > 0);
    }
}

pub async fn an_error_of_one_group_stays_in_its_offers<F: Fixture>() {
    let rig = Rig::<F>::default();
    let groups = [
        "name: good",
        "name: type, machineType: absent",
        "name: place, location: absent",
        "name: image, image: absent",
    ];
    let backend = rig.start_with(&groups).await;

    for member in ["type", "place", "image"] {
        let problem = backend.offers[member].problem.as_ref().expect(member);
        assert_eq!(problem.class, Class::Invalid, "{problem}");
        assert!(problem.message.contains("absent"), "{problem}");
        let refusal = backend.create(&backend.order_of(member, "m-1")).await;
        assert_eq!(refusal.unwrap_err().class, Class::Invalid);
    }

    assert_eq!(rig.cloud.count(F::CREATE), 0);
    assert!(backend.offers["image"].shape.is_some());
    backend.launch(&backend.order("m-1")).await.unwrap();
}

pub async fn only_our_machines_are_visible<F: Fixture>() {
    let rig = Rig::<F>::default();
    let ours = rig.add("ours");
    F::add(&rig.cloud, "orphan", Some((CLUSTER, "removed")));
    let others = [
        ("unmarked", None),
        ("staging", Some(("other-davit-test", GROUP))),
        ("longer", Some(("davit-test-2", GROUP))),
    ];
    let others = others.map(|(name, owner)| (name, F::add(&rig.cloud, name, owner)));

    // This backend has not called `resolve`, because reads must work without it.
    let backend = rig.connect();
    let listed = backend.listed().await;
    assert_eq!(Vec::from_iter(listed.keys()), ["orphan", "ours"]);
    assert_eq!(&*listed["orphan"].group, "removed");
    let machine = &listed["ours"];
    assert_eq!((&*machine.id, &*machine.group), (&*ours, GROUP));
    assert_eq!((machine.phase, machine.adopted), (Phase::Running, false));

    for key in [Find::Id(&ours), Find::Name("ours")] {
        assert_eq!(backend.find(key).await.unwrap().as_ref(), Some(machine));
    }
    assert_eq!(backend.find(Find::Name("our")).await, Ok(None));

    for (name, id) in &others {
        assert_eq!(backend.find(Find::Id(id)).await, Ok(None), "{name}");
        assert_eq!(backend.find(Find::Name(name)).await, Ok(None), "{name}");
    }
}

pub async fn a_delete_between_pages_hides_no_machine<F: SimulatedFixture>() {
    let rig = Rig::<F>::default();
    let names: Vec<String> = (0..F::PAGE_SIZE + 5).map(|n| format!("m-{n:04}")).collect();
    let ids: Vec<String> = names.iter().map(|name| rig.add(name)).collect();
    F::remove_between_pages(&rig.cloud, &ids[0]);

    let listed = rig.connect().listed().await;
    assert_eq!(
        rig.machines().len(),
        names.len() - 1,
        "no second page was read"
    );

    let missing = names[1..].iter().filter(|name| !listed.contains_key(*name));
    assert_eq!(Vec::from_iter(missing), Vec::<&String>::new());
}

pub async fn changes_by_others_are_noticed_cheaply<F: Fixture>() {
    let rig = Rig::<F>::default();
    let first = rig.add("first");
    let second = rig.add("second");
    assert_eq!(rig.connect().changed().await, Ok(true), "nothing is listed");
    let backend = rig.start().await;
    assert_eq!(backend.changed().await, Ok(false));
    assert!(rig.cloud.total_calls() <= 2, "{:?}", rig.cloud.calls());

    let own = backend.launch(&backend.order("own")).await.unwrap();
    assert_eq!(backend.changed().await, Ok(false), "its own create");
    backend.delete(&own, &Unfenced).await.unwrap();
    assert_eq!(backend.changed().await, Ok(false), "its own delete");

    let changes: [&dyn Fn(); 3] = [
        &|| drop(rig.add("third")),
        &|| F::remove(&rig.cloud, &first),
        &|| {
            F::remove(&rig.cloud, &second);
            rig.add("replacement");
        },
    ];
    for change in changes {
        change();
        assert_eq!(backend.changed().await, Ok(true));
        backend.list().await.unwrap();
        assert_eq!(backend.changed().await, Ok(false));
    }
}

pub async fn reads_change_nothing<F: Fixture>() {
    let rig = Rig::<F>::default();
    let running = rig.add("running");
    let stopped = rig.add("stopped");
    F::stop(&rig.cloud, &stopped);
    let before = rig.inventory();
    let backend = rig.start().await;

    backend.changed().await.unwrap();
    backend.find(Find::Id(&running)).await.unwrap();
    backend.find(Find::Name("stopped")).await.unwrap();
    assert_eq!(backend.list_side_resources().await, Ok(Vec::new()));

    assert_eq!(rig.inventory(), before);
}

pub async fn tidying_nothing_costs_nothing<F: Fixture>() {
    let rig = Rig::<F>::default();
    let backend = rig.start().await;
    backend.launch(&backend.order("m-1")).await.unwrap();
    backend.list().await.unwrap();
    rig.cloud.reset_calls();

    backend.tidy().await.unwrap();

    assert_eq!(rig.cloud.total_calls(), 0, "{:?}", rig.cloud.calls());
}
