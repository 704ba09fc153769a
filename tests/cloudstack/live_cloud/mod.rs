//! Puts a real CloudStack behind the interface of the simulated clouds, for the suite that
//! `tests/cloudstack/run` starts. It records what the tests create, and removes that when dropped.
//!
//! The suite has one part in the backend's unit tests and one in the end-to-end tests. Both include
//! this module by its path.

mod calls;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use davit::testing::cloudstack::params::{Pairs, decode};
use davit::testing::{Api, SimMachine};
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::Value;

pub use calls::text;
use calls::{Reply, body_of, pairs};
pub use target::TARGET;
use target::{Server, block_on};

/// On a real cloud the tests share names and quotas, so they take turns.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub struct LiveCloud {
    server: Server,
    changes: Mutex<Changes>,
    _turn: Option<tokio::sync::MutexGuard<'static, ()>>,
}

/// What the test has done to the cloud, all of which is undone at its end.
#[derive(Default)]
struct Changes {
    /// The VMs by id, each with its user data once that has been read.
    vms: BTreeMap<String, Option<Vec<u8>>>,
    addresses: BTreeSet<String>,
    /// The admin calls that restore the settings.
    undo: Vec<(&'static str, Pairs)>,
}

impl LiveCloud {
    pub fn open() -> Self {
        let turn = if TARGET.is_simulated {
            None
        } else {
            Some(block_on(ONE_AT_A_TIME.lock()))
        };

        Self {
            server: TARGET.server(),
            changes: Mutex::default(),
            _turn: turn,
        }
    }

    /// The id of the resource that the setting `key` names, among the rows that `command` lists.
    pub fn id_of(&self, command: &str, key: &str) -> String {
        let wanted = TARGET.require(key);
        let mut params = Vec::new();
        if command == "listTemplates" {
            params.push(("templatefilter", "executable"));
        }

        let rows = self.list(command, &params);
        let Some(row) = rows
            .iter()
            .find(|row| row["name"] == wanted || row["id"] == wanted)
        else {
            panic!("{key}: the cloud has no {wanted:?}");
        };
        text(&row["id"])
    }

    /// The parameters of a deploy with the usual zone, offering, template and network.
    pub fn usual_vm(&self) -> Vec<(&'static str, String)> {
        vec![
            ("zoneid", self.id_of("listZones", "test-zone")),
            (
                "serviceofferingid",
                self.id_of("listServiceOfferings", "test-offering"),
            ),
            ("templateid", self.id_of("listTemplates", "test-template")),
            ("networkids", self.id_of("listNetworks", "test-network")),
        ]
    }

    pub fn vms(&self) -> Vec<Value> {
        let details = ("details", "servoff,tmpl,nics");
        self.list("listVirtualMachines", &[details, ("state", "Present")])
    }

    pub fn addresses(&self) -> Vec<Value> {
        self.list("listPublicIpAddresses", &[])
    }

    /// One line for each VM and address of the account or project.
    pub fn inventory(&self) -> String {
        let fields = ["name", "ipaddress", "state", "isstaticnat", "tags"];
        let rows = [self.vms(), self.addresses()].concat();
        let line = |row: &Value| fields.map(|field| row[field].to_string()).join(" ") + "\n";

        let sorted_lines: BTreeSet<String> = rows.iter().map(line).collect();
        sorted_lines.into_iter().collect()
    }

    /// Sets a limit of the account or project until the end of the test.
    pub fn limit(&self, resource_type: &str, max: i64) {
        let mut params = pairs(&[("resourcetype", resource_type)]);

        // An ordinary user sees the account's limits whatever project is named, so it takes the admin
        // to read those of a project.
        let own = match TARGET.get("project-id") {
            Some(project) => {
                params.insert("projectid".to_owned(), project.to_owned());
                self.as_admin("listResourceLimits", params.clone())["resourcelimit"][0].take()
            }
            None => {
                let mut limits =
                    self.list("listResourceLimits", &[("resourcetype", resource_type)]);
                let own = limits.remove(0);
                params.extend(["account", "domainid"].map(|key| (key.to_owned(), text(&own[key]))));
                own
            }
        };

        let change = [own["max"].to_string(), max.to_string()];
        self.change("updateResourceLimit", params, "max", change);
    }

    /// Adds to a global list until the end of the test.
    pub fn extend_setting(&self, name: &str, more: &str) {
        let params = pairs(&[("name", name)]);
        let found = self.as_admin("listConfigurations", params.clone());
        let old = text(&found["configuration"][0]["value"]);
        let new = format!("{old},{more}");
        self.change("updateConfiguration", params, "value", [old, new]);
    }

    /// Changes the parameter `key` from the first of `values` to the second, and records the way back.
    fn change(&self, command: &'static str, params: Pairs, key: &str, values: [String; 2]) {
        let [old, new] = values.map(|value| {
            let mut params = params.clone();
            params.insert(key.to_owned(), value);
            params
        });
        self.changes.lock().undo.push((command, old));
        self.as_admin(command, new);
    }

