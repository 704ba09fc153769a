//! Orders one server. Its name, which is unique in the project, makes a repeat harmless.

use std::sync::Arc;

use hcloud::models::{CreateServerRequest, CreateServerRequestFirewalls};
use serde_json::{Value, json};

use super::addresses::ADDRESS_LABEL;
use super::api::{Created, Id, Labels};
use super::client::{Call, CallResult};
use super::offer::Plan;
use super::ownership::{PRICE_LABEL, PRICED_TYPE_LABEL};
use super::project::Project;
use super::refusal;
use crate::backend::{Order, Result, invalid, unknown};
use crate::model::names::{REPLACES_LABEL, USER_DATA_LABEL};
use crate::model::{Class, CloudError, Machine};

impl Project {
    pub async fn create_server(&self, order: &Order) -> Result<Machine> {
        let plan = self.plans.of_member(&order.member)?;
        let refusal = match self.place_order(order, &plan).await {
            Ok(machine) => return Ok(machine),
            Err(refusal) => refusal,
        };

        // An earlier attempt of this same order may have taken the name, or the pool's last
        // address.
        let is_name_taken = refusal.code == "uniqueness_error";
        if !is_name_taken && refusal.error.class != Class::NoAddress {
            return Err(plan.usage.attribute(refusal::of_order(refusal.error)));
        }
        if let Some(machine) = self.find_earlier_attempt(order).await? {
            return Ok(machine);
        }

        if is_name_taken {
            return Err(unknown(format!(
                "Hetzner says that a server named {} exists, but does not list it yet",
                order.name
            )));
        }
        Err(plan.usage.attribute(refusal.error))
    }

    pub fn plan_of(&self, machine: &Machine) -> Option<Arc<Plan>> {
        let group = &self.groups.get(&machine.group)?.group;
        self.plans.of_machine(group, machine)
    }

    async fn find_earlier_attempt(&self, order: &Order) -> Result<Option<Machine>> {
        // If the look-up fails, the server may exist, so the order's outcome is unknown.
        let as_unknown = |error: CloudError| unknown(error.message);

        let Some(server) = self.server_named(&order.name).await.map_err(as_unknown)? else {
            return Ok(None);
        };
        let Some(machine) = self.examine(&server).await.map_err(as_unknown)? else {
            return Err(invalid(format!(
                "the name {} is taken by a server that davit does not manage",
                order.name
            )));
        };

        self.owned.roster.add(server.id);
        Ok(Some(machine))
    }

    async fn place_order(&self, order: &Order, plan: &Plan) -> CallResult<Machine> {
        let mut managed_firewall = None;
        if plan.has_managed_firewall {
            managed_firewall = self.firewalls.of_group(&plan.settings).await?;
        }
        let address = match plan.addresses.as_slice() {
            [] => None,
            pool => Some(self.addresses.claim(pool).await?),
        };
        let reservation = if plan.settings.spread {
            Some(self.spread.reserve(&order.group.name).await?)
        } else {
            None
        };

        let placement_group = match &reservation {
            Some(reservation) => Some(reservation.id),
            None => plan.placement_group,
        };
        let address_id = address.as_ref().map(|address| address.id);
        let body = self.request(order, plan, placement_group, address_id, managed_firewall)?;

        let call = Call::new("POST /servers").body(body);
        let created: Created = match self.client.send(call).await {
            Ok(created) => created,
            Err(mut refusal) => {
                if let Some(reservation) = &reservation {
                    refusal = reservation.note_refused(refusal);
                }
                if let Some(id) = managed_firewall {
                    refusal = self.firewalls.note_refused_order(id, refusal).await;
                }
                return Err(refusal);
            }
        };

        let id = created.server.id;
        let actions = std::iter::once(created.action).chain(created.next_actions);
        self.progress
            .note_actions(id, actions.map(|action| action.id));
        self.owned.roster.add(id);
        if let Some(reservation) = reservation {
            reservation.note_taken_by(id);
        }
        if let Some(address) = address {
            address.note_taken();
        }

        if let Ok(Some(machine)) = self.recognise(&created.server).await {
            return Ok(machine);
        }
        let message =
            format!("server {id} was created, but davit could not confirm that it owns it");
        Err(unknown(message).into())
    }

    fn request(
        &self,
        order: &Order,
        plan: &Plan,
        placement_group: Option<Id>,
        address: Option<Id>,
        managed_firewall: Option<Id>,
    ) -> Result<Value> {
        let user_data = std::str::from_utf8(&order.user_data.bytes)
            .map_err(|_| invalid("Hetzner takes only UTF-8 user data"))?;

        // A create cannot choose a subnet. Such a server is created without networks and unstarted,
        // and `finish` attaches and starts it.
        let settings = &plan.settings;
        let attaches_later = settings.subnet.is_some();
        let mut networks = Vec::new();
        if !attaches_later {
            networks.extend(plan.networks.iter().map(|id| id.cast_signed()));
        }
        let firewalls = plan
            .firewalls
            .iter()
            .chain(&managed_firewall)
            .map(|id| CreateServerRequestFirewalls::new(id.cast_signed()))
            .collect();

        let mut body = json!(CreateServerRequest {
            name: order.name.to_string(),
            server_type: plan.server_type.clone(),
            location: Some(plan.location.clone()),
            image: plan.image.to_string(),
            user_data: Some(user_data.to_owned()).filter(|data| !data.is_empty()),
            networks: unless_empty(networks),
            firewalls: unless_empty(firewalls),
            ssh_keys: unless_empty(plan.ssh_keys.clone()),
            placement_group: placement_group.map(Id::cast_signed),
            start_after_create: Some(!attaches_later),
            ..Default::default()
        });

        // These two bypass the `hcloud` crate's model, which puts labels in random order and has
        // only 32 bits for an address's id.
        body["labels"] = json!(self.labels(order, plan, address));
        body["public_net"] = json!({
            "enable_ipv4": settings.public_ipv4,
            "enable_ipv6": settings.public_ipv6,
        });
        if let Some(id) = address {
            body["public_net"]["ipv4"] = id.into();
        }
        Ok(body)
    }

    fn labels(&self, order: &Order, plan: &Plan, address: Option<Id>) -> Labels {
        let mut labels = plan.settings.labels_of_servers(&self.cluster);

        let fingerprint = &order.user_data.fingerprint;
        if !fingerprint.is_empty() {
            labels.insert(USER_DATA_LABEL.to_owned(), fingerprint.to_string());
        }
        if let Some(old_machine) = &order.replaces {
            labels.insert(REPLACES_LABEL.to_owned(), old_machine.to_string());
        }
        if let Some(hourly) = plan.hourly {
            labels.insert(PRICE_LABEL.to_owned(), hourly.to_string());
            labels.insert(PRICED_TYPE_LABEL.to_owned(), plan.server_type.clone());
        }
        if let Some(id) = address {
            labels.insert(ADDRESS_LABEL.to_owned(), id.to_string());
        }

        labels
    }
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    if items.is_empty() { None } else { Some(items) }
}
