//! What CloudStack's errors mean. Releases reword them, so texts are matched loosely.

use std::time::Duration;

pub use crate::backend::{inconclusive, invalid};
use crate::model::{Class, CloudError};

const THROTTLED: u16 = 429;
const BAD_PARAMETER: u16 = 431;
const NO_ACCESS: u16 = 531;
/// The `cserrorcode` of an exhausted address range.
const NO_ADDRESS_DETAIL: u32 = 4320;
const CLUSTER_FULL: &str = "cluster size can not exceed";
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);

/// A call or a job that did not succeed.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub command: &'static str,
    pub source: Source,
    /// CloudStack's `errorcode`, else the HTTP status, else zero.
    pub code: u16,
    pub detail: Option<u32>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The management server turned the request down.
    Request,
    /// It took the request, and the job failed.
    Job,
    /// There was no reply, or one that is not CloudStack's.
    Wire,
}

impl Refusal {
    pub fn wire(command: &'static str, code: u16, text: impl Into<String>) -> Self {
        Self {
            command,
            source: Source::Wire,
            code,
            detail: None,
            text: text.into(),
        }
    }

    /// `fragment` is in lower case.
    pub fn says(&self, fragment: &str) -> bool {
        self.source != Source::Wire && self.text.to_lowercase().contains(fragment)
    }

    /// An id in the request never existed or was purged, and it is not the project's.
    pub fn is_unknown_id(&self) -> bool {
        self.code == BAD_PARAMETER && self.says("does not exist") && !self.says("projectid")
    }

    /// The job that was asked about has expired, or is another account's.
    pub fn is_unknown_job(&self) -> bool {
        self.is_unknown_id() || (self.source, self.code) == (Source::Request, NO_ACCESS)
    }

    /// The largest page that the cloud serves, if the request asked for more.
    pub fn page_limit(&self) -> Option<u32> {
        let refused = self.code == BAD_PARAMETER && self.says("page size can't exceed");
        last_number(&self.text).filter(|limit| refused && *limit > 0)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let millis = if self.says("retry after") {
            last_number(&self.text)
        } else {
            None
        };
        let wait = millis.map_or(DEFAULT_RETRY_AFTER, |ms| Duration::from_millis(ms.into()));
        (self.code == THROTTLED).then_some(wait)
    }

    pub fn class(&self) -> Class {
        let says_any = |fragments: &[&str]| fragments.iter().any(|it| self.says(it));
        match (self.source, self.code) {
            (_, THROTTLED) => Class::Throttled,
            (Source::Wire, 401 | 403) => Class::Denied,
            (Source::Wire, 413) => Class::Invalid,
            (Source::Wire, _) => Class::Unknown,
            (_, 532 | 535) => Class::Quota,
            // An immediate 530 leaves open whether a VM was stored, whatever it says.
            (Source::Request, 530) => Class::Unknown,
            _ if says_any(&["maximum amount of resources", "maximum number of resources"]) => {
                Class::Quota
            }
            (_, 530 | 533) if self.is_about_addresses() => match self.command {
                "associateIpAddress" => Class::NoAddress,
                _ => Class::NetworkFull,
            },
            (_, 533) => Class::OutOfStock,
            (_, 530) if says_any(&["unable to create a deployment", "insufficient capacity"]) => {
                Class::OutOfStock
            }
            (_, 530) if self.says(CLUSTER_FULL) => Class::Quota,
            (_, 530) if says_any(&["snapshot"]) && self.command == "destroyVirtualMachine" => {
                Class::Throttled
            }
            (_, 400 | 405 | 430 | BAD_PARAMETER) => Class::Invalid,
            (_, 401 | 432 | 511 | NO_ACCESS) => Class::Denied,
            (Source::Job, _) | (_, 534) => Class::Failed,
            _ => Class::Unknown,
        }
    }

    fn is_about_addresses(&self) -> bool {
        self.detail == Some(NO_ADDRESS_DETAIL)
            || self.says("address capacity")
            || self.says("guest ip")
            || self.code == 533 && (self.says("address") || self.command == "associateIpAddress")
    }

    /// The kind of resource whose limit was hit. An unnamed limit binds every member. A cluster's
    /// size binds no other, and which offerings a tagged limit binds is not known, so these get
    /// names that no member draws on.
    fn limit(&self) -> Option<String> {
        if self.says(CLUSTER_FULL) {
            return Some("cluster-size".to_owned());
        }
        if self.says("public ip addresses") {
            return Some("public_ip".to_owned());
        }
        let text = self.text.to_lowercase();
        let quoted_after = |start: &str| Some(text.split_once(start)?.1.split_once('\'')?.0);
        let kind = quoted_after("type = '").or_else(|| quoted_after("type '"))?;
        Some(match quoted_after("tag = '") {
            None | Some("" | "null") => kind.to_owned(),
            Some(tag) => format!("tagged/{kind}/{tag}"),
        })
    }

    fn remedy(&self) -> &'static str {
        match (self.source, self.code) {
            (Source::Request, 401) => {
                "; check the keys, this machine's clock, and that the key's role allows the command"
            }
            (Source::Request, 432) => "; allow the command in the key's role",
            (Source::Request, 532 | 535) if self.command == "enableStaticNat" => {
                "; 4.19 and 4.20.0 count a VPC's address again here, so keep the address quota one \
                 above the addresses in use"
            }
            _ => "",
        }
    }
}

impl From<Refusal> for CloudError {
    fn from(refusal: Refusal) -> Self {
        let (command, code, text) = (refusal.command, refusal.code, &refusal.text);
        let message = match refusal.source {
            Source::Request => format!("{command}: error {code}: {text}{}", refusal.remedy()),
            Source::Job => format!("{command}: the job failed with error {code}: {text}"),
            Source::Wire => format!("{command}: {text}"),
        };
        let error = Self::new(refusal.class(), message);
        match refusal.limit() {
            Some(limit) if error.class == Class::Quota => error.on_limit(limit),
            _ => error,
        }
    }
}

fn last_number(text: &str) -> Option<u32> {
    let mut runs = text.rsplit(|c: char| !c.is_ascii_digit());
    runs.find(|run| !run.is_empty())?.parse().ok()
}