    /// Records the VM or address that a call has created.
    fn record(&self, sent: &Pairs, reply: &Value) {
        match sent.get("command").map(String::as_str) {
            Some("deployVirtualMachine") => {
                for id in self.deployed_ids(sent, reply) {
                    self.changes.lock().vms.insert(id, None);
                }
            }
            Some("associateIpAddress" | "reserveIpAddress") => {
                if let Some(id) = reply["id"].as_str().or(reply["ipaddress"]["id"].as_str()) {
                    self.changes.lock().addresses.insert(id.to_owned());
                }
            }
            _ => {}
        }
    }

    fn deployed_ids(&self, sent: &Pairs, reply: &Value) -> Vec<String> {
        if let Some(id) = reply["id"].as_str() {
            return vec![id.to_owned()];
        }
        if reply["errorcode"] != 530 {
            return Vec::new();
        }

        // A deploy that is refused with an internal error can leave a VM too.
        let mut vms = self.vms();
        vms.retain(|vm| vm["name"] == sent["name"] && vm["state"] == "Error");
        vms.iter().map(|vm| text(&vm["id"])).collect()
    }

    fn user_data(&self, id: &str) -> Vec<u8> {
        if let Some(Some(known)) = self.changes.lock().vms.get(id) {
            return known.clone();
        }

        // The call fails if the VM has been deleted since it was listed.
        let reply = self.call("getVirtualMachineUserData", &[("virtualmachineid", id)]);
        let encoded = text(&reply.unwrap_or_default()["virtualmachineuserdata"]["userdata"]);
        let bytes = BASE64_STANDARD.decode(encoded).unwrap();

        let mut changes = self.changes.lock();
        changes.vms.insert(id.to_owned(), Some(bytes.clone()));
        bytes
    }

    fn created_vms(&self) -> Vec<Value> {
        let mut vms = self.vms();
        vms.retain(|vm| self.changes.lock().vms.contains_key(&text(&vm["id"])));
        vms
    }

    /// Returns the refusals.
    fn destroy_created_vms(&self) -> Vec<Value> {
        let mut refusals = Vec::new();
        for batch in self.created_vms().chunks(20) {
            // All destroys of a batch are sent before the first is awaited.
            let replies: Vec<Reply> = batch.iter().map(|vm| self.send_destroy(vm)).collect();
            for reply in replies {
                refusals.extend(reply.and_then(|accepted| self.outcome(accepted)).err());
            }
        }
        refusals
    }

    fn send_destroy(&self, vm: &Value) -> Reply {
        let id = text(&vm["id"]);
        if vm["deleteprotection"] == true {
            let params = [("id", &*id), ("deleteprotection", "false")];
            self.call("updateVirtualMachine", &params)?;
        }
        self.send("destroyVirtualMachine", &[("id", &id), ("expunge", "true")])
    }

    /// Returns the refusals.
    fn release_created_addresses(&self) -> Vec<Value> {
        let mut refusals = Vec::new();
        for address in self.addresses() {
            let id = text(&address["id"]);
            if !self.changes.lock().addresses.contains(&id) {
                continue;
            }

            let command = if address["state"] == "Reserved" {
                "releaseIpAddress"
            } else {
                "disassociateIpAddress"
            };
            refusals.extend(self.call(command, &[("id", &id)]).err());
        }
        refusals
    }
}

impl Api for LiveCloud {
    const BASE_PATH: &'static str = "/client/api";

    fn operation(&self, request: &Request<Bytes>) -> String {
        decode(request).remove("command").unwrap_or_default()
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let response = self.server.answer(request);
        self.record(&decode(request), &body_of(&response));
        response
    }

    /// Lists only the VMs that the test has created.
    fn machines(&self) -> Vec<SimMachine> {
        let machine = |vm: Value| SimMachine {
            id: text(&vm["id"]),
            name: text(&vm["name"]),
            machine_type: text(&vm["serviceofferingname"]),
            location: text(&vm["zonename"]),
            location_id: text(&vm["zoneid"]),
            image: text(&vm["templatename"]),
            running: vm["state"] == "Running",
            arm: vm["arch"] == "aarch64",
            cpus: vm["cpunumber"].as_u64().unwrap_or_default() as u32,
            memory_mib: vm["memory"].as_u64().unwrap_or_default(),
            // Only an admin is shown the size.
            disk_gb: 20,
            labels: serde_json::from_value(vm["details"].clone()).unwrap_or_default(),
            user_data: self.user_data(&text(&vm["id"])),
        };

        self.created_vms().into_iter().map(machine).collect()
    }
}

impl Drop for LiveCloud {
    fn drop(&mut self) {
        let undo = std::mem::take(&mut self.changes.lock().undo);
        for (command, params) in undo.into_iter().rev() {
            self.as_admin(command, params);
        }

        let mut failures = self.destroy_created_vms();
        failures.extend(self.release_created_addresses());
        if !failures.is_empty() {
            eprintln!("LEFT IN THE CLOUD, since these removals failed: {failures:?}");
            assert!(std::thread::panicking(), "the clean-up is not complete");
        }
    }
}
