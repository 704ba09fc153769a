//! Takes in what the look-ups find for each member.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Fleet, Happening};
use crate::backend::Result;
use crate::model::{Offer, Text};

const LOOK_UP_EVERY: Duration = Duration::from_secs(30 * 60);
/// While a member cannot grow, look-ups come sooner: from the first of these, doubling to the second.
const LOOK_UP_AGAIN: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(10 * 60));

impl Fleet {
    /// Image references can hold the version, so a new one has every cloud look them up again.
    pub fn set_kubernetes_version(&mut self, version: &str, now: Instant) {
        if self.kubernetes_version.as_deref() != Some(version) {
            self.kubernetes_version = Some(version.to_owned());
            self.clouds
                .values_mut()
                .for_each(|cloud| cloud.lookup.request(now));
        }
    }

    pub(super) fn record_offers(
        &mut self,
        name: &Text,
        stamp: u64,
        result: Result<Vec<(Text, Offer)>>,
        now: Instant,
    ) {
        let Some(offers) = self.end_chore(name, |cloud| &mut cloud.lookup, stamp, result, now)
        else {
            return;
        };
        let has_problems = offers.iter().any(|(_, offer)| offer.problem.is_some());
        let has_looked_before = self.clouds.get(name).is_some_and(|cloud| cloud.resolved);
        for (id, offer) in offers {
            // The backend goes on with the ids that it has, if a look-up merely failed.
            let has_failed = offer
                .problem
                .as_ref()
                .is_some_and(|it| it.class.is_transient());
            if !(has_failed && has_looked_before) {
                self.take_offer(&id, offer);
            }
        }
        let Some(cloud) = self.clouds.get_mut(name) else {
            return;
        };
        (cloud.resolved, cloud.ever_resolved) = (true, true);
        let mut pause = LOOK_UP_EVERY;
        if has_problems {
            let (first, longest) = LOOK_UP_AGAIN;
            pause = longest.min(first * (1 << cloud.lookups_with_problems.min(10)));
            cloud.lookups_with_problems += 1;
        } else {
            cloud.lookups_with_problems = 0;
        }
        cloud.lookup.succeed(now + pause);
    }

    fn take_offer(&mut self, id: &str, mut offer: Offer) {
        let Some(member) = self.members.get_mut(id) else {
            return;
        };
        let old = member.offer.take().unwrap_or_default();
        // The template must not collapse because a type has left the catalogue.
        if offer.shape.is_none() && old.shape.is_some() {
            offer = Offer {
                problem: offer.problem,
                warnings: offer.warnings,
                ..(*old).clone()
            };
        }
        let mut news = Vec::new();
        if offer.problem != old.problem {
            news.push(
                offer
                    .problem
                    .clone()
                    .map_or(Happening::Resolved, Happening::Unresolved),
            );
        }
        let known = old.notices();
        let fresh = offer
            .notices()
            .into_iter()
            .filter(|notice| !known.contains(notice));
        news.extend(fresh.map(Happening::Notice));
        if offer.image != old.image {
            member.learned.clear();
        }
        member.offer = Some(Arc::new(offer));
        member.derive();
        let subject = member.subject();
        news.into_iter()
            .for_each(|happening| self.tell(subject.clone(), happening));
    }
}
