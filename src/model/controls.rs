//! The pauses and reservations that operators set in the ConfigMap `davit-controls`.
//!
//! The ConfigMap is a stored format. Each control has its own key, so that two operators never
//! overwrite each other's changes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::GroupName;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controls {
    /// The key `None` pauses all groups.
    pauses: BTreeMap<Option<GroupName>, Pause>,
    reservations: BTreeMap<GroupName, Reservation>,
    /// Unknown keys, and reservations whose value cannot be parsed.
    pub ignored_keys: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    pub by: String,
    pub since: Option<Timestamp>,
    /// Without an end, the pause lasts until `davit resume`.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub min_size: u32,
    pub until: Timestamp,
    #[serde(default)]
    pub by: String,
}

impl Controls {
    pub const CONFIG_MAP: &str = "davit-controls";

    pub fn pause_key(group: Option<&str>) -> String {
        match group {
            Some(group) => format!("pause.{group}"),
            None => "pause".to_owned(),
        }
    }

    pub fn is_pause_key(key: &str) -> bool {
        key == "pause" || key.starts_with("pause.")
    }

    pub fn reservation_key(group: &str) -> String {
        format!("reserve.{group}")
    }

    /// Reads the ConfigMap's data. A pause whose value cannot be parsed still applies, because
    /// someone wanted davit to stop.
    pub fn parse(data: &BTreeMap<String, String>) -> Self {
        let mut controls = Self::default();
        for (key, value) in data {
            let (control, group) = match key.split_once('.') {
                Some((control, group)) => (control, Some(GroupName::from(group))),
                None => (key.as_str(), None),
            };

            if Self::is_pause_key(key) {
                let pause = serde_json::from_str(value).unwrap_or_default();
                controls.pauses.insert(group, pause);
            } else if control == "reserve"
                && let Some(group) = group
                && let Ok(reservation) = serde_json::from_str(value)
            {
                controls.reservations.insert(group, reservation);
            } else {
                controls.ignored_keys.push(key.clone());
            }
        }
        controls
    }

    /// The pauses that have not expired, each with its group.
    pub fn pauses(&self, now: Timestamp) -> impl Iterator<Item = (Option<&GroupName>, &Pause)> {
        self.pauses
            .iter()
            .filter(move |(_, pause)| pause.until.is_none_or(|until| now < until))
            .map(|(group, pause)| (group.as_ref(), pause))
    }

    /// The group's own pause or the pause of all groups, whichever lasts longer.
    pub fn pause_of(&self, name: &GroupName, now: Timestamp) -> Option<&Pause> {
        self.pauses(now)
            .filter(|(group, _)| group.is_none_or(|group| group == name))
            .map(|(_, pause)| pause)
            .max_by_key(|pause| pause.until.unwrap_or(Timestamp::MAX))
    }

    pub fn reservation_of(&self, name: &GroupName, now: Timestamp) -> Option<&Reservation> {
        self.reservations
            .get(name)
            .filter(|reservation| now < reservation.until)
    }

    /// The groups that have a pause or a reservation of their own that has not expired.
    pub fn groups(&self, now: Timestamp) -> impl Iterator<Item = &GroupName> {
        let paused = self.pauses(now).filter_map(|(group, _)| group);
        let reserved = self
            .reservations
            .keys()
            .filter(move |name| self.reservation_of(name, now).is_some());
        paused.chain(reserved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn controls(entries: &[(&str, &str)]) -> Controls {
        let data = entries
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect();
        Controls::parse(&data)
    }

    fn at(hour: u8) -> Timestamp {
        format!("2027-01-01T{hour:02}:00:00Z").parse().unwrap()
    }

    #[test]
    fn the_stored_form_is_read_and_each_control_ends_by_itself() {
        let pause = r#"{"by":"ops","since":"2027-01-01T01:00:00Z","until":"2027-01-01T03:00:00Z"}"#;
        let reservation = r#"{"minSize":5,"until":"2027-01-01T04:00:00Z","by":"ops"}"#;
        let controls = controls(&[("pause.web.v2", pause), ("reserve.batch", reservation)]);
        let [web, batch] = ["web.v2", "batch"].map(GroupName::from);

        let read_pause = controls.pause_of(&web, at(2)).unwrap();
        assert_eq!(serde_json::to_string(read_pause).unwrap(), pause);
        assert_eq!(controls.pause_of(&web, at(3)), None);
        assert_eq!(controls.pause_of(&batch, at(2)), None);

        let read_reservation = controls.reservation_of(&batch, at(3)).unwrap();
        assert_eq!(
            serde_json::to_string(read_reservation).unwrap(),
            reservation
        );
        assert_eq!(controls.reservation_of(&batch, at(4)), None);
    }

    #[test]
    fn a_pause_that_was_typed_by_hand_counts_and_other_keys_are_named() {
        let controls = controls(&[("pause", "yes"), ("reserve.web", "5"), ("paws", "{}")]);

        assert!(controls.pause_of(&"web".into(), at(0)).is_some());
        assert_eq!(controls.ignored_keys, ["paws", "reserve.web"]);
    }
}
