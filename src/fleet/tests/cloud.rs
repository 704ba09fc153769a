//! The rig's cloud. It answers reads from a list of machines, and writes when the test says so.

use super::rig::*;
use crate::backend::{Listing, Offers, Stock};

impl Rig {
    pub fn read(&mut self, step: &Step) -> Option<Answer> {
        let up = if self.down {
            Err(error(Class::Unknown))
        } else {
            Ok(())
        };
        let (name, answer) = match step {
            Step::Resolve { .. } => ("resolve", Answer::Resolved(up.map(|()| self.offers()))),
            Step::ReadStock { .. } => {
                let hints = self.offers().members.into_values().filter_map(|it| {
                    Some(((it.machine_type.name, it.location.name), it.available?))
                });
                let stock = Stock {
                    available: hints.collect(),
                    has_other_types: false,
                };
                ("stock", Answer::StockRead(up.map(|()| stock)))
            }
            Step::List { .. } => {
                let mut machines = self.cloud.clone();
                machines.retain(|machine| !self.unlisted.contains(&machine.id));
                (
                    "list",
                    Answer::Listed(up.map(|()| Listing {
                        machines,
                        ..Listing::default()
                    })),
                )
            }
            Step::Probe => ("probe", Answer::Probed(up.map(|()| true))),
            Step::Tidy => ("tidy", Answer::Tidied(up)),
            Step::Survey => ("survey", Answer::Surveyed(up.map(|()| Vec::new()))),
            Step::Confirm {
                key,
                identity: Identity::Id(id),
            } if self.foreign.contains(id) => ("confirm", Answer::Disowned(*key)),
            Step::Confirm { key, identity } => {
                let found = self.cloud.iter().find(|machine| match identity {
                    Identity::Id(id) => machine.id == *id,
                    Identity::Name(name) => machine.name == *name,
                });
                (
                    "confirm",
                    Answer::Confirmed(*key, up.map(|()| found.cloned())),
                )
            }
            _ => return None,
        };
        self.reads.push(name);
        Some(answer)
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
        let (cloud, stamp) = (action.cloud.clone(), action.stamp);
        self.fleet.record(Outcome {
            cloud,
            stamp,
            answer,
        });
    }

    /// The kinds of the calls in flight.
    pub fn in_flight(&self) -> Vec<&'static str> {
        self.calls.iter().map(|action| kind(&action.step)).collect()
    }

    pub fn take(&mut self, wanted: &str) -> Action {
        let position = self
            .calls
            .iter()
            .position(|action| kind(&action.step) == wanted);
        self.calls
            .remove(position.unwrap_or_else(|| panic!("no {wanted} is in flight")))
    }

    /// Makes the machine of a create, without answering it.
    pub fn make(&mut self, action: &Action) -> Machine {
        let Step::Create { draft, .. } = &action.step else {
            panic!("not a create")
        };
        self.made += 1;
        let (machine_type, location) = (&draft.offer.machine_type.id, &draft.offer.location.id);
        let made = Machine {
            name: draft.name.clone(),
            phase: Phase::Unfinished,
            ..machine(
                &self.made.to_string(),
                &draft.group.name,
                machine_type,
                location,
            )
        };
        self.cloud.push(made.clone());
        made
    }

    /// Lets the oldest call of a kind succeed.
    pub fn accept(&mut self, kind: &str) {
        let action = self.take(kind);
        let answer = match &action.step {
            Step::Create { key, .. } => Answer::Created(*key, Ok(self.make(&action))),
            Step::Finish { key, machine } => {
                let stored = self
                    .cloud
                    .iter_mut()
                    .find(|stored| stored.id == machine.id)
                    .unwrap();
                stored.phase = Phase::Running;
                Answer::Finished(*key, Ok(stored.clone()))
            }
            Step::Delete { key, machine } => {
                self.cloud.retain(|stored| stored.id != machine.id);
                Answer::Deleted(*key, Ok(()))
            }
            Step::Resize { keys, group, .. } => {
                let (keys, group) = (keys.clone(), group.name.clone());
                Answer::Resized(group, keys, Ok(self.cloud.clone()))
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
        let answer = match &action.step {
            Step::Create { key, .. } => Answer::Created(*key, Err(error)),
            Step::Finish { key, .. } => Answer::Finished(*key, Err(error)),
            Step::Delete { key, .. } => Answer::Deleted(*key, Err(error)),
            Step::Resize { keys, group, .. } => {
                Answer::Resized(group.name.clone(), keys.clone(), Err(error))
            }
            _ => unreachable!(),
        };
        self.record(action, answer);
        self.settle();
    }
}

fn kind(step: &Step) -> &'static str {
    match step {
        Step::Create { repeat: false, .. } => "create",
        Step::Create { repeat: true, .. } => "repeat",
        Step::Finish { .. } => "finish",
        Step::Delete { .. } => "delete",
        Step::Resize { .. } => "resize",
        _ => "read",
    }
}
