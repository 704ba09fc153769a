//! The calls with which the suite sets up and inspects the cloud. They share no code with davit's
//! client, so that a mistake there is not mirrored here.

use std::thread::sleep;
use std::time::Duration;

use bytes::Bytes;
use davit::testing::Api;
use davit::testing::cloudstack::params::Pairs;
use davit::testing::cloudstack::signature;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use serde_json::Value;

use super::{LiveCloud, TARGET};

const PAUSE: Duration = Duration::from_millis(250);
const PAGE_SIZE: usize = 100;
const USER: [&str; 2] = ["api-key", "secret-key"];
const ADMIN: [&str; 2] = ["test-admin-api-key", "test-admin-secret-key"];

/// The body of the reply, or that of the refusal.
pub type Reply = Result<Value, Value>;

impl LiveCloud {
    /// Sends a command, and follows its job if it has one.
    pub fn call(&self, command: &str, params: &[(&str, &str)]) -> Reply {
        self.outcome(self.send(command, params)?)
    }

    /// Sends a command, and repeats it while the account is throttled.
    pub fn send(&self, command: &str, params: &[(&str, &str)]) -> Reply {
        loop {
            match self.send_once(command, params) {
                Err(refusal) if refusal["errorcode"] == 429 => sleep(PAUSE),
                reply => return reply,
            }
        }
    }

    pub fn send_once(&self, command: &str, params: &[(&str, &str)]) -> Reply {
        let mut params = pairs(params);
        if let Some(project) = TARGET.get("project-id") {
            params.insert("projectid".to_owned(), project.to_owned());
        }
        self.exchange(USER, command, params)
    }

    /// Follows the job of a reply, if it has one.
    pub fn outcome(&self, reply: Value) -> Reply {
        let Some(id) = reply["jobid"].as_str() else {
            return Ok(reply);
        };
        loop {
            let mut job = self.send("queryAsyncJobResult", &[("jobid", id)])?;
            match job["jobstatus"].as_u64() {
                Some(0) => sleep(PAUSE),
                Some(1) => return Ok(job["jobresult"].take()),
                _ => return Err(job["jobresult"].take()),
            }
        }
    }

    /// The rows of all pages.
    pub fn list(&self, command: &str, params: &[(&str, &str)]) -> Vec<Value> {
        let size = PAGE_SIZE.to_string();

        let mut rows = Vec::new();
        for number in 1.. {
            let paging = [("page", &*number.to_string()), ("pagesize", &size)];
            let page = self.send(command, &[params, &paging].concat()).unwrap();
            let found = page.as_object().unwrap().values().find_map(Value::as_array);
            rows.extend(found.into_iter().flatten().cloned());
            if found.is_none_or(|found| found.len() < PAGE_SIZE) {
                break;
            }
        }
        rows
    }

    pub(super) fn as_admin(&self, command: &str, params: Pairs) -> Value {
        self.exchange(ADMIN, command, params).unwrap()
    }

    fn exchange(&self, keys: [&str; 2], command: &str, mut params: Pairs) -> Reply {
        let [api_key, secret_key] = keys.map(|key| TARGET.require(key));
        let expires = jiff::Timestamp::now() + Duration::from_secs(600);
        let expires = expires.strftime("%Y-%m-%dT%H:%M:%S+0000").to_string();

        params.extend(pairs(&[
            ("command", command),
            ("response", "json"),
            ("apikey", api_key),
            ("signatureversion", "3"),
            ("expires", &expires),
        ]));
        params.insert("signature".into(), signature::expected(&params, secret_key));

        let mut form = form_urlencoded::Serializer::new(String::new());
        let request = Request::post(Self::BASE_PATH)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.extend_pairs(&params).finish().into());
        let response = self.answer(&request.unwrap());

        let body = body_of(&response);
        if response.status().is_success() {
            Ok(body)
        } else {
            Err(body)
        }
    }
}

pub(super) fn pairs(params: &[(&str, &str)]) -> Pairs {
    let owned = params
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()));
    owned.collect()
}

/// The one value in the envelope.
pub(super) fn body_of(response: &Response<Bytes>) -> Value {
    let envelope: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let body = envelope
        .as_object()
        .and_then(|object| object.values().next());
    body.cloned().unwrap_or_default()
}

/// The field's text, which is empty if the field is absent.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
