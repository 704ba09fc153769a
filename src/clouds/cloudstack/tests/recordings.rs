//! Replies that were recorded from a real management server 4.22.1.0.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::clouds::cloudstack::api::{Address, ErrorBody, Offering, Rows, Vm};
use crate::clouds::cloudstack::refusal::{Refusal, Source};
use crate::model::{Class, CloudError};

fn recorded<T: DeserializeOwned>(name: &str) -> T {
    let all = include_str!("../../../../tests/data/cloudstack-4.22.1.0.json");
    let all: Value = serde_json::from_str(all).unwrap();
    T::deserialize(all[name].as_object().unwrap().values().next().unwrap()).unwrap()
}

fn refusal(name: &str, command: &'static str) -> Refusal {
    let body: ErrorBody = recorded(name);
    Refusal {
        source: Source::Request,
        detail: body.cserrorcode,
        ..Refusal::transport(command, body.errorcode.unwrap(), body.errortext)
    }
}

#[test]
fn rows_are_read() {
    let vm = recorded::<Rows<Vm>>("listVirtualMachines").rows.remove(0);
    assert_eq!(
        (&*vm.serviceofferingname, vm.created.is_some()),
        ("Node", true)
    );

    let custom = recorded::<Rows<Offering>>("listServiceOfferings")
        .rows
        .remove(0);
    assert_eq!((&*custom.name, custom.cpunumber), ("Custom", None));

    let addresses = recorded::<Rows<Address>>("listPublicIpAddresses");
    assert!(addresses.count == 4 && addresses.rows[0].issourcenat);
}

#[test]
fn refusals_get_their_class() {
    for (name, command, class, limit) in [
        (
            "vmQuota",
            "deployVirtualMachine",
            Class::Quota,
            Some("user_vm"),
        ),
        (
            "addressQuota",
            "associateIpAddress",
            Class::Quota,
            Some("public_ip"),
        ),
        ("wrongKey", "listZones", Class::Denied, None),
        ("throttled", "listZones", Class::Throttled, None),
    ] {
        let error = CloudError::from(refusal(name, command));
        assert_eq!(
            (error.class, error.limit.as_deref()),
            (class, limit),
            "{name}"
        );
    }
    assert!(refusal("unknownId", "listVirtualMachines").is_unknown_id());

    let wait = refusal("throttled", "listZones").retry_after();
    assert!(wait >= Some(Duration::from_millis(3774)), "{wait:?}");
}
