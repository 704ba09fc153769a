//! Tests of the simulated CloudStack, and the helpers with which they call its API.

mod addresses;
mod cks;
mod protocol;
mod vms;

use std::time::Duration;

use serde_json::{Value, json};

use super::params::Pairs;
use super::*;

type Fields<'a> = &'a [(&'a str, &'a str)];

fn cloud() -> CloudStack {
    CloudStack::new(Clock::simulated())
}

async fn wait(seconds: u64) {
    tokio::time::advance(Duration::from_secs(seconds)).await;
}

/// Joins lists of fields. A later field replaces an earlier one with the same name.
fn pairs(parts: &[Fields]) -> Pairs {
    let fields = parts.iter().copied().flatten();
    fields
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

fn signed(command: &str, fields: Fields) -> Pairs {
    let common = [
        ("command", command),
        ("apikey", API_KEY),
        ("response", "json"),
    ];
    let mut sent = pairs(&[&common, fields]);
    sent.insert("signature".into(), signature::expected(&sent, SECRET_KEY));
    sent
}

fn text<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key]
        .as_str()
        .unwrap_or_else(|| panic!("no {key} in {value}"))
}

#[track_caller]
fn assert_error(error: &Value, code: u16, fragment: &str) {
    assert_eq!(error["errorcode"], code, "{error}");
    assert!(text(error, "errortext").contains(fragment), "{error}");
}

impl CloudStack {
    /// Sends a request, and returns the key and the content of the reply's envelope. It also checks
    /// that the HTTP status agrees with the error code.
    fn exchange(&self, sent: &Pairs, post: bool) -> (String, Value) {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(sent)
            .finish();
        let request = if post {
            Request::post("/client/api")
                .header("content-type", "application/x-www-form-urlencoded")
                .body(Bytes::from(form))
        } else {
            Request::get(format!("/client/api?{form}")).body(Bytes::new())
        };

        let response = self.answer(&request.unwrap());
        let envelope: serde_json::Map<_, _> = serde_json::from_slice(response.body()).unwrap();
        let (key, content) = envelope.into_iter().next().unwrap();
        assert_eq!(
            u64::from(response.status().as_u16()),
            content["errorcode"].as_u64().unwrap_or(200)
        );
        (key, content)
    }

    fn call(&self, command: &str, fields: Fields) -> Value {
        self.exchange(&signed(command, fields), true).1
    }

    fn job(&self, reply: &Value) -> Value {
        self.call("queryAsyncJobResult", &[("jobid", text(reply, "jobid"))])
    }

    /// Waits 20 s, and returns the result of the job that `reply` names.
    async fn result(&self, reply: &Value) -> Value {
        wait(20).await;
        let job = self.job(reply);
        assert_ne!(job["jobstatus"], 0, "{job}");
        job["jobresult"].clone()
    }

    async fn run(&self, command: &str, fields: Fields<'_>) -> Value {
        self.result(&self.call(command, fields)).await
    }

    fn deploy(&self, name: &str, more: Fields) -> Value {
        let basics = [
            ("name", name),
            ("zoneid", &self.zone_id("zone-1")),
            ("serviceofferingid", &self.offering_id("Small Instance")),
            ("templateid", &self.template_id(TEMPLATE)),
        ];
        self.call("deployVirtualMachine", &[&basics, more].concat())
    }

    fn listed(&self, fields: Fields) -> Vec<String> {
        let reply = self.call("listVirtualMachines", fields);
        assert!(reply.get("errorcode").is_none(), "{reply}");
        let vms = reply["virtualmachine"].as_array().into_iter().flatten();
        vms.map(|vm| text(vm, "name").to_owned()).collect()
    }

    fn state(&self, vm: &str) -> Value {
        self.vm(vm).unwrap()["state"].clone()
    }
}
