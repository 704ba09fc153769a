//! The least that a backend has to do. It has no pools and no side resources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::cloud::{Call, PAGE_SIZE, Refusal, Server};
use crate::backend::{
    Backend, Context, Fence, Find, Listing, Offers, Order, Plans, Result, invalid,
};
use crate::model::{
    Class, CloudError, Group, Image, Machine, MachineId, Named, Offer, Pair, Phase, Shape,
};

const LIMIT: &str = "servers";

pub struct Minimal {
    pub context: Context,
    pub groups: Vec<Arc<Group>>,
    pub plans: Plans<Offer>,
    /// The ids of the last listing, and of our own changes since.
    pub known: Mutex<Option<BTreeSet<MachineId>>>,
}

impl Minimal {
    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let unclear = || CloudError::new(Class::Unknown, "the cloud gave no clear answer");
        let request = Request::new(Bytes::from(serde_json::to_vec(&call).unwrap()));
        let response = self.context.transport.send(request).await;
        let response = response.map_err(|_| unclear())?;

        let reply: std::result::Result<T, Refusal> =
            serde_json::from_slice(response.body()).map_err(|_| unclear())?;
        reply.map_err(|refusal| match refusal {
            Refusal::BadKey => CloudError::new(Class::Denied, "the key is wrong"),
            Refusal::SoldOut => CloudError::new(Class::OutOfStock, "the type is sold out"),
            Refusal::Quota => CloudError::new(Class::Quota, "too many servers").on_limit(LIMIT),
        })
    }

    /// Returns the server as a machine, if it has this cluster's ownership labels.
    fn recognise(&self, server: Server) -> Option<Machine> {
        let (cluster, group) = server.owner?;
        if *cluster != *self.context.cluster {
            return None;
        }

        let phase = if server.is_stopped {
            Phase::Stopped
        } else if server.is_booting {
            Phase::Unfinished
        } else {
            Phase::Running
        };
        let groups = self.groups.iter().map(Arc::as_ref);
        let named = |name: String| Arc::new(Named::new(&*name, &*name));

        Some(Machine {
            id: server.id.into(),
            name: server.name.into(),
            group: Group::current_name(groups, &group).into(),
            machine_type: named(server.machine_type),
            location: named(server.location),
            phase,
            created: jiff::Timestamp::UNIX_EPOCH,
            image: Some(server.image.into()),
            user_data_hash: server.user_data_hash.map(Into::into),
            undeletable: server.is_protected.then(|| "it is protected".into()),
            replaces: server.replaces.map(Into::into),
            ..Machine::default()
        })
    }
}

fn offer(catalogue: &BTreeSet<String>, group: &Group, pair: &Pair) -> Offer {
    let machine_type = pair.machine_type.as_str();
    let location = pair.location.as_str();
    let image = group.image.0.values().flatten().next().unwrap();
    let missing = [machine_type, location, image]
        .into_iter()
        .find(|name| !catalogue.contains(*name));

    Offer {
        machine_type: Named::new(machine_type, machine_type),
        location: Named::new(location, location),
        shape: Some(Shape {
            cpus: 2,
            memory_bytes: 4 << 30,
            disk_bytes: 40 << 30,
            ..Shape::default()
        }),
        image: Some(Image {
            gets_rebuilt: false,
            id: image.as_str().into(),
            name: image.clone(),
        }),
        draws: [(LIMIT.to_owned(), 1)].into(),
        problem: missing.map(|name| invalid(format!("the cloud has no {name}"))),
        ..Offer::default()
    }
}

#[async_trait]
impl Backend for Minimal {
    async fn resolve(&self, _: Option<&str>) -> Result<Offers> {
        let catalogue: BTreeSet<String> = self.call(Call::Catalogue).await?;

        let mut offers = Offers::default();
        let mut plans = BTreeMap::new();
        for group in &self.groups {
            for pair in &group.pairs {
                let offer = offer(&catalogue, group, pair);
                let plan = match &offer.problem {
                    Some(problem) => Err(problem.clone()),
                    None => Ok(Arc::new(offer.clone())),
                };
                plans.insert(pair.member.clone(), plan);
                offers.members.insert(pair.member.clone(), offer);
            }
        }

        self.plans.replace(plans);
        Ok(offers)
    }

    async fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        let mut next_page = Some(String::new());
        while let Some(after) = next_page {
            let page: Vec<Server> = self.call(Call::List { after }).await?;
            next_page = page.get(PAGE_SIZE - 1).map(|last| last.id.clone());

            let ours = page.into_iter().filter_map(|server| self.recognise(server));
            listing.machines.extend(ours);
        }

        let ids = listing.machines.iter().map(|machine| machine.id.clone());
        *self.known.lock() = Some(ids.collect());
        Ok(listing)
    }

    async fn changed(&self) -> Result<bool> {
        let ids = self
            .call(Call::Ids(self.context.cluster.to_string()))
            .await?;
        Ok(*self.known.lock() != Some(ids))
    }

    async fn find(&self, key: Find<'_>) -> Result<Option<Machine>> {
        let (Find::Id(key) | Find::Name(key)) = key;
        let server: Option<Server> = self.call(Call::Get(key.to_owned())).await?;
        Ok(server.and_then(|server| self.recognise(server)))
    }

    async fn exists(&self, id: &str) -> Result<bool> {
        let server: Option<Server> = self.call(Call::Get(id.to_owned())).await?;
        Ok(server.is_some())
    }

    async fn create(&self, order: &Order) -> Result<Machine> {
        let plan = self.plans.of_member(&order.member)?;
        let wanted = Server {
            name: order.name.to_string(),
            machine_type: plan.machine_type.id.to_string(),
            location: plan.location.id.to_string(),
            image: plan.image.as_ref().unwrap().name.clone(),
            owner: Some((
                self.context.cluster.to_string(),
                order.group.name.to_string(),
            )),
            user_data: order.user_data.bytes.to_vec(),
            user_data_hash: Some(order.user_data.fingerprint.to_string()),
            replaces: order.replaces.as_deref().map(Into::into),
            ..Server::default()
        };

        let server = self.call(Call::Create(Box::new(wanted))).await?;
        let machine = self
            .recognise(server)
            .ok_or_else(|| invalid("its name is taken"))?;
        if let Some(known) = &mut *self.known.lock() {
            known.insert(machine.id.clone());
        }
        Ok(machine)
    }

    async fn finish(&self, machine: &Machine) -> Result<Machine> {
        loop {
            match self.find(Find::Id(&machine.id)).await? {
                None => return Err(CloudError::new(Class::Gone, "it has vanished")),
                Some(machine) if machine.phase != Phase::Unfinished => return Ok(machine),
                Some(_) => tokio::time::sleep(Duration::from_secs(5)).await,
            }
        }
    }

    async fn delete(&self, machine: &Machine, fence: &dyn Fence) -> Result<()> {
        let server: Option<Server> = self.call(Call::Get(machine.id.to_string())).await?;
        if let Some(server) = server {
            let ours = self
                .recognise(server)
                .ok_or_else(|| invalid("it is no longer ours"))?;
            if let Some(reason) = ours.undeletable {
                return Err(invalid(reason));
            }

            fence.check().await?;
            self.call::<()>(Call::Delete(machine.id.to_string()))
                .await?;
        }

        if let Some(known) = &mut *self.known.lock() {
            known.remove(&machine.id);
        }
        Ok(())
    }
}
