//! The rig's cloud. It answers reads from a list of machines, and writes when the test says so.

use super::rig::*;
use crate::backend::{Listing, Offers, Stock};

impl Rig {
    /// Answers a read, and returns `None` for any other call.
    pub fn read(&mut self, call: &CloudCall) -> Option<Answer> {
        let (name, answer) = match call {
            CloudCall::Resolve { .. } => ("resolve", Answer::Resolved(self.reply(self.offers()))),
            CloudCall::ReadStock { .. } => ("stock", Answer::StockRead(self.reply(self.stock()))),
            CloudCall::List { .. } => ("list", Answer::Listed(self.reply(self.listing()))),
            CloudCall::Probe => ("probe", Answer::Probed(self.reply(true))),
            CloudCall::Tidy => ("tidy", Answer::Tidied(self.reply(()))),
            CloudCall::Survey => ("survey", Answer::Surveyed(self.reply(Vec::new()))),
            CloudCall::Confirm { key, identity } => ("confirm", self.confirm(*key, identity)),
            _ => return None,
        };

        self.reads.push(name);
        Some(answer)
    }

    fn reply<T>(&self, value: T) -> Result<T, CloudError> {
        if self.down {
            return Err(error(Class::Unknown));
        }
        Ok(value)
    }

    fn listing(&self) -> Listing {
        let mut machines = self.cloud.clone();
        machines.retain(|machine| !self.unlisted.contains(&machine.id));
        Listing {
            machines,
            ..Listing::default()
        }
    }

    fn confirm(&self, key: Key, identity: &Identity) -> Answer {
        if let Identity::Id(id) = identity
            && self.foreign.contains(id)
        {
            return Answer::Disowned(key);
        }

        let found = self.cloud.iter().find(|machine| match identity {
            Identity::Id(id) => machine.id == *id,
            Identity::Name(name) => machine.name == *name,
        });
        Answer::Confirmed(key, self.reply(found.cloned()))
    }

    fn stock(&self) -> Stock {
        let mut stock = Stock::default();
        for offer in self.offers().members.into_values() {
            if let Some(is_available) = offer.available {
                let pair = (offer.machine_type.name, offer.location.name);
                stock.available.insert(pair, is_available);
            }
        }
        stock
    }

    fn offers(&self) -> Offers {
        let mut offers = Offers::default();
        for group in &self.groups {
            if let Some(requirements) = &group.requirements {
                let pairs = itertools::iproduct!(&requirements.locations, &self.catalogue);
                let candidates = pairs.map(|(location, name)| Candidate {
                    machine_type: Named::new(*name, *name),
                    location: location.as_str().into(),
                    shape: Some(shape(name)),
                });
                let selection = requirements.select(&group.name, candidates.collect());
                offers.selections.insert(group.name.clone(), selection);
            }

            for pair in offers.pairs_of(group).to_vec() {
                // Only the types of the catalogue have hints.
                let name = pair.machine_type.as_str();
                let has_hint = group.requirements.is_some();
                let offer = Offer {
                    available: has_hint.then(|| !self.sold_out.contains(&name)),
                    ..offer(&pair)
                };
                offers.members.insert(pair.member, offer);
            }
        }
        offers
    }

    pub fn record(&mut self, action: &Action, answer: Answer) {
        self.fleet.record(Outcome {
            cloud: action.cloud.clone(),
            stamp: action.stamp,
            answer,
        });
    }

    /// The kinds of the calls in flight.
    pub fn in_flight(&self) -> Vec<&'static str> {
        self.calls.iter().map(|action| kind(&action.call)).collect()
    }

    /// Removes the oldest call of a kind from those in flight, and returns it.
    pub fn take(&mut self, wanted: &str) -> Action {
        let is_wanted = |action: &Action| kind(&action.call) == wanted;
        let Some(position) = self.calls.iter().position(is_wanted) else {
            panic!("no {wanted} is in flight");
        };
        self.calls.remove(position)
    }

    /// Creates the machine of a create, without answering the call.
    pub fn create_machine(&mut self, action: &Action) -> Machine {
        let CloudCall::Create { draft, .. } = &action.call else {
            panic!("not a create")
        };

        self.last_id += 1;
        let id = self.last_id.to_string();
        let offer = &draft.offer;
        let created = Machine {
            name: draft.name.clone(),
            phase: Phase::Unfinished,
            ..machine(
                &id,
                &draft.group.name,
                &offer.machine_type.id,
                &offer.location.id,
            )
        };

        self.cloud.push(created.clone());
        created
    }

    /// Lets the oldest call of a kind succeed.
    pub fn accept(&mut self, kind: &str) {
        let action = self.take(kind);
        let answer = match &action.call {
            CloudCall::Create { key, .. } => {
                Answer::Created(*key, Ok(self.create_machine(&action)))
            }
            CloudCall::Finish { key, machine } => {
                let stored = self
                    .cloud
                    .iter_mut()
                    .find(|stored| stored.id == machine.id)
                    .unwrap();
                stored.phase = Phase::Running;
                Answer::Finished(*key, Ok(stored.clone()))
            }
            CloudCall::Delete { key, machine } => {
                self.cloud.retain(|stored| stored.id != machine.id);
                Answer::Deleted(*key, Ok(()))
            }
            CloudCall::Resize { keys, group, .. } => {
                Answer::Resized(group.name.clone(), keys.clone(), Ok(self.cloud.clone()))
            }
            _ => unreachable!(),
        };

        self.record(&action, answer);
        self.settle();
    }

    /// Lets the oldest call of a kind fail.
    pub fn refuse(&mut self, kind: &str, error: CloudError) {
        let action = self.take(kind);
        self.fail(&action, error);
    }

    pub fn fail(&mut self, action: &Action, error: CloudError) {
        let answer = match &action.call {
            CloudCall::Create { key, .. } => Answer::Created(*key, Err(error)),
            CloudCall::Finish { key, .. } => Answer::Finished(*key, Err(error)),
            CloudCall::Delete { key, .. } => Answer::Deleted(*key, Err(error)),
            CloudCall::Resize { keys, group, .. } => {
                Answer::Resized(group.name.clone(), keys.clone(), Err(error))
            }
            _ => unreachable!(),
        };
        self.record(action, answer);
        self.settle();
    }
}

fn kind(call: &CloudCall) -> &'static str {
    match call {
        CloudCall::Create { repeat: false, .. } => "create",
        CloudCall::Create { repeat: true, .. } => "repeat",
        CloudCall::Finish { .. } => "finish",
        CloudCall::Delete { .. } => "delete",
        CloudCall::Resize { .. } => "resize",
        _ => "read",
    }
}
