//! The contract of `create`, `finish` and `delete`, in a cloud that is reachable.

use std::cmp::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use super::{A_WHILE, CLUSTER, Fixture, GROUP, Rig, USER_DATA, persist};
use crate::backend::{Fence, Find, Result, Unfenced};
use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL};
use crate::model::{Class, CloudError, Phase};
use crate::sim::{Api, Fault};

pub async fn a_machine_is_created_labelled_and_deleted<F: Fixture>() {
    let rig = Rig::<F>::default();
    let before = rig.inventory();
    let backend = rig.start().await;
    let mut order = backend.order("m-1");
    order.replaces = Some("m-0".into());

    let accepted = backend.create(&order).await.unwrap();
    assert_eq!(accepted.phase, Phase::Unfinished);
    let made = rig.cloud.machines().remove(0);
    assert_eq!((&*made.id, &*made.name), (&*accepted.id, "m-1"));
    assert_eq!(made.labels[CLUSTER_LABEL], CLUSTER);
    assert_eq!(made.labels[GROUP_LABEL], GROUP);
    assert_eq!(made.user_data, USER_DATA.as_bytes());

    let machine = backend.finish_in_time(&accepted).await.unwrap();
    assert_eq!(rig.machines(), [("m-1".to_owned(), true)]);
    assert_eq!((machine.phase, &*machine.group), (Phase::Running, GROUP));
    let offer = &backend.offers[GROUP];
    assert_eq!(order.group.member_of(&machine), Some(order.member.clone()));
    assert_eq!(machine.image, offer.image.clone().map(|image| image.id));
    assert_eq!(machine.replaces, order.replaces);
    let attachments = machine.attachments.clone().unwrap_or_default();
    assert!(
        offer
            .attachments
            .iter()
            .all(|wanted| attachments.contains(wanted))
    );
    assert_eq!(machine.user_data_hash, Some(order.user_data.fingerprint));
    assert_eq!(backend.listed().await["m-1"], machine);

    backend.delete(&machine, &Unfenced).await.unwrap();
    assert_eq!(backend.find(Find::Id(&machine.id)).await, Ok(None));
    assert!(backend.listed().await.is_empty());
    assert_eq!(rig.inventory(), before);
}

pub async fn a_renamed_group_keeps_its_machines<F: Fixture>() {
    let rig = Rig::<F>::default();
    let before = rig.inventory();
    let backend = rig.start().await;
    backend.launch(&backend.order("m-1")).await.unwrap();

    let renamed = format!("name: new, formerNames: {GROUP}");
    let backend = rig.start_with(&[&renamed]).await;
    let machine = &backend.listed().await["m-1"];
    assert_eq!(&*machine.group, "new");

    backend.delete(machine, &Unfenced).await.unwrap();
    assert_eq!(rig.inventory(), before);
}

pub async fn repeats_are_harmless<F: Fixture>() {
    let rig = Rig::<F>::default();
    let backend = rig.start().await;
    let other = rig.start().await;
    let order = backend.order("m-1");
    let accepted = backend.create(&order).await.unwrap();

    for backend in [&backend, &other] {
        assert_eq!(backend.create(&order).await.unwrap().id, accepted.id);
    }

    for backend in [&backend, &backend, &other] {
        let finished = backend.finish_in_time(&accepted).await.unwrap();
        assert_eq!(finished.phase, Phase::Running);
        assert_eq!(backend.create(&order).await.unwrap().id, accepted.id);
    }
    assert_eq!(rig.machines(), [("m-1".to_owned(), true)]);

    for backend in [&backend, &backend, &rig.connect()] {
        assert_eq!(backend.delete(&accepted, &Unfenced).await, Ok(()));
        assert_eq!(rig.machines(), []);
    }
}

pub async fn a_lost_reply_makes_one_machine<F: Fixture>() {
    let late = Duration::from_secs(40);
    for fault in [
        Fault::LostReply,
        Fault::LateReply(late),
        Fault::LateRequest(late),
    ] {
        let rig = Rig::<F>::default();
        let backend = rig.start().await;
        let order = backend.order("m-1");

        rig.cloud.inject(F::CREATE, fault.clone());
        let error = backend.create(&order).await.unwrap_err();
        assert_eq!(error.class, Class::Unknown, "{fault:?}");

        let machine = match backend.find(Find::Name("m-1")).await.unwrap() {
            Some(machine) => machine,
            None => backend.create(&order).await.unwrap(),
        };
        backend.finish_in_time(&machine).await.unwrap();
        sleep(A_WHILE).await;
        assert_eq!(rig.machines(), [("m-1".to_owned(), true)], "{fault:?}");
    }
}

pub async fn a_foreign_machine_of_the_same_name_is_not_taken<F: Fixture>() {
    for owner in [None, Some(("other-davit-test", GROUP))] {
        let rig = Rig::<F>::default();
        let foreign = F::add(&rig.cloud, "m-1", owner);
        let backend = rig.start().await;

        match backend.create(&backend.order("m-1")).await {
            Ok(machine) => assert_ne!(*machine.id, *foreign),
            Err(error) => assert!(!error.class.is_transient(), "{error}"),
        }
    }
}

