//! Firewalls and their rules.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Id;
use super::call::{Answer, Call, Error, Reply};
use super::json::{Json, NONE, object, time};
use super::labels::{self, Labels, Selector};
use super::listing::Identity;
use super::project::Project;

const MAX_FIREWALLS: usize = 50;
const MAX_NAME_CHARS: usize = 128;
const MAX_RULES: usize = 50;
const MAX_SOURCES: usize = 100;
/// Each source of a rule counts as one.
const MAX_EFFECTIVE_RULES: usize = 500;

pub struct Firewall {
    pub identity: Identity,
    /// The servers that were created with it.
    pub servers: BTreeSet<Id>,
    /// It also applies to the servers that this matches.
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
        let selector = self
            .selector
            .as_deref()
            .and_then(|text| Selector::parse(text).ok());
        self.servers.contains(&server.id)
            || selector.is_some_and(|selector| selector.matches(&server.labels))
    }

    pub fn admits(&self, source: IpAddr, protocol: &str, port: u16) -> bool {
        self.rules.iter().any(|rule| {
            let mut ranges = rule
                .source_ips
                .iter()
                .filter_map(|text| text.parse::<IpNet>().ok());
            rule.direction == "in"
                && rule.protocol == protocol
                && rule
                    .ports()
                    .is_some_and(|(first, last)| (first..=last).contains(&port))
                && ranges.any(|range| range.contains(&source))
        })
    }

    pub fn json(&self) -> Json {
        let servers = self.servers.iter();
        let servers = servers.map(|id| object! {"type": "server", "server": object! {"id": id}});
        let selected = self.selector.iter().map(|selector| {
            object! {"type": "label_selector", "label_selector": object! {"selector": selector}}
        });
        object! {
            "id": self.identity.id,
            "name": self.identity.name,
            "labels": self.identity.labels,
            "created": time(self.identity.created),
            "rules": self.rules,
            "applied_to": Json::list(servers.chain(selected)),
        }
    }
}

impl Rule {
    fn ports(&self) -> Option<(u16, u16)> {
        let port = self.port.as_deref()?;
        let (first, last) = port.split_once('-').unwrap_or((port, port));
        Some((first.parse().ok()?, last.parse().ok()?))
    }

    fn is_valid(&self) -> bool {
        let has_right_ports = match self.protocol.as_str() {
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

        has_right_ports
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
        if self
            .firewalls
            .values()
            .any(|other| other.identity.name == name)
        {
            return Err(Error::name_taken("firewall"));
        }
        if self.firewalls.len() >= MAX_FIREWALLS {
            return Err(Error::limit("firewall_limit", "firewall limit reached"));
        }

        let firewall = Firewall {
            rules,
            ..Firewall::new(self.new_identity(&name, labels))
        };
        let reply = object! {"firewall": firewall.json(), "actions": NONE};
        self.firewalls.insert(firewall.identity.id, firewall);
        Ok(Reply::Created(reply))
    }

    /// The real reply lists actions, which soon succeed. Here the rules hold at once.
    pub fn set_firewall_rules(&mut self, call: &Call) -> Answer {
        let NewRules { rules } = call.input()?;
        check_rules(&rules)?;

        let firewall = self.firewalls.get_mut(&call.id);
        firewall.ok_or_else(|| Error::not_found("firewall"))?.rules = rules;
        Ok(Reply::Created(object! {"actions": NONE}))
    }

    pub fn delete_firewall(&mut self, call: &Call) -> Answer {
        let firewall = self.firewalls.get(&call.id);
        let firewall = firewall.ok_or_else(|| Error::not_found("firewall"))?;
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
