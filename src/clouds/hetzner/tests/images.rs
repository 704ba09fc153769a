//! Choosing an image by id, name, label selector or description.

use super::{Rig, problem};
use crate::sim::hetzner::Id;

async fn chosen(rig: &Rig, keys: &str) -> Result<Id, String> {
    let backend = rig.start_with(&[&format!("name: a, {keys}")]).await;
    let image = backend.offers["a"].image.as_ref();
    let image = image.ok_or_else(|| problem(&backend, "a").to_owned())?;
    Ok(super::id(&image.id))
}

#[tokio::test(start_paused = true)]
async fn a_name_gives_the_image_of_the_types_architecture() {
    let rig = Rig::default();
    let backend = rig
        .start_with(&["name: a, machineType: [cx23, cax11], image: Debian-13"])
        .await;

    for (member, architecture) in [("a-cx23-fsn1", "x86"), ("a-cax11-fsn1", "arm")] {
        let machine = backend
            .create(&backend.order_of(member, member))
            .await
            .unwrap();
        let image = &super::server_json(&rig, &machine)["image"];
        assert_eq!(
            [&image["name"], &image["architecture"]],
            ["debian-13", architecture]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_newest_usable_snapshot_wins() {
    let rig = Rig::default();
    let add = |arch| {
        rig.cloud
            .add_snapshot("node image", arch, &[("os", "talos"), ("k8s", "1")])
    };
    let old = add("x86");
    let new = add("x86");
    let arm = add("arm");
    let unready = add("x86");
    rig.cloud.set_snapshot_ready(unready, false);

    for reference in [
        "os=talos",
        "os=talos,k8s",
        "os in (talos,flatcar)",
        "os",
        "node image",
    ] {
        let keys = format!("image: '{reference}'");
        assert_eq!(chosen(&rig, &keys).await, Ok(new), "{reference}");
        assert_eq!(
            chosen(&rig, &format!("{keys}, machineType: cax11")).await,
            Ok(arm)
        );
    }

    assert_eq!(chosen(&rig, &format!("image: {old}")).await, Ok(old));
    for (image, reason) in [
        (arm, "is for arm and cx23 is x86"),
        (unready, "is creating"),
    ] {
        let problem = chosen(&rig, &format!("image: {image}")).await.unwrap_err();
        assert!(problem.contains(reason), "{problem}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_snapshot_is_picked_up_by_the_next_resolve() {
    let rig = Rig::default();
    rig.cloud.add_snapshot("one", "x86", &[("os", "talos")]);
    let mut backend = rig.start_with(&["name: a, image: os=talos"]).await;

    let newer = rig.cloud.add_snapshot("two", "x86", &[("os", "talos")]);
    backend.refresh().await;
    let machine = backend.create(&backend.order("m-1")).await.unwrap();

    assert_eq!(machine.image, Some(newer.to_string().into()));
}

#[tokio::test(start_paused = true)]
async fn alternatives_and_versions_match_whole_descriptions() {
    let rig = Rig::default();
    let wanted = rig.cloud.add_snapshot("capi (new) v1.34.1", "x86", &[]);
    let tenth = rig.cloud.add_snapshot("capi (new) v1.34.10", "x86", &[]);
    let image = "image: ['capi-v{version}', 'capi (new) v{version}']";
    let pinned = format!("{image}, kubernetesVersion: 1.34.1");
    assert_eq!(chosen(&rig, &pinned).await, Ok(wanted));

    let groups = [format!("name: a, {image}"), format!("name: b, {pinned}")];
    let backend = rig.connect_with(&[&groups[0], &groups[1]]);
    let offers = backend.resolve(Some("1.34.10")).await.unwrap().members;

    let images = offers
        .into_values()
        .map(|offer| super::id(&offer.image.unwrap().id));
    assert_eq!(Vec::from_iter(images), [tenth, wanted]);
}

#[tokio::test(start_paused = true)]
async fn a_miss_lists_the_nearest_images() {
    let rig = Rig::default();
    let problem = chosen(&rig, "image: ubuntu-24.4").await.unwrap_err();
    assert!(
        problem.contains(r#"the nearest: "ubuntu-24.04""#),
        "{problem}"
    );

    for reference in ["404", "'os='"] {
        let problem = chosen(&rig, &format!("image: {reference}"))
            .await
            .unwrap_err();
        assert!(problem.starts_with("no image has"), "{problem}");
    }
}
