//! Sorts CloudStack's errors into davit's error classes.
//!
//! Releases reword their errors, so texts are matched by short fragments and in any case.

use std::time::Duration;

use crate::model::{Class, CloudError};

// The values of `errorcode` that davit distinguishes.
const UNAUTHORIZED: u16 = 401;
pub const THROTTLED: u16 = 429;
const BAD_PARAMETER: u16 = 431;
const COMMAND_NOT_ALLOWED: u16 = 432;
pub const INTERNAL_ERROR: u16 = 530;
const NO_ACCESS: u16 = 531;
const ACCOUNT_LIMIT: u16 = 532;
const NO_CAPACITY: u16 = 533;
const RESOURCE_UNAVAILABLE: u16 = 534;
const ALLOCATION_LIMIT: u16 = 535;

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
    /// The management server refused the request.
    Request,
    /// The management server accepted the request, and its job failed.
    Job,
    /// There was no reply, or the reply did not come from CloudStack.
    Transport,
}

impl Refusal {
    pub fn transport(command: &'static str, code: u16, text: impl Into<String>) -> Self {
        Self {
            command,
            source: Source::Transport,
            code,
            detail: None,
            text: text.into(),
        }
    }

    /// Whether CloudStack's own text contains `fragment`, which must be in lower case.
    pub fn says(&self, fragment: &str) -> bool {
        self.source != Source::Transport && self.text.to_lowercase().contains(fragment)
    }

    /// Whether an id in the request, other than the project's, never existed or has been purged.
    pub fn is_unknown_id(&self) -> bool {
        self.code == BAD_PARAMETER && self.says("does not exist") && !self.says("projectid")
    }

    /// Whether the queried job has expired or belongs to another account.
    pub fn is_unknown_job(&self) -> bool {
        self.is_unknown_id() || (self.source == Source::Request && self.code == NO_ACCESS)
    }

    /// The largest page that the cloud serves, if the request asked for more.
    pub fn page_limit(&self) -> Option<u32> {
        if self.code != BAD_PARAMETER || !self.says("page size can't exceed") {
            return None;
        }
        last_number(&self.text).filter(|limit| *limit > 0)
    }

    /// How long to wait before the next call, if this one was throttled.
    pub fn retry_after(&self) -> Option<Duration> {
        if self.code != THROTTLED {
            return None;
        }

        if self.says("retry after")
            && let Some(millis) = last_number(&self.text)
        {
            return Some(Duration::from_millis(millis.into()));
        }
        Some(DEFAULT_RETRY_AFTER)
    }

    pub fn class(&self) -> Class {
        match (self.source, self.code) {
            (_, THROTTLED) => Class::Throttled,

            // These codes are HTTP statuses, such as those of a proxy.
            (Source::Transport, 401 | 403) => Class::Denied,
            (Source::Transport, 413) => Class::Invalid,
            (Source::Transport, _) => Class::Unknown,

            (_, ACCOUNT_LIMIT | ALLOCATION_LIMIT) => Class::Quota,
            // Whatever its text says, an immediate internal error may have left a VM behind.
            (Source::Request, INTERNAL_ERROR) => Class::Unknown,
            _ if self.is_about_quota() => Class::Quota,

            (_, INTERNAL_ERROR | NO_CAPACITY) if self.is_about_addresses() => match self.command {
                "associateIpAddress" => Class::NoAddress,
                _ => Class::NetworkFull,
            },
            (_, NO_CAPACITY) => Class::OutOfStock,
            (_, INTERNAL_ERROR) if self.is_about_capacity() => Class::OutOfStock,
            (_, INTERNAL_ERROR) if self.says(CLUSTER_FULL) => Class::Quota,
            (_, INTERNAL_ERROR) if self.is_destroy_during_snapshot() => Class::Throttled,

            (_, 400 | 405 | 430 | BAD_PARAMETER) => Class::Invalid,
            (_, UNAUTHORIZED | COMMAND_NOT_ALLOWED | 511 | NO_ACCESS) => Class::Denied,
            (Source::Job, _) | (_, RESOURCE_UNAVAILABLE) => Class::Failed,
            _ => Class::Unknown,
        }
    }

    fn is_about_quota(&self) -> bool {
        self.says("maximum amount of resources") || self.says("maximum number of resources")
    }

    fn is_about_capacity(&self) -> bool {
        self.says("unable to create a deployment") || self.says("insufficient capacity")
    }

    fn is_about_addresses(&self) -> bool {
        let involves_address = self.says("address") || self.command == "associateIpAddress";

        self.detail == Some(NO_ADDRESS_DETAIL)
            || self.says("address capacity")
            || self.says("guest ip")
            || (self.code == NO_CAPACITY && involves_address)
    }

    fn is_destroy_during_snapshot(&self) -> bool {
        self.command == "destroyVirtualMachine" && self.says("snapshot")
    }

    /// The name of the limit that was hit.
    ///
    /// A limit without a name makes every member unavailable. A CKS cluster's size limits no other
    /// member, and davit cannot tell which offerings a tagged limit covers, so those two get names
    /// that no member draws on.
    fn limit(&self) -> Option<String> {
        if self.says(CLUSTER_FULL) {
            return Some("cluster-size".to_owned());
        }
        if self.says("public ip addresses") {
            return Some("public_ip".to_owned());
        }

        let text = self.text.to_lowercase();
        let kind = quoted_after(&text, "type = '").or_else(|| quoted_after(&text, "type '"))?;
        Some(match quoted_after(&text, "tag = '") {
            None | Some("" | "null") => kind.to_owned(),
            Some(tag) => format!("tagged/{kind}/{tag}"),
        })
    }

    /// Advice to append to the message of a refused request.
    fn remedy(&self) -> &'static str {
        match self.code {
            UNAUTHORIZED => {
                "; check the keys, this machine's clock, and that the key's role allows the command"
            }
            COMMAND_NOT_ALLOWED => "; allow the command in the key's role",
            ACCOUNT_LIMIT | ALLOCATION_LIMIT if self.command == "enableStaticNat" => {
                "; CloudStack 4.19 and 4.20.0 count a VPC's address a second time in this call, so \
                 keep the address quota one above the addresses in use"
            }
            _ => "",
        }
    }
}

impl From<Refusal> for CloudError {
    fn from(refusal: Refusal) -> Self {
        let Refusal {
            command,
            code,
            text,
            ..
        } = &refusal;
        let message = match refusal.source {
            Source::Request => format!("{command}: error {code}: {text}{}", refusal.remedy()),
            Source::Job => format!("{command}: the job failed with error {code}: {text}"),
            Source::Transport => format!("{command}: {text}"),
        };

        let error = Self::new(refusal.class(), message);
        match refusal.limit() {
            Some(limit) if error.class == Class::Quota => error.on_limit(limit),
            _ => error,
        }
    }
}

/// The text between `opening`, which ends in a single quote, and the closing quote.
fn quoted_after<'a>(text: &'a str, opening: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(opening)?;
    let (quoted, _) = rest.split_once('\'')?;
    Some(quoted)
}

fn last_number(text: &str) -> Option<u32> {
    let mut runs = text.rsplit(|c: char| !c.is_ascii_digit());
    runs.find(|run| !run.is_empty())?.parse().ok()
}
