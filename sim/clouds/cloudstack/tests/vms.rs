//! Deploying, destroying, tagging and listing VMs.

use super::*;

const DAY: u64 = 86_400;

#[tokio::test(start_paused = true)]
async fn a_vm_is_stored_stopped_with_its_details_and_then_boots() {
    let cloud = cloud();
    let more = [
        ("details[0].davit/node-group", "a"),
        ("userdata", "aGk="),
        ("tags[0].key", "k"),
        ("tags[0].value", "v"),
    ];

    let reply = cloud.deploy("web", &more);
    let listed =
        || cloud.call("listVirtualMachines", &[("details", "min")])["virtualmachine"][0].clone();
    assert_eq!(listed()["state"], "Stopped");
    assert_eq!(listed()["details"], json!({"davit/node-group": "a"}));
    assert_eq!(listed()["tags"], json!([]));
    assert_eq!(listed()["jobid"], reply["jobid"]);
    assert_eq!(listed().get("serviceofferingid"), None);

    wait(14).await;
    assert_eq!(listed()["state"], "Starting");
    assert_eq!(
        cloud.call("listAsyncJobs", &[("keyword", "DeployVM")])["asyncjobs"][0]["jobinstanceid"],
        reply["id"]
    );

    wait(1).await;
    assert_eq!(listed().get("jobid"), None);
    assert_eq!(cloud.call("listAsyncJobs", &[]), json!({}));
    assert_eq!(
        cloud.job(&reply)["jobresult"]["virtualmachine"]["state"],
        "Running"
    );
    assert_eq!(cloud.machines()[0].user_data, b"hi");
    assert_eq!(cloud.deploy_parameters("web").unwrap()["userdata"], "aGk=");

    wait(DAY).await;
    assert_error(&cloud.job(&reply), 431, "entity does not exist");
}

#[tokio::test(start_paused = true)]
async fn a_bad_deploy_leaves_nothing() {
    let cloud = cloud();
    cloud.add_vm(NewVm::new("taken"));
    let bare = cloud.add_network(Network {
        user_data: false,
        kind: NetworkKind::Shared,
        ..Network::new("bare", "zone-1")
    });
    let constrained = (
        "serviceofferingid",
        &*cloud.offering_id("Constrained Instance"),
    );
    let cpus = ("details[0].cpuNumber", "4");
    let memory = ("details[0].memory", "4096");
    let elsewhere = cloud.network_id("nodes", "zone-2");
    let long = "A".repeat(32_772);

    let cases: [(Fields, u16, &str); 12] = [
        (&[("name", "1st")], 431, "Invalid name"),
        (
            &[("name", "TAKEN")],
            431,
            "already exists in the network domain",
        ),
        (&[("customid", "x")], 531, "custom id"),
        (&[("rootdisksize", "19")], 431, "smaller than template"),
        (&[("userdata", &long)], 431, "max length"),
        (
            &[("userdata", "aGk="), ("networkids", &bare)],
            431,
            "UserData service",
        ),
        (&[("networkids", &elsewhere)], 431, "zone"),
        (&[("securitygroupnames", "nodes")], 431, "security group"),
        (&[("details[0].extraconfig-1", "x")], 431, "extraconfig"),
        (&[constrained, cpus], 431, "Invalid memory"),
        (
            &[constrained, memory, ("details[0].cpuNumber", "17")],
            431,
            "between 2 and 16",
        ),
        (
            &[constrained, cpus, memory, ("details[0].cpuSpeed", "2000")],
            431,
            "not customizable",
        ),
    ];

    let before = cloud.inventory();
    for (fields, code, fragment) in cases {
        assert_error(&cloud.deploy("new", fields), code, fragment);
    }

    assert_eq!(cloud.inventory(), before);
    assert_eq!(
        cloud
            .deploys()
            .iter()
            .filter(|deploy| deploy.failure.is_some())
            .count(),
        cases.len()
    );

    let fixed_disk = (
        "serviceofferingid",
        &*cloud.offering_id("Fixed Disk Instance"),
    );
    cloud.deploy(
        "custom",
        &[constrained, cpus, memory, ("rootdisksize", "50")],
    );
    cloud.deploy(
        "taken",
        &[fixed_disk, ("rootdisksize", "50"), ("networkids", &bare)],
    );

    let sizes: Vec<_> = cloud
        .machines()
        .iter()
        .map(|machine| (machine.cpus, machine.disk_gb))
        .collect();
    assert_eq!(sizes, [(2, 20), (4, 50), (4, 100)]);
}

