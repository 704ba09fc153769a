//! What all commands share: signatures, errors, the throttle, paging, releases and projects.

use super::*;

#[tokio::test(start_paused = true)]
async fn known_signatures_pass_and_an_unescaped_tilde_does_not() {
    let cloud = cloud();
    cloud.rotate_keys("TestKey-AbC_123", "TestSecret-xYz_789");
    let code = |fields: Fields, signature| {
        let common = [
            ("apikey", "TestKey-AbC_123"),
            ("response", "json"),
            ("signature", signature),
        ];
        [true, false]
            .map(|post| cloud.exchange(&pairs(&[&common, fields]), post).1["errorcode"].as_u64())
    };

    assert_eq!(
        code(&[("command", "listZones")], "YrTKk3ndOr+PGxogGHiyabpV3fA="),
        [None; 2]
    );

    // These two get past the signature, and then name things that do not exist.
    let tags = [
        ("command", "createTags"),
        ("resourceids", "11111111-2222-4333-8444-555555555555"),
        ("resourcetype", "UserVm"),
        ("tags[0].key", "k8s.io/group"),
        ("tags[0].value", "a b*c+d/e=f"),
        ("signatureversion", "3"),
        ("expires", "2027-01-02T03:04:05+0000"),
    ];
    assert_eq!(code(&tags, "+/Ek7hXC/0KebMhMjZ4IQy6JRhY="), [Some(431); 2]);

    let deploy = [
        ("command", "deployVirtualMachine"),
        ("displayname", "Größe 日本"),
        ("details[0].cpuNumber", "4"),
        ("details[0].memory", "8192"),
        ("details[0].Zed", "1"),
        ("userdata", "I2Nsb3VkLWNvbmZpZwo+Pj4/Pw=="),
    ];
    assert_eq!(
        code(&deploy, "NW8nKlwiHnWOBYSUsU6+v1m8zZY="),
        [Some(431); 2]
    );

    let tilde = [("command", "listVirtualMachines"), ("keyword", "a~b *")];
    assert_eq!(code(&tilde, "iVsX5t2jsLZ6cFTw/J9nmgUbCXw="), [None; 2]);
    assert_eq!(code(&tilde, "vVN6lEAk7LGYJKiFQjEKJzVzkUU="), [Some(401); 2]);
    assert_error(
        &cloud.call("listZones", &[]),
        401,
        "unable to verify user credentials",
    );
}

#[tokio::test(start_paused = true)]
async fn requests_expire_and_post_can_be_enforced() {
    let cloud = cloud();
    let until = |expires| [("signatureversion", "3"), ("expires", expires)];
    let passes = |fields: Fields| cloud.call("listZones", fields)["errorcode"] != 401;

    assert!(passes(&until("2027-01-01T01:00:00Z")));
    assert!(!passes(&until("2026-12-31T23:59:59+0000")));
    assert!(!passes(&[("signatureversion", "3")]));
    assert!(passes(&[("expires", "2020-01-01T00:00:00+0000")]));

    cloud.configure(|settings| settings.enforce_post = true);
    let soon = until("2027-01-01T00:10:00+0000");
    assert!(passes(&soon));
    assert!(!passes(&until("2027-01-01T01:00:00Z")));
    assert!(!passes(&[]));
    assert_eq!(
        cloud.exchange(&signed("listZones", &soon), false).1["count"],
        2
    );
    assert_error(
        &cloud.exchange(&signed("createTags", &soon), false).1,
        400,
        "POST",
    );
}

