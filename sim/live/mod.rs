//! Any CloudStack behind the interface of the simulated clouds, for the suite that an operator can
//! run against their own. It notes what passes through it, and removes that when it is dropped.

mod calls;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::Value;

use crate::sim::cloudstack::params::{Pairs, decode};
use crate::sim::{Api, SimMachine};
pub use calls::text;
use calls::{body_of, pairs};
pub use target::TARGET;
use target::{Server, block_on};

/// The tests share names and quotas.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub struct LiveCloud {
    server: Server,
    made: Mutex<Made>,
    _turn: Option<tokio::sync::MutexGuard<'static, ()>>,
}

#[derive(Default)]
struct Made {
    /// By id, with their user data once that has been read.
    vms: BTreeMap<String, Option<Vec<u8>>>,
    addresses: BTreeSet<String>,
    /// The admin's calls that put settings back.
    undo: Vec<(&'static str, Pairs)>,
}

impl LiveCloud {
    pub fn open() -> Self {
        Self {
            _turn: (!TARGET.is_simulated).then(|| block_on(ONE_AT_A_TIME.lock())),
            server: TARGET.server(),
            made: Mutex::default(),
        }
    }

    /// The id of what the setting `key` names, among the rows of `command`.
    pub fn id_of(&self, command: &str, key: &str) -> String {
        let (wanted, mut params) = (TARGET.require(key), Vec::new());
        if command == "listTemplates" {
            params.push(("templatefilter", "executable"));
        }
        let rows = self.list(command, &params);
        let found = (rows.iter()).find(|it| it["name"] == wanted || it["id"] == wanted);
        text(&found.unwrap_or_else(|| panic!("{key}: the cloud has no {wanted:?}"))["id"])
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
        BTreeSet::from_iter(rows.iter().map(line))
            .into_iter()
            .collect()
    }

    /// Sets a limit of the account or project until the end of the test.
    pub fn limit(&self, resource_type: &str, max: i64) {
        let mut params = pairs(&[("resourcetype", resource_type)]);
        // An ordinary user is shown the account's limits, whatever project is named.
        let own = match TARGET.get("project-id") {
            Some(project) => {
                params.insert("projectid".to_owned(), project.to_owned());
                self.as_admin("listResourceLimits", params.clone())["resourcelimit"][0].take()
            }
            None => {
                let own =
                    (self.list("listResourceLimits", &[("resourcetype", resource_type)])).remove(0);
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

    fn change(&self, command: &'static str, params: Pairs, key: &str, values: [String; 2]) {
        let [old, new] = values.map(|value| {
            let mut params = params.clone();
            params.insert(key.to_owned(), value);
            params
        });
        self.made.lock().undo.push((command, old));
        self.as_admin(command, new);
    }

    fn note(&self, sent: &Pairs, reply: &Value) {
        match sent.get("command").map(String::as_str) {
            Some("deployVirtualMachine") => {
                // A refusal can leave a VM too.
                let ids = match reply["id"].as_str() {
                    Some(id) => vec![id.to_owned()],
                    None if reply["errorcode"] == 530 => {
                        let mut vms = self.vms();
                        vms.retain(|it| it["name"] == sent["name"] && it["state"] == "Error");
                        vms.iter().map(|it| text(&it["id"])).collect()
                    }
                    None => Vec::new(),
                };
                self.made
                    .lock()
                    .vms
                    .extend(ids.into_iter().map(|id| (id, None)));
            }
            Some("associateIpAddress" | "reserveIpAddress") => {
                let id = reply["id"].as_str().or(reply["ipaddress"]["id"].as_str());
                self.made.lock().addresses.extend(id.map(str::to_owned));
            }
            _ => {}
        }
    }

    fn user_data(&self, id: &str) -> Vec<u8> {
        if let Some(Some(known)) = self.made.lock().vms.get(id) {
            return known.clone();
        }
        // It may have been deleted since it was listed.
        let reply = self.call("getVirtualMachineUserData", &[("virtualmachineid", id)]);
        let encoded = text(&reply.unwrap_or_default()["virtualmachineuserdata"]["userdata"]);
        let bytes = BASE64_STANDARD.decode(encoded).unwrap();
        self.made
            .lock()
            .vms
            .insert(id.to_owned(), Some(bytes.clone()));
        bytes
    }

    fn made_vms(&self) -> Vec<Value> {
        let mut vms = self.vms();
        vms.retain(|it| self.made.lock().vms.contains_key(&text(&it["id"])));
        vms
    }
}

impl Api for LiveCloud {
    const BASE_PATH: &'static str = "/client/api";

    fn operation(&self, request: &Request<Bytes>) -> String {
        decode(request).remove("command").unwrap_or_default()
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let response = self.server.answer(request);
        self.note(&decode(request), &body_of(&response));
        response
    }

    /// Only those that were made through this.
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
            marks: serde_json::from_value(vm["details"].clone()).unwrap_or_default(),
            user_data: self.user_data(&text(&vm["id"])),
        };
        self.made_vms().into_iter().map(machine).collect()
    }
}

impl Drop for LiveCloud {
    fn drop(&mut self) {
        let undo = std::mem::take(&mut self.made.lock().undo);
        for (command, params) in undo.into_iter().rev() {
            self.as_admin(command, params);
        }
        let destroy = |vm: &Value| {
            let id = text(&vm["id"]);
            if vm["deleteprotection"] == true {
                self.call(
                    "updateVirtualMachine",
                    &[("id", &id), ("deleteprotection", "false")],
                )?;
            }
            self.send("destroyVirtualMachine", &[("id", &id), ("expunge", "true")])
        };
        let vms = self.made_vms();
        let jobs = vms
            .chunks(20)
            .flat_map(|some| Vec::from_iter(some.iter().map(destroy)));
        let mut outcomes = Vec::from_iter(jobs.map(|job| self.outcome(job?)));
        for address in self.addresses() {
            let id = text(&address["id"]);
            let command = match address["state"] == "Reserved" {
                true => "releaseIpAddress",
                false => "disassociateIpAddress",
            };
            if self.made.lock().addresses.contains(&id) {
                outcomes.push(self.call(command, &[("id", &id)]));
            }
        }
        let failures = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
        if !failures.is_empty() {
            eprintln!("LEFT IN THE CLOUD, since these removals failed: {failures:?}");
            assert!(std::thread::panicking(), "the clean-up is not complete");
        }
    }
}