#[tokio::test(start_paused = true)]
async fn no_capacity_shows_in_the_job_and_leaves_a_vm_in_error() {
    let cloud = cloud();
    cloud.set_sold_out("Small Instance", "zone-1", true);
    cloud.configure(|settings| settings.quota.vms = Some(1));

    for (name, wording, code, fragment) in [
        (
            "a",
            NoCapacity::Plain,
            533,
            "Unable to create a deployment for",
        ),
        (
            "b",
            NoCapacity::Wrapped,
            530,
            "Unable to create a deployment for",
        ),
        ("c", NoCapacity::Vague, 530, "insufficient capacity"),
    ] {
        cloud.configure(|settings| settings.no_capacity = wording);
        let reply = cloud.deploy(name, &[]);
        assert_error(&cloud.result(&reply).await, code, fragment);
        assert_eq!(cloud.job(&reply)["jobresultcode"], 530);
        assert_eq!(cloud.state(name), "Error");
    }

    let first = &cloud.deploys()[0];
    let failed_at = first.failure.as_ref().unwrap().at;
    assert_eq!(failed_at.duration_since(first.at).as_secs(), 2);

    let id = first.vm.as_deref().unwrap();
    assert_error(
        &cloud.run("startVirtualMachine", &[("id", id)]).await,
        530,
        "Error",
    );
    cloud.run("destroyVirtualMachine", &[("id", id)]).await;
    assert_eq!(cloud.state("a"), "Expunging");

    wait(DAY).await;
    assert_eq!(cloud.machines(), []);
}

#[tokio::test(start_paused = true)]
async fn quotas_and_full_networks_refuse() {
    let cloud = cloud();
    let tiny = cloud.add_network(Network {
        capacity: 1,
        ..Network::new("tiny", "zone-1")
    });
    let on_tiny = [("networkids", &*tiny)];

    cloud.result(&cloud.deploy("a", &on_tiny)).await;
    assert_error(
        &cloud.deploy("b", &on_tiny),
        530,
        "Internal error executing command",
    );

    cloud.configure(|settings| settings.release = Release::V4_17);
    assert_error(&cloud.deploy("b", &on_tiny), 533, "address");

    let on_nodes = [("networkids", &*cloud.network_id("nodes", "zone-1"))];
    cloud.configure(|settings| settings.quota.cpus = Some(3));
    assert_error(&cloud.deploy("b", &on_nodes), 535, "Type = 'cpu'");

    cloud.configure(|settings| settings.quota_in_job = true);
    assert_error(
        &cloud.result(&cloud.deploy("b", &on_nodes)).await,
        535,
        "Type = 'cpu'",
    );
}

#[tokio::test(start_paused = true)]
async fn destroy_keeps_data_disks_and_the_name_until_expunge() {
    let cloud = cloud();
    let vm = cloud.add_vm(NewVm::new("a"));
    let id = ("id", &*vm);
    let expunge = ("expunge", "true");
    let kept = cloud.attach_volume(&vm, "pvc", 10);
    let named = cloud.attach_volume(&vm, "scratch", 10);

    assert_error(
        &cloud.run("destroyVirtualMachine", &[id, expunge]).await,
        530,
        "expunge",
    );

    cloud.protect_vm(&vm, true);
    assert_error(
        &cloud.run("destroyVirtualMachine", &[id]).await,
        431,
        "delete protection",
    );
    assert_eq!(cloud.state("a"), "Running");

    cloud.protect_vm(&vm, false);
    cloud
        .run("destroyVirtualMachine", &[id, ("volumeids", &named)])
        .await;
    assert_eq!(
        cloud.volumes(),
        [Volume {
            id: kept,
            name: "pvc".into(),
            vm: None
        }]
    );
    assert!(cloud.listed(&[id]).is_empty());
    assert_error(&cloud.deploy("a", &[]), 431, "already exists");
    assert_eq!(
        cloud.run("destroyVirtualMachine", &[id]).await["virtualmachine"]["state"],
        "Destroyed"
    );

    cloud.configure(|settings| {
        settings.may_expunge = true;
        settings.may_view_destroyed = true;
    });
    assert_eq!(cloud.listed(&[]), ["a"]);
    assert!(cloud.listed(&[("state", "Present")]).is_empty());

    cloud.run("destroyVirtualMachine", &[id, expunge]).await;
    assert!(cloud.listed(&[id]).is_empty());
    assert_error(
        &cloud.run("destroyVirtualMachine", &[id]).await,
        431,
        "Unable to find UUID",
    );
    assert!(cloud.deploy("a", &[])["id"].is_string());
}

