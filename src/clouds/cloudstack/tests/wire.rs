//! Signatures, errors and providerIDs.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::super::refusal::{Refusal, Source};
use super::super::sign::{Keys, signed_body};
use super::super::{api, claim};
use super::*;
use crate::model::{Claim, Class, CloudError};
use crate::sim::{Api, Fault};

const ID: &str = "915653c4-298b-4d74-bdee-4ced282114f1";

#[test]
fn signatures_match_the_servers() {
    let keys = Keys {
        api: "TestKey-AbC_123".into(),
        secret: "TestSecret-xYz_789".into(),
    };
    for (params, expected) in [
        ("command=listZones", "YrTKk3ndOr+PGxogGHiyabpV3fA="),
        (
            "command=createTags|resourceids=11111111-2222-4333-8444-555555555555|\
             resourcetype=UserVm|tags[0].key=k8s.io/group|tags[0].value=a b*c+d/e=f|\
             signatureversion=3|expires=2027-01-02T03:04:05+0000",
            "+/Ek7hXC/0KebMhMjZ4IQy6JRhY=",
        ),
        (
            "command=deployVirtualMachine|displayname=Größe 日本|details[0].cpuNumber=4|\
             details[0].memory=8192|details[0].Zed=1|userdata=I2Nsb3VkLWNvbmZpZwo+Pj4/Pw==",
            "NW8nKlwiHnWOBYSUsU6+v1m8zZY=",
        ),
        (
            "command=listVirtualMachines|keyword=a~b *",
            "iVsX5t2jsLZ6cFTw/J9nmgUbCXw=",
        ),
    ] {
        let pairs = params.split('|').filter_map(|pair| pair.split_once('='));
        let body = signed_body(&Vec::from_iter(pairs.chain([("response", "json")])), &keys);

        let sent: BTreeMap<_, _> = form_urlencoded::parse(body.as_bytes()).collect();
        assert_eq!(sent["signature"], expected, "{params}");
    }
}

#[test]
fn every_provider_id_form_is_read() {
    let upper = ID.to_uppercase();
    for form in [
        format!("external-cloudstack://{ID}"),
        format!("cloudstack:///{ID}"),
        format!("cloudstack://zone-1/{ID}"),
        format!("cloudstack://{upper}"),
        format!("cloudstack:///'{ID}'"),
        format!("\"cloudstack:///{ID}\""),
        ID.to_owned(),
    ] {
        assert_eq!(claim(&form), Claim::Machine(ID.to_owned()), "{form}");
    }
    let longer = format!("{ID}0");

    for form in ["", "external-cloudstack", "hcloud://12", "a/", &longer] {
        assert_eq!(claim(form), Claim::Nothing, "{form}");
    }
}

