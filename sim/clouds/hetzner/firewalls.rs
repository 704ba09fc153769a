//! Firewalls and their rules.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Id;
use super::call::{Answer, Call, Error, Reply};
use super::json::{EMPTY_LIST, Json, object, time};
use super::labels::{self, Labels, Selector};
use super::listing::Identity;
use super::project::Project;

const MAX_FIREWALLS: usize = 50;
const MAX_NAME_CHARS: usize = 128;
const MAX_RULES: usize = 50;
const MAX_SOURCES: usize = 100;
/// Each source address of a rule counts as one effective rule.
const MAX_EFFECTIVE_RULES: usize = 500;

pub struct Firewall {
    pub identity: Identity,
    /// The servers that were created with it.
    pub servers: BTreeSet<Id>,
    /// A label selector. The firewall also applies to the servers that match it.
    pub selector: Option<String>,
    rules: Vec<Rule>,
}

#[derive(Serialize, Deserialize)]
struct Rule {
    direction: String,
    protocol: String,
    port: Option<String>,
    #[serde(default)]
    source_ips: Vec<String>,
    #[serde(default)]
    destination_ips: Vec<String>,
    description: Option<String>,
}

#[derive(Deserialize)]
struct NewFirewall {
    name: String,
    labels: Option<Labels>,
    rules: Option<Vec<Rule>>,
}

#[derive(Deserialize)]
struct NewRules {
    rules: Vec<Rule>,
}

impl Firewall {
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            servers: BTreeSet::new(),
            selector: None,
            rules: Vec::new(),
        }
    }

    pub fn applies_to(&self, server: &Identity) -> bool {
        if self.servers.contains(&server.id) {
            return true;
        }
        let Some(selector) = &self.selector else {
            return false;
        };
        Selector::parse(selector).is_ok_and(|selector| selector.matches(&server.labels))
    }

    pub fn admits(&self, source: IpAddr, protocol: &str, port: u16) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.admits(source, protocol, port))
    }

    pub fn json(&self) -> Json {
        let servers = self
            .servers
            .iter()
            .map(|id| object! {"type": "server", "server": object! {"id": id}});
        let selectors = self.selector.iter().map(|selector| {
            object! {"type": "label_selector", "label_selector": object! {"selector": selector}}
        });

        object! {
            "id": self.identity.id,
            "name": self.identity.name,
            "labels": self.identity.labels,
            "created": time(self.identity.created),
            "rules": self.rules,
            "applied_to": Json::list(servers.chain(selectors)),
        }
    }
}

impl Rule {
    /// The first and the last port of the rule's range.
    fn ports(&self) -> Option<(u16, u16)> {
        let port = self.port.as_deref()?;
        let (first, last) = port.split_once('-').unwrap_or((port, port));
        Some((first.parse().ok()?, last.parse().ok()?))
    }

    fn admits(&self, source: IpAddr, protocol: &str, port: u16) -> bool {
        let covers_port = self
            .ports()
            .is_some_and(|(first, last)| (first..=last).contains(&port));
        let covers_source = self
            .source_ips
            .iter()
            .filter_map(|text| text.parse::<IpNet>().ok())
            .any(|range| range.contains(&source));

        self.direction == "in" && self.protocol == protocol && covers_port && covers_source
    }

    fn is_valid(&self) -> bool {
        let has_valid_ports = match self.protocol.as_str() {
            "tcp" | "udp" => self
                .ports()
                .is_some_and(|(first, last)| 0 < first && first <= last),
            "icmp" | "esp" | "gre" => self.port.is_none(),
            _ => false,
        };
        let is_range = |text: &String| {
            text.parse::<IpNet>()
                .is_ok_and(|range| range == range.trunc())
        };

        has_valid_ports
            && self.direction == "in"
            && (1..=MAX_SOURCES).contains(&self.source_ips.len())
            && self.source_ips.iter().all(is_range)
    }
}

fn check_rules(rules: &[Rule]) -> Result<(), Error> {
    let effective: usize = rules.iter().map(|rule| rule.source_ips.len()).sum();
    if rules.len() > MAX_RULES
        || effective > MAX_EFFECTIVE_RULES
        || !rules.iter().all(Rule::is_valid)
    {
        return Err(Error::invalid("rules", "invalid input in field 'rules'"));
    }
    Ok(())
}

impl Project {
    pub fn create_firewall(&mut self, call: &Call) -> Answer {
        let NewFirewall {
            name,
            labels,
            rules,
        } = call.input()?;
        let labels = labels.unwrap_or_default();
        let rules = rules.unwrap_or_default();
        labels::check(&labels)?;
        check_rules(&rules)?;

        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
            return Err(Error::invalid("name", "length must be between 1 and 128"));
        }
        let mut firewalls = self.firewalls.values();
        if firewalls.any(|other| other.identity.name == name) {
            return Err(Error::name_taken("firewall"));
        }
        if self.firewalls.len() >= MAX_FIREWALLS {
            return Err(Error::limit("firewall_limit", "firewall limit reached"));
        }

        let firewall = Firewall {
            rules,
            ..Firewall::new(self.new_identity(&name, labels))
        };
        let reply = object! {"firewall": firewall.json(), "actions": EMPTY_LIST};
        self.firewalls.insert(firewall.identity.id, firewall);
        Ok(Reply::Created(reply))
    }

    /// Hetzner's reply lists actions, which soon succeed. Here the new rules apply at once.
    pub fn set_firewall_rules(&mut self, call: &Call) -> Answer {
        let NewRules { rules } = call.input()?;
        check_rules(&rules)?;

        let Some(firewall) = self.firewalls.get_mut(&call.id) else {
            return Err(Error::not_found("firewall"));
        };
        firewall.rules = rules;
        Ok(Reply::Created(object! {"actions": EMPTY_LIST}))
    }

    pub fn delete_firewall(&mut self, call: &Call) -> Answer {
        let Some(firewall) = self.firewalls.get(&call.id) else {
            return Err(Error::not_found("firewall"));
        };
        if !firewall.servers.is_empty() || firewall.selector.is_some() {
            return Err(Error::new(
                422,
                "resource_in_use",
                "firewall is still in use",
            ));
        }

        self.firewalls.remove(&call.id);
        Ok(Reply::NoContent)
    }
}
