//! Sends the deploy for an order, and works out what a refusal of it means.

use super::api::Created;
use super::client::Call;
use super::cloud::CloudStack;
use super::ownership::NAME_DETAIL;
use super::refusal::{INTERNAL_ERROR, Refusal, Source};
use super::resolve::Plan;
use super::user_data;
use crate::backend::{Find, Order, Result, inconclusive, invalid};
use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL, REPLACES_LABEL, USER_DATA_LABEL};
use crate::model::{Class, Machine, MachineId, Phase};

impl CloudStack {
    pub async fn deploy(&self, order: &Order) -> Result<Machine> {
        let plan = self.plans.of_member(&order.member)?;
        let call = self.deploy_call(order, &plan)?;
        let name = &order.name;
        let group = &order.group.name;
        let is_repeat = self.deploys.get(name).is_some();

        if let Some(network) = &plan.nat_network
            && let Err(error) = self.reserve_address(&name.text(), group, network).await
        {
            // If this order is a repeat, its own VM may be what holds the last address.
            let found = self.find_machine(Find::Name(name)).await;
            return found.map_err(inconclusive)?.ok_or(error);
        }

        let created = match self.client.send::<Created<MachineId>>(&call).await {
            Ok(created) => created,
            Err(refusal) => return self.after_refusal(order, &plan, refusal, is_repeat).await,
        };

        self.deploys.record_sent(name, group, Some(created.jobid));
        self.roster.add(created.id.clone());
        if self.deploys.are_details_hidden() {
            self.tag(&created.id, self.tags_for(group)).await;
        }

        let fingerprint = order.user_data.fingerprint.clone();
        Ok(Machine {
            id: created.id,
            name: name.clone(),
            group: group.clone(),
            machine_type: plan.machine_type.clone(),
            location: plan.location.clone(),
            phase: Phase::Unfinished,
            created: self.clock.now(),
            image: Some(plan.image.clone()),
            user_data_hash: Some(fingerprint).filter(|hash| !hash.is_empty()),
            replaces: order.replaces.clone(),
            ..Machine::default()
        })
    }

    fn deploy_call(&self, order: &Order, plan: &Plan) -> Result<Call> {
        let user_data = user_data::encode(&order.user_data.bytes, self.settings.user_data_limit)
            .map_err(|error| invalid(error.to_string()))?;

        let mut call = plan.call.clone();
        call = call
            .with("name", &order.name)
            .with("displayname", &order.name);
        if !user_data.is_empty() {
            call = call.with("userdata", user_data);
        }

        let details: [(&str, &str); _] = [
            (CLUSTER_LABEL, &self.cluster),
            (GROUP_LABEL, &order.group.name),
            (NAME_DETAIL, &order.name),
            (
                REPLACES_LABEL,
                order.replaces.as_deref().unwrap_or_default(),
            ),
            (USER_DATA_LABEL, &order.user_data.fingerprint),
        ];
        for (key, value) in details {
            if !value.is_empty() {
                call = call.with(format!("details[0].{key}"), value);
            }
        }
        Ok(call)
    }

    /// Returns the order's machine if it exists in spite of the refusal, and otherwise the error.
    async fn after_refusal(
        &self,
        order: &Order,
        plan: &Plan,
        refusal: Refusal,
        is_repeat: bool,
    ) -> Result<Machine> {
        let class = refusal.class();
        if class == Class::Unknown && !is_repeat {
            self.deploys
                .record_sent(&order.name, &order.group.name, None);
        }

        // A full network causes an internal error and leaves a VM in `Error`, which must be deleted.
        if refusal.source == Source::Request
            && refusal.code == INTERNAL_ERROR
            && let Ok(Some(machine)) = self.find_machine(Find::Name(&order.name)).await
        {
            return Ok(machine);
        }
        if class.is_transient() {
            return Err(refusal.into());
        }

        // An earlier attempt at this order may be what took the name, or the last of the quota.
        let is_name_taken = refusal.says("already exists");
        if is_name_taken || is_repeat {
            let found = self.find_machine(Find::Name(&order.name)).await;
            if let Some(machine) = found.map_err(inconclusive)? {
                if machine.phase != Phase::Unfinished {
                    self.addresses.unreserve(&order.name);
                }
                return Ok(machine);
            }
            if is_name_taken && is_repeat {
                // The earlier attempt has created a VM that the listing does not show yet.
                return Err(inconclusive(refusal));
            }
        }

        self.addresses.unreserve(&order.name);
        Err(plan.name_full_network(refusal.into()))
    }
}