/// The old backend dies just after each of its calls in turn. The new one comes at once, or late.
pub async fn a_new_backend_goes_on_from_any_moment<F: Fixture>() {
    for downtime in [Duration::ZERO, A_WHILE] {
        for last_call in 1.. {
            let rig = Rig::<F>::default();
            let old = rig.start().await;
            let mut calls = 0;
            rig.cloud.choose_faults(move |_| {
                calls += 1;
                match calls.cmp(&last_call) {
                    Ordering::Less => None,
                    Ordering::Equal => Some(Fault::LostReply),
                    Ordering::Greater => Some(Fault::Unreachable),
                }
            });

            if old.launch(&old.order("m-1")).await.is_ok() {
                break;
            }
            rig.cloud.choose_faults(|_| None);
            sleep(downtime).await;

            let new = rig.start().await;
            let listed = new.listed().await;
            let case = format!("after call {last_call}");
            assert_eq!(listed.len(), rig.machines().len(), "{case}");
            for machine in listed.values() {
                if machine.phase == Phase::Unfinished {
                    let finished = persist(|| new.finish_in_time(machine)).await;
                    assert_eq!(
                        finished.map(|machine| machine.phase),
                        Ok(Phase::Running),
                        "{case}"
                    );
                }
                assert_eq!(rig.machines(), [("m-1".to_owned(), true)], "{case}");
            }
        }
    }
}

pub async fn stopped_machines_stay_stopped<F: Fixture>() {
    let rig = Rig::<F>::default();
    let old = rig.add("old");
    let maker = rig.start().await;
    let accepted = maker.create(&maker.order("new")).await.unwrap();
    maker.finish_in_time(&accepted).await.unwrap();
    F::stop(&rig.cloud, &old);
    F::stop(&rig.cloud, &accepted.id);

    for _ in 0..2 {
        for backend in [&maker, &rig.start().await] {
            for (name, mut machine) in backend.listed().await {
                assert_eq!(machine.phase, Phase::Stopped, "{name}");
                // The caller's view may be out of date.
                machine.phase = Phase::Unfinished;
                for backend in [backend, &rig.connect()] {
                    match backend.finish_in_time(&machine).await {
                        Ok(machine) => assert_eq!(machine.phase, Phase::Stopped, "{name}"),
                        Err(error) => assert!(error.class.is_transient(), "{name}: {error}"),
                    }
                }
            }
            backend.tidy().await.unwrap();
        }

        sleep(Duration::from_secs(2 * 3600)).await;
        let stopped = ["old", "new"].map(|name| (name.to_owned(), false));
        assert_eq!(rig.machines(), stopped);
    }
}

pub async fn a_vanished_machine_is_gone<F: Fixture>() {
    let rig = Rig::<F>::default();
    let backend = rig.start().await;
    let machine = backend.create(&backend.order("m-1")).await.unwrap();
    F::remove(&rig.cloud, &machine.id);

    let error = backend.finish_in_time(&machine).await.unwrap_err();

    assert_eq!(error.class, Class::Gone, "{error}");
    assert_eq!(backend.find(Find::Id(&machine.id)).await, Ok(None));
    assert_eq!(backend.delete(&machine, &Unfenced).await, Ok(()));
}

pub async fn a_machine_that_is_no_longer_ours_is_not_deleted<F: Fixture>() {
    let rig = Rig::<F>::default();
    let id = rig.add("m-1");
    let backend = rig.start().await;
    let machine = backend.listed().await.remove("m-1").unwrap();
    F::disown(&rig.cloud, &id);
    let before = rig.inventory();

    let error = backend.delete(&machine, &Unfenced).await.unwrap_err();

    // If the delete succeeded, davit would remove the machine's Node from the cluster.
    assert!(!error.class.is_transient());
    assert_eq!(rig.cloud.count(F::DELETE), 0);
    assert_eq!(rig.inventory(), before);
    assert_eq!(backend.find(Find::Id(&id)).await, Ok(None));
}

pub async fn a_protected_machine_stays<F: Fixture>() {
    let rig = Rig::<F>::default();
    F::protect(&rig.cloud, &rig.add("m-1"));
    let backend = rig.start().await;
    let machine = backend.listed().await.remove("m-1").unwrap();

    assert!(machine.undeletable.is_some());
    let error = backend.delete(&machine, &Unfenced).await.unwrap_err();
    assert!(!error.class.is_transient(), "{error}");
    assert_eq!(rig.machines(), [("m-1".to_owned(), true)]);
}

/// The fence comes after every other call, since a slow one would make its answer stale.
pub async fn a_delete_asks_its_fence_last<F: Fixture>() {
    struct Shut<'a>(&'a (dyn Fn() + Sync));

    #[async_trait]
    impl Fence for Shut<'_> {
        async fn check(&self) -> Result<()> {
            self.0();
            Err(CloudError::new(Class::Unknown, "the fence is shut"))
        }
    }

    let rig = Rig::<F>::default();
    rig.add("m-1");
    let backend = rig.start().await;
    let machine = backend.listed().await.remove("m-1").unwrap();
    let before = rig.inventory();
    let cloud = rig.cloud.clone();

    let fence = Shut(&|| cloud.reset_calls());
    let error = backend.delete(&machine, &fence).await.unwrap_err();

    assert_eq!(error.message, "the fence is shut");
    assert_eq!(rig.cloud.total_calls(), 0);
    assert_eq!(rig.inventory(), before);
}
