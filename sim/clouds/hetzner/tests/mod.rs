//! Tests of the simulated Hetzner Cloud, and the helpers with which they call its API.

mod lifecycle;
mod listings;
mod refusals;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request};
use serde_json::{Value, json};

use super::json::merge;
use super::*;

struct Exchange {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Exchange {
    fn error(&self) -> (u16, &str) {
        (
            self.status,
            self.body["error"]["code"].as_str().unwrap_or_default(),
        )
    }

    fn server(&self) -> Id {
        let id = self.body["server"]["id"].as_u64();
        id.unwrap_or_else(|| panic!("no server in {}", self.body))
    }
}

fn cloud() -> Hetzner {
    Hetzner::new(Clock::simulated())
}

async fn wait(seconds: u64) {
    tokio::time::advance(Duration::from_secs(seconds)).await;
}

impl Hetzner {
    fn send_as(&self, token: Option<&str>, method: &str, path: &str, body: String) -> Exchange {
        let mut request = Request::builder().method(method).uri(format!("/v1{path}"));
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(Bytes::from(body)).unwrap();

        let (head, body) = self.answer(&request).into_parts();
        let content_type = head.headers.get("content-type");
        let body = if content_type.is_some_and(|value| value == "application/json") {
            serde_json::from_slice(&body).unwrap()
        } else {
            Value::Null
        };

        Exchange {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        }
    }

    fn send(&self, method: &str, path: &str, body: Value) -> Exchange {
        self.send_as(Some(TOKEN), method, path, body.to_string())
    }

    fn get(&self, path: &str) -> Exchange {
        self.send("GET", path, Value::Null)
    }

    fn delete(&self, plural: &str, id: Id) -> Exchange {
        self.send("DELETE", &format!("/{plural}/{id}"), Value::Null)
    }

    /// Orders a cx23 in fsn1, changed by `changes`.
    fn create(&self, name: &str, changes: Value) -> Exchange {
        let mut order = json!({"name": name, "server_type": "cx23", "location": "fsn1", "image": "ubuntu-24.04"});
        merge(&mut order, &changes);
        self.send("POST", "/servers", order)
    }

    fn act(&self, server: Id, action: &str, body: Value) -> Exchange {
        self.send("POST", &format!("/servers/{server}/actions/{action}"), body)
    }

    fn status(&self, server: Id) -> Value {
        self.get(&format!("/servers/{server}")).body["server"]["status"].take()
    }

    fn outcome(&self, action: &Value) -> Value {
        self.get(&format!("/actions?id={}", action["id"])).body["actions"][0]["status"].take()
    }

    fn names(&self, plural: &str, query: &str) -> Vec<String> {
        let listing = self.get(&format!("/{plural}?{query}"));
        let entries = listing.body[plural].as_array().unwrap().iter();
        entries
            .map(|entry| entry["name"].as_str().unwrap_or("-").to_owned())
            .collect()
    }
}
