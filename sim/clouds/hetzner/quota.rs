//! The account's limits on servers, cores and Primary IPs.

use super::call::Error;
use super::project::Project;

/// A limit of the account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quota {
    Servers,
    /// The cores of all servers.
    Cores,
    /// The cores of CCX servers.
    DedicatedCores,
    /// IPv4 and IPv6 addresses both count, so a server takes two by default.
    PrimaryIps,
}

impl Quota {
    fn exceeded(self) -> Error {
        match self {
            Self::Servers => Error::limit("server_limit", "server limit reached"),
            Self::Cores => Error::limit("core_limit", "core limit exceeded"),
            Self::DedicatedCores => {
                Error::limit("dedicated_core_limit", "dedicated core limit exceeded")
            }
            Self::PrimaryIps => Error::limit("primary_ip_limit", "Primary IP limit exceeded"),
        }
    }
}

impl Project {
    /// Refuses a request that needs `more` of a quota than is left. A request that needs none of it
    /// passes, even if the project is already over the limit.
    pub fn check_quota(&self, quota: Quota, more: usize) -> Result<(), Error> {
        let Some(&limit) = self.settings.quotas.get(&quota) else {
            return Ok(());
        };
        if more > 0 && self.usage(quota) + more > limit {
            return Err(quota.exceeded());
        }
        Ok(())
    }

    fn usage(&self, quota: Quota) -> usize {
        let types = self
            .servers
            .iter()
            .map(|server| &self.server_types[server.type_index]);

        match quota {
            Quota::Servers => types.len(),
            Quota::Cores => types.map(|server_type| server_type.cores as usize).sum(),
            Quota::DedicatedCores => types
                .filter(|server_type| server_type.is_dedicated())
                .map(|server_type| server_type.cores as usize)
                .sum(),
            Quota::PrimaryIps => self.primary_ips.len(),
        }
    }
}