proptest! {
    #[test]
    fn the_server_accepts_any_signed_text(
        extra in prop::collection::btree_map(r"[x-zX-Z]\[[0-9]{1,2}\]\.[a-zA-Z/]{1,6}", r"\PC{0,20}|[ -~]{0,20}", 0..6)
    ) {
        let keys = Keys { api: API_KEY.into(), secret: SECRET_KEY.into() };
        let mut params = vec![("command", "listZones"), ("response", "json")];
        params.extend(extra.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let request = http::Request::post(ENDPOINT)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(signed_body(&params, &keys).into());
        let reply = CloudStack::new(Clock::simulated()).answer(&request.unwrap());
        prop_assert_ne!(reply.status(), 401);
    }

    #[test]
    fn only_the_last_segment_claims(
        before in ".{0,30}",
        id in "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
        after in "[^/]{0,20}",
    ) {
        prop_assert_eq!(claim(&format!("{before}/{id}")), Claim::Machine(id.to_lowercase()));
        prop_assert_eq!(claim(&format!("{id}/{after}")), Claim::Nothing);
    }
}

fn error(command: &'static str, source: Source, code: u16, text: &str) -> CloudError {
    let refusal = Refusal::transport(command, code, text);
    Refusal { source, ..refusal }.into()
}

#[test]
fn each_error_has_its_class() {
    use Class::*;
    use Source::{Job, Request, Transport};
    let no_host = "Unable to create a deployment for VM instance";
    let wrapped = format!("Unable to start a VM [x] due to [{no_host}]");

    for (source, code, text, class) in [
        (Request, 400, "use POST", Invalid),
        (Request, 401, "unable to verify user credentials", Denied),
        (Request, 405, "", Invalid),
        (Request, 429, "please retry after [12] ms", Throttled),
        (Request, 430, "malformed", Invalid),
        (
            Request,
            431,
            "already exists in the network domain",
            Invalid,
        ),
        (Request, 432, "not available for user", Denied),
        (Request, 503, "", Unknown),
        (Request, 511, "", Denied),
        (Request, 530, "Internal error executing command", Unknown),
        (Request, 531, "no access", Denied),
        (Request, 532, "", Quota),
        (Request, 533, no_host, OutOfStock),
        (Request, 533, "Unable to acquire Guest IP", NetworkFull),
        (Request, 533, "Insufficient address capacity", NetworkFull),
        (Request, 534, "router unavailable", Failed),
        (Request, 535, "", Quota),
        (Request, 536, "", Unknown),
        (Request, 537, "", Unknown),
        (Job, 533, no_host, OutOfStock),
        (Job, 530, &wrapped, OutOfStock),
        (Job, 530, "start due to INSUFFICIENT CAPACITY", OutOfStock),
        (Job, 530, "Maximum amount of resources of Type", Quota),
        (Job, 530, "Maximum cluster size can not exceed 10", Quota),
        (Job, 530, "something else", Failed),
        (Job, 431, "delete protection", Invalid),
        (Transport, 0, "connection reset", Unknown),
        (Transport, 403, "", Denied),
        (Transport, 404, "", Unknown),
        (Transport, 413, "", Invalid),
        (Transport, 429, "", Throttled),
        (Transport, 533, "", Unknown),
    ] {
        let found = error(DEPLOY, source, code, text).class;
        assert_eq!(found, class, "{source:?} {code} {text}");
    }
    let full = "Maximum number of public IP addresses for account: a has been exceeded.";
    let remedy = error("enableStaticNat", Request, 532, full).message;
    assert!(
        remedy.contains("keep the address quota one above"),
        "{remedy}"
    );

    let snapshot = error(DESTROY, Job, 530, "unbacked up snapshot(s) on ROOT volume");
    assert_eq!(snapshot.class, Throttled);
    assert_eq!(
        error("associateIpAddress", Request, 533, "").class,
        NoAddress
    );
}

#[test]
fn a_quota_names_its_limit() {
    for (which, limit) in [
        ("Type = 'cpu'", Some("cpu")),
        ("Type = 'user_vm', tag = 'null'", Some("user_vm")),
        ("Type = 'cpu', tag = 'fast'", Some("tagged/cpu/fast")),
    ] {
        let text = format!("Maximum amount of resources of {which} for Account is exceeded");
        let found = error(DEPLOY, Source::Request, 535, &text).limit;
        assert_eq!(found.as_deref(), limit);
    }
}

#[test]
fn odd_values_do_not_spoil_a_row() {
    let row = serde_json::json!({
        "id": ID.to_uppercase(),
        "state": "Levitating",
        "created": "2021-09-29T17:50:11+0530",
        "details": {"rootdisksize": "big", "other": 1},
        "isexternalnode": "true",
    });
    let vm: api::Vm = serde_json::from_value(row).unwrap();
    assert_eq!((&*vm.id, vm.state), (ID, api::VmState::Up));
    assert_eq!(vm.created.unwrap().to_string(), "2021-09-29T12:20:11Z");
    assert!(vm.isexternalnode && vm.details.rootdisksize.is_none());
}

#[tokio::test(start_paused = true)]
async fn an_error_with_status_200_or_a_bare_count_is_no_empty_list() {
    for body in [
        r#"{"listvirtualmachinesresponse":{"errorcode":530,"errortext":"x"}}"#,
        r#"{"listvirtualmachinesresponse":{"count":3}}"#,
        r#"{"listvirtualmachinesresponse":[]}"#,
    ] {
        let rig = Rig::default();
        rig.cloud.inject(LIST, Fault::Refuse(200, body.to_owned()));

        let error = rig.connect().list().await.unwrap_err();
        assert_eq!(error.class, Class::Unknown, "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_quotes_the_request_shows_no_secret() {
    let rig = Rig::default();
    let backend = rig.start().await;
    let encoded = super::super::user_data::encode(contract::USER_DATA.as_bytes(), 99).unwrap();
    let body = format!(r#"{{"e":{{"errorcode":431,"errortext":"bad {encoded} of {API_KEY}"}}}}"#);
    rig.cloud.inject(DEPLOY, Fault::Refuse(431, body));

    let error = backend.create(&backend.order("m-1")).await.unwrap_err();
    assert!(
        error.message.ends_with("bad <hidden> of <hidden>"),
        "{error}"
    );
}
