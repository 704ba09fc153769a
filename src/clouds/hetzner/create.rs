//! Orders one server. Its name, which is unique in the project, makes a repeat harmless.

use std::sync::Arc;

use hcloud::models::{CreateServerRequest, CreateServerRequestFirewalls};
use serde_json::{Value, json};

use super::addresses::ADDRESS_MARK;
use super::api::{Created, Id, Labels};
use super::client::{Answer, Call};
use super::offer::Plan;
use super::ownership::{PRICE_MARK, PRICED_TYPE_MARK};
use super::project::Project;
use super::refusal;
use crate::backend::{Order, Result};
use crate::model::names::{REPLACES_MARK, USER_DATA_MARK};
use crate::model::{Class, CloudError, Machine};

impl Project {
    pub async fn create_server(&self, order: &Order) -> Result<Machine> {
        let plan = self.plans.of_member(&order.member)?;
        let refusal = match self.place_order(order, &plan).await {
            Ok(machine) => return Ok(machine),
            Err(refusal) => refusal,
        };
        let is_name_taken = refusal.code == "uniqueness_error";
        // An earlier try of this order may be what has taken the pool's last address.
        if !is_name_taken && refusal.error.class != Class::NoAddress {
            return Err(plan.draws.bind(refusal::of_order(refusal.error)));
        }
        match self.earlier_try(order).await {
            Ok(Some(machine)) => Ok(machine),
            Ok(None) if !is_name_taken => Err(plan.draws.bind(refusal.error)),
            Ok(None) => {
                let message = format!("the name {} is taken, but not listed yet", order.name);
                Err(CloudError::new(Class::Unknown, message))
            }
            Err(error) => Err(error),
        }
    }

    pub fn plan_of(&self, machine: &Machine) -> Option<Arc<Plan>> {
        let group = &self.groups.get(&machine.group)?.group;
        self.plans.of_machine(group, machine)
    }

    async fn earlier_try(&self, order: &Order) -> Result<Option<Machine>> {
        let unknown = |error: CloudError| CloudError::new(Class::Unknown, error.message);
        let Some(server) = self.server_named(&order.name).await.map_err(unknown)? else {
            return Ok(None);
        };
        let Some(machine) = self.examine(&server).await.map_err(unknown)? else {
            let message = format!("a server that is not ours has the name {}", order.name);
            return Err(CloudError::new(Class::Invalid, message));
        };
        self.marked.roster.add(server.id);
        Ok(Some(machine))
    }

    async fn place_order(&self, order: &Order, plan: &Plan) -> Answer<Machine> {
        let mut managed_firewall = None;
        if plan.has_managed_firewall {
            managed_firewall = self.firewalls.of_group(&plan.settings).await?;
        }
        let address = match plan.addresses.as_slice() {
            [] => None,
            pool => Some(self.addresses.claim(pool).await?),
        };
        let seat = match plan.settings.spread {
            true => Some(self.spread.claim(&order.group.name).await?),
            false => None,
        };
        let placement_group = seat.as_ref().map(|seat| seat.id).or(plan.placement_group);
        let address_id = address.as_ref().map(|address| address.id);
        let body = self.request(order, plan, placement_group, address_id, managed_firewall)?;
        let call = Call::new("POST /servers").body(body);
        let created: Created = match self.client.send(call).await {
            Ok(created) => created,
            Err(mut refusal) => {
                if let Some(seat) = &seat {
                    refusal = seat.refused(refusal);
                }
                if let Some(id) = managed_firewall {
                    refusal = self.firewalls.note_refused_order(id, refusal).await;
                }
                return Err(refusal);
            }
        };

        let id = created.server.id;
        let actions = std::iter::once(created.action).chain(created.next_actions);
        self.progress.note_actions(id, actions.map(|it| it.id));
        self.marked.roster.add(id);
        seat.inspect(|seat| seat.taken_by(id));
        address.inspect(|address| address.taken());
        let machine = self.own(&created.server).await.ok().flatten();
        machine.ok_or_else(|| {
            let message = format!("server {id} was created, but could not be read as ours");
            CloudError::new(Class::Unknown, message).into()
        })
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
            .map_err(|_| CloudError::new(Class::Invalid, "Hetzner takes only UTF-8 user data"))?;
        let settings = &plan.settings;
        // A server for a subnet is attached after its create.
        let networks = if settings.subnet.is_none() {
            &plan.networks[..]
        } else {
            &[]
        };
        let firewall = |id: &Id| CreateServerRequestFirewalls::new(id.cast_signed());
        let mut body = json!(CreateServerRequest {
            name: order.name.to_string(),
            server_type: plan.server_type.clone(),
            location: Some(plan.location.clone()),
            image: plan.image.to_string(),
            user_data: Some(user_data.to_owned()).filter(|data| !data.is_empty()),
            networks: unless_empty(networks.iter().map(|id| id.cast_signed()).collect()),
            firewalls: unless_empty(
                plan.firewalls
                    .iter()
                    .chain(&managed_firewall)
                    .map(firewall)
                    .collect()
            ),
            ssh_keys: unless_empty(plan.ssh_keys.clone()),
            placement_group: placement_group.map(Id::cast_signed),
            start_after_create: Some(settings.subnet.is_none()),
            ..Default::default()
        });
        // The crate's model has labels in random order, and only 32 bits for an address's id.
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
        let hash = &order.user_data.fingerprint;
        let optional = [
            (USER_DATA_MARK, (!hash.is_empty()).then(|| hash.to_string())),
            (REPLACES_MARK, order.replaces.as_deref().map(str::to_owned)),
            (PRICE_MARK, plan.hourly.map(|it| it.to_string())),
            (
                PRICED_TYPE_MARK,
                plan.hourly.map(|_| plan.server_type.clone()),
            ),
            (ADDRESS_MARK, address.map(|id| id.to_string())),
        ];
        let mut labels = plan.settings.labels_of_servers(&self.cluster);
        for (key, value) in optional {
            labels.extend(value.map(|value| (key.to_owned(), value)));
        }
        labels
    }
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
