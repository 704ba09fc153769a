//! Reads and writes the API server's objects in etcd, for states that its API cannot set up.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// A client of the JSON gateway of a control plane's etcd.
pub struct Storage {
    client: kube::Client,
}

impl Storage {
    /// The most objects that etcd takes in one transaction.
    pub const BATCH: usize = 128;

    pub(super) fn connect(etcd_url: &str) -> Self {
        let config = kube::Config::new(etcd_url.parse().unwrap());
        Self {
            client: config.try_into().unwrap(),
        }
    }

    /// The stored bytes under a key such as `/registry/pods/default/web`.
    pub async fn get(&self, key: &str) -> Vec<u8> {
        let request = json!({"key": BASE64_STANDARD.encode(key)});
        let reply = self.post("/v3/kv/range", request.to_string()).await;

        let reply: Value = serde_json::from_str(&reply).unwrap();
        let Some(value) = reply["kvs"][0]["value"].as_str() else {
            panic!("etcd has no {key}");
        };
        BASE64_STANDARD.decode(value).unwrap()
    }

    /// Writes up to [`Self::BATCH`] objects by key. The API server reads both JSON and protobuf.
    pub async fn put(&self, objects: &[(String, Vec<u8>)]) {
        // Base64 needs no escaping, and a debug build of a JSON writer would be the slowest part.
        let mut puts = Vec::new();
        for (key, value) in objects {
            let key = BASE64_STANDARD.encode(key);
            let value = BASE64_STANDARD.encode(value);
            puts.push(format!(
                r#"{{"requestPut":{{"key":"{key}","value":"{value}"}}}}"#
            ));
        }

        let transaction = format!(r#"{{"success":[{}]}}"#, puts.join(","));
        self.post("/v3/kv/txn", transaction).await;
    }

    /// Gives a Node an earlier creation time, at which its conditions also began.
    pub async fn backdate_node(&self, mut node: Value, created: &str) {
        node["metadata"]["creationTimestamp"] = created.into();
        for condition in node["status"]["conditions"].as_array_mut().unwrap() {
            condition["lastTransitionTime"] = created.into();
        }

        // The version of a stored object is the revision of its key.
        let metadata = node["metadata"].as_object_mut().unwrap();
        metadata.remove("resourceVersion");

        let key = format!("/registry/minions/{}", metadata["name"].as_str().unwrap());
        self.put(&[(key, node.to_string().into_bytes())]).await;
    }

    async fn post(&self, path: &str, body: String) -> String {
        let request = http::Request::post(path).body(body.into_bytes()).unwrap();
        self.client.request_text(request).await.unwrap()
    }
}