#[tokio::test(start_paused = true)]
async fn a_destroy_waits_for_the_deploy() {
    let cloud = cloud();
    let deploy = cloud.deploy("a", &[]);
    let destroy = cloud.call("destroyVirtualMachine", &[("id", text(&deploy, "id"))]);

    wait(10).await;
    assert_eq!(cloud.job(&destroy)["jobstatus"], 0);
    assert_eq!(
        cloud.result(&destroy).await["virtualmachine"]["state"],
        "Destroyed"
    );
    assert_eq!(cloud.job(&deploy)["jobstatus"], 1);
}

#[tokio::test(start_paused = true)]
async fn only_the_requested_number_of_jobs_fail() {
    let cloud = cloud();
    let vm = cloud.add_vm(NewVm {
        state: VmState::Stopped,
        ..NewVm::new("a")
    });

    cloud.fail_jobs("startVirtualMachine", 1, 534, "router down");
    assert_error(
        &cloud.run("startVirtualMachine", &[("id", &vm)]).await,
        534,
        "router down",
    );
    assert_eq!(cloud.state("a"), "Stopped");

    cloud.run("startVirtualMachine", &[("id", &vm)]).await;
    assert_eq!(cloud.state("a"), "Running");
}

#[tokio::test(start_paused = true)]
async fn tags_are_all_or_nothing_and_filters_are_loose() {
    let cloud = cloud();
    let vm = cloud.add_vm(NewVm::new("web-1").tag("old", "x").detail("secret", "s"));
    cloud.add_vm(NewVm::new("web-10").tag("new", "y"));
    let target = [("resourceids", &*vm), ("resourcetype", "UserVm")];
    let tags = [
        ("tags[0].key", "new"),
        ("tags[0].value", "y"),
        ("tags[1].key", "old"),
        ("tags[1].value", "x"),
    ];
    let both = [&target[..], &tags].concat();

    assert_error(&cloud.run("createTags", &both).await, 530, "already on");
    assert_eq!(cloud.listed(&tags[..2]), ["web-10"]);
    assert_eq!(cloud.listed(&tags), ["web-1", "web-10"]);

    cloud.run("deleteTags", &target).await;
    assert_eq!(
        cloud.run("createTags", &both).await,
        json!({"success": true})
    );
    assert_eq!(cloud.call("listTags", &[("resourceid", &vm)])["count"], 2);

    assert_eq!(cloud.listed(&[("name", "WEB-1")]), ["web-1"]);
    assert_eq!(cloud.listed(&[("keyword", "w%b_10")]), ["web-10"]);

    cloud.configure(|settings| settings.hidden_details = ["secret".into()].into());
    assert_eq!(
        cloud.call("listVirtualMachines", &[("id", &vm)])["virtualmachine"][0]["details"],
        json!({})
    );
}

#[tokio::test(start_paused = true)]
async fn listings_can_lag_but_not_by_id() {
    let cloud = cloud();
    cloud.add_vm(NewVm::new("old"));
    cloud.configure(|settings| settings.listing_lag = Duration::from_secs(5));
    cloud.remove_vm("old");
    let reply = cloud.deploy("new", &[]);

    wait(4).await;
    assert_eq!(cloud.listed(&[]), ["old"]);
    assert_eq!(cloud.listed(&[("id", text(&reply, "id"))]), ["new"]);

    wait(1).await;
    assert_eq!(cloud.listed(&[]), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_month_of_churn_leaves_only_the_last_day() {
    let cloud = cloud();

    for hour in 0..30 * 24 {
        let reply = cloud.deploy(&format!("vm-{hour}"), &[]);
        cloud.call("destroyVirtualMachine", &[("id", text(&reply, "id"))]);
        wait(3600).await;
    }

    let world = cloud.world();
    assert_eq!(
        (world.vms.len(), world.host_names.len(), world.jobs.len()),
        (24, 24, 48)
    );
    assert_eq!(world.networks[0].item.issued, 25);
}
