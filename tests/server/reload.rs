//! Config, user data and credentials change under a running davit.

use anyhow::ensure;
use davit::testing::{Api, cloudstack};

use crate::process::assert_holds;
use crate::site::{CONFIG, Site, cloudstack_config};
use support::eventually;

const KEPT: &str = "keeping the last good version";

#[tokio::test]
async fn a_symlink_swap_brings_config_user_data_and_token() {
    let mut site = Site::new().await;
    let davit = site.start(&[]).await;
    let mut autoscaler = davit.autoscaler().await;

    let config = site.file(CONFIG).replace("maxSize: 50", "maxSize: 7");
    site.hetzner.set_token("rotated");
    site.swap(&[
        (CONFIG, &config),
        ("user-data", "# second\n"),
        ("token", "rotated\n"),
    ]);
    davit.logs("reloaded").await;

    assert_eq!(autoscaler.groups().await[0].max_size, 7);
    autoscaler.increase("general", 1).await.unwrap();
    assert_eq!(site.servers(1).await[0].user_data, b"# second\n");
    assert_eq!(davit.lines("reloaded").len(), 1);
}

#[tokio::test]
async fn new_cloudstack_keys_alone_are_noticed() {
    let mut site = Site::new().await;
    site.swap(&[(CONFIG, &cloudstack_config())]);
    let davit = site.start(&[]).await;
    let mut autoscaler = davit.autoscaler().await;

    site.cloudstack.rotate_keys("new-key", "new-secret");
    let keys = (site.file("cloud-config"))
        .replace(cloudstack::API_KEY, "new-key")
        .replace(cloudstack::SECRET_KEY, "new-secret");
    site.swap(&[("cloud-config", &keys)]);
    davit.logs("reloaded").await;

    autoscaler.refresh().await;
    autoscaler.increase("general", 1).await.unwrap();
    eventually("a VM", async || {
        ensure!(site.cloudstack.machines().len() == 1);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_bad_version_is_reported_and_the_last_good_one_stays() {
    let mut site = Site::new().await;
    let mut davit = site.start(&[]).await;
    let mut autoscaler = davit.autoscaler().await;
    let good = site.file(CONFIG).to_owned();
    let smaller = good.replace("maxSize: 50", "maxSize: 7");

    for (from, to, complaint) in [
        ("machineType", "machineTyp", "machineTyp"),
        ("cluster: test", "cluster: other", "`cluster` has changed"),
        ("File: user-data", "File: absent", "cannot read absent"),
    ] {
        site.swap(&[(CONFIG, &smaller.replace(from, to))]);
        davit.process.signal("HUP");
        assert_holds(&davit.logs(complaint).await, KEPT);
        assert_holds(&davit.get("/status").await.1, complaint);
        assert_eq!(autoscaler.groups().await[0].max_size, 50);
    }

    // The file that was missing is watched too.
    site.swap(&[("absent", "# found\n")]);
    davit.logs("reloaded").await;
    assert_eq!(autoscaler.groups().await[0].max_size, 7);
}

#[tokio::test]
async fn sighup_reloads_files_that_have_not_changed() {
    let site = Site::new().await;
    let mut davit = site.start(&[]).await;
    for nth in 1..=2 {
        davit.process.signal("HUP");
        assert_holds(&davit.logs_nth(nth, "reloaded").await, "config");
    }
    davit.autoscaler().await;
}
