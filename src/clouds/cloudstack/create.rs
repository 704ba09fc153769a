//! Ordering a VM.

use super::api::Created;
use super::client::Call;
use super::cloud::CloudStack;
use super::ownership::NAME_MARK;
use super::refusal::{Refusal, Source};
use super::resolve::Plan;
use super::user_data;
use crate::backend::{Find, Order, Result, inconclusive, invalid};
use crate::model::names::{CLUSTER_MARK, GROUP_MARK, REPLACES_MARK, USER_DATA_MARK};
use crate::model::{Class, Machine, MachineId, Phase};

impl CloudStack {
    pub async fn deploy(&self, order: &Order) -> Result<Machine> {
        let plan = self.plans.of_member(&order.member)?;
        let call = self.deploy_call(order, &plan)?;
        let (name, group) = (&order.name, &order.group.name);
        let is_repeat = self.deploys.get(name).is_some();
        if let Some(site) = &plan.site
            && let Err(error) = self.reserve_address(&name.text(), group, site).await
        {
            // The order's own VM may be what holds the last address.
            let found = self.find_machine(Find::Name(name)).await;
            return found.map_err(inconclusive)?.ok_or(error);
        }

        let created = match self.client.send::<Created<MachineId>>(&call).await {
            Ok(created) => created,
            Err(refusal) => return self.after_refusal(order, &plan, refusal, is_repeat).await,
        };
        self.deploys.sent(name, group, Some(created.jobid));
        self.roster.add(created.id.clone());
        if self.deploys.are_details_hidden() {
            self.tag(&created.id, self.tags_for(group)).await;
        }
        let user_data_hash = Some(order.user_data.fingerprint.clone());
        Ok(Machine {
            id: created.id,
            name: name.clone(),
            group: group.clone(),
            machine_type: plan.machine_type.clone(),
            location: plan.location.clone(),
            phase: Phase::Unfinished,
            created: self.clock.now(),
            image: Some(plan.image.clone()),
            user_data_hash: user_data_hash.filter(|user_data_hash| !user_data_hash.is_empty()),
            replaces: order.replaces.clone(),
            ..Machine::default()
        })
    }

    fn deploy_call(&self, order: &Order, plan: &Plan) -> Result<Call> {
        let limit = self.settings.user_data_limit;
        let user_data = user_data::encode(&order.user_data.bytes, limit).map_err(invalid)?;
        let mut call = (plan.call.clone())
            .with("name", &order.name)
            .with("displayname", &order.name)
            .with_some("userdata", Some(user_data).filter(|it| !it.is_empty()));
        for (mark, value) in [
            (CLUSTER_MARK, &self.cluster),
            (GROUP_MARK, &order.group.name.text()),
            (NAME_MARK, &order.name.text()),
            (REPLACES_MARK, &order.replaces.clone().unwrap_or_default()),
            (USER_DATA_MARK, &order.user_data.fingerprint),
        ] {
            let value = Some(value).filter(|value| !value.is_empty());
            call = call.with_some(&format!("details[0].{mark}"), value);
        }
        Ok(call)
    }

    async fn after_refusal(
        &self,
        order: &Order,
        plan: &Plan,
        refusal: Refusal,
        is_repeat: bool,
    ) -> Result<Machine> {
        let class = refusal.class();
        if class == Class::Unknown && !is_repeat {
            self.deploys.sent(&order.name, &order.group.name, None);
        }
        // A full network is a general error that leaves a VM in `Error`, which has to be deleted.
        if (refusal.source, refusal.code) == (Source::Request, 530)
            && let Ok(Some(machine)) = self.find_machine(Find::Name(&order.name)).await
        {
            return Ok(machine);
        }
        if class.is_transient() {
            return Err(refusal.into());
        }
        // An earlier attempt may be what took the name, or the last of the quota.
        let is_taken = refusal.says("already exists");
        if is_taken || is_repeat {
            let found = self.find_machine(Find::Name(&order.name)).await;
            if let Some(machine) = found.map_err(inconclusive)? {
                if machine.phase != Phase::Unfinished {
                    self.addresses.unreserve(&order.name);
                }
                return Ok(machine);
            }
            if is_taken && is_repeat {
                // The listing has yet to show it.
                return Err(inconclusive(refusal));
            }
        }
        self.addresses.unreserve(&order.name);
        Err(plan.blame(refusal.into()))
    }
}