#[tokio::test(start_paused = true)]
async fn errors_come_in_the_right_envelope() {
    let cloud = cloud();
    let outcome = |command, fields| {
        let (key, error) = cloud.exchange(&signed(command, fields), true);
        format!("{key} {}", error["errorcode"])
    };

    assert_eq!(outcome("listzones", &[]), "errorresponse 401");
    assert_eq!(
        outcome("listZones", &[("tags[0]", "x")]),
        "listzonesresponse 430"
    );
    assert_eq!(
        outcome("listZones", &[("name", "a\nb")]),
        "listzonesresponse 431"
    );
    assert_eq!(
        outcome("listZones", &[("ID", "nonsense")]),
        "listzonesresponse 431"
    );
    assert_eq!(
        outcome("listZones", &[("unheard", "of")]),
        "listzonesresponse null"
    );

    cloud.configure(|settings| settings.role = Some(CKS_ROLE));
    assert_eq!(outcome("listNetworks", &[]), "listnetworksresponse null");
    assert_eq!(outcome("listZones", &[]), "listzonesresponse 401");

    cloud.configure(|settings| settings.denied_as_unavailable = true);
    assert_eq!(outcome("listZones", &[]), "errorresponse 432");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_call_does_nothing() {
    let cloud = cloud();
    let interval = Duration::from_secs(1);
    cloud.configure(|settings| settings.throttle = Some(Throttle { calls: 1, interval }));

    assert_eq!(
        cloud.call("listCapabilities", &[])["capability"]["apilimitmax"],
        1
    );
    assert_error(&cloud.deploy("a", &[]), 429, "retry after [1000] ms");
    assert_eq!(cloud.machines(), []);

    wait(1).await;
    assert!(cloud.deploy("a", &[])["id"].is_string());
}

#[tokio::test(start_paused = true)]
async fn pages_are_truncated_silently_and_shift_under_a_deletion() {
    let cloud = cloud();
    let list = |fields| cloud.call("listVirtualMachines", fields);
    assert_eq!(list(&[]), json!({}));

    let ids = ["a", "b", "c", "d", "e"].map(|name| cloud.add_vm(NewVm::new(name)));
    assert!(!ids.is_sorted());

    cloud.configure(|settings| settings.page_limit = 2);
    assert_eq!(cloud.listed(&[]), ["a", "b"]);
    assert_eq!(list(&[])["count"], 5);
    assert_eq!(cloud.listed(&[("pagesize", "-1")]).len(), 5);
    assert_eq!(
        list(&[("page", "4"), ("pagesize", "2")]),
        json!({"count": 5})
    );
    assert_error(&list(&[("page", "1")]), 431, "together");
    assert_error(&list(&[("page", "1"), ("pagesize", "3")]), 431, "value: 2");

    cloud.remove_vm_between_pages("a");
    assert_eq!(
        cloud.listed(&[("page", "1"), ("pagesize", "2")]),
        ["a", "b"]
    );
    assert_eq!(
        cloud.listed(&[("page", "2"), ("pagesize", "2")]),
        ["d", "e"]
    );
}

#[tokio::test(start_paused = true)]
async fn fields_and_parameters_follow_the_release() {
    let cloud = cloud();
    let tiers = || cloud.call("listNetworks", &[("name", "tier")])["count"].clone();
    let templates = || {
        cloud.call(
            "listTemplates",
            &[("templatefilter", "executable"), ("name", TEMPLATE)],
        )
    };
    let gpu =
        || cloud.call("listServiceOfferings", &[("keyword", "gpu")])["serviceoffering"][0].clone();

    assert_eq!(tiers(), 1);
    assert_eq!(templates()["count"], 2, "one row per zone");
    assert_eq!(templates()["template"][0]["arch"], "x86_64");
    assert_eq!(gpu()["gpucount"], 1);

    cloud.configure(|settings| settings.release = Release::V4_17);
    assert_eq!(tiers(), 4);
    assert_eq!(templates()["template"][0].get("arch"), None);
    assert_eq!(gpu().get("gpucount"), None);
    assert_eq!(gpu()["serviceofferingdetails"]["pciDevice"], "Tesla T4");
}

#[tokio::test(start_paused = true)]
async fn shared_templates_need_their_own_filter() {
    let cloud = cloud();
    cloud.add_template(Template {
        access: Access::Shared,
        ..Template::new("lent")
    });
    let list = |filter| {
        cloud.call(
            "listTemplates",
            &[
                ("templatefilter", filter),
                ("name", "lent"),
                ("showunique", "true"),
            ],
        )
    };

    assert_eq!(list("executable"), json!({}));
    assert_eq!(list("sharedexecutable")["count"], 1);
    assert_error(&list("all"), 431, "admin only");
}

#[tokio::test(start_paused = true)]
async fn a_projects_resources_need_its_id() {
    let cloud = cloud();
    let project = cloud.add_project("team");
    let in_project = [("projectid", &*project), ("keypairs", "ops")];
    cloud.hand_over_to_project(&project);

    assert_error(&cloud.deploy("a", &[("keypairs", "ops")]), 431, "key pair");
    assert!(cloud.deploy("a", &in_project)["id"].is_string());
    assert!(cloud.listed(&[("listall", "true")]).is_empty());
    assert_eq!(cloud.listed(&in_project), ["a"]);
    assert_eq!(cloud.listed(&[("projectid", "-1")]), ["a"]);
    assert_eq!(cloud.call("listSSHKeyPairs", &[]), json!({}));
    assert_eq!(
        cloud.call("listSSHKeyPairs", &in_project)["sshkeypair"][0]["name"],
        "ops"
    );
}
