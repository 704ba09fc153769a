//! Lets a test change how the cloud behaves. A method panics on a name that is not in the catalogue.

use std::sync::Arc;
use std::time::Duration;

use super::actions::Command;
use super::budget::{Bucket, RateBudget};
use super::catalogue::{Deprecation, Location, Offer, ServerType};
use super::quota::Quota;
use super::servers::MAX_LISTING_LAG;
use super::{Hetzner, Id};
use crate::sim::Fault;

impl Hetzner {
    /// A fault that answers with the API's error body, such as `(409, "conflict")`.
    pub fn refusal(status: u16, code: &str) -> Fault {
        let error = serde_json::json!({"error": {"code": code, "message": code.replace('_', " ")}});
        Fault::Refuse(status, error.to_string())
    }

    /// Accepts this token in place of the present one.
    pub fn set_token(&self, token: &str) {
        token.clone_into(&mut self.project().settings.token);
    }

    /// Answers every request with 403 `maintenance`.
    pub fn set_maintenance(&self, maintenance: bool) {
        self.project().settings.maintenance = maintenance;
    }

    /// Sets the time from a create until the server runs. Starting a stopped server takes 11/15 of it.
    pub fn set_boot_time(&self, boot_time: Duration) {
        self.project().settings.boot_time = boot_time;
    }

    /// Refuses creates of the type in this location with 412. The catalogue's `available` flag does
    /// not change.
    pub fn set_sold_out(&self, server_type: &str, location: &str, sold_out: bool) {
        self.edit_offers(server_type, Some(location), |offer| {
            offer.sold_out = sold_out
        });
    }

    /// The name of each type, paired with each location that it is sold in.
    pub fn pairs(&self) -> Vec<(String, String)> {
        let project = self.project();

        let mut pairs = Vec::new();
        for server_type in &project.server_types {
            for offer in &server_type.offers {
                let location = offer.location.name().to_owned();
                pairs.push((server_type.identity.name.clone(), location));
            }
        }
        pairs
    }

    /// Sets the catalogue's `available` flag, which does not affect creates.
    pub fn set_available(&self, server_type: &str, location: &str, available: bool) {
        self.edit_offers(server_type, Some(location), |offer| {
            offer.available = available
        });
    }

    /// Sets the type's price in Europe, not counting its IP address.
    pub fn set_price(&self, server_type: &str, monthly_cents: u64) {
        self.edit_type(server_type, |edited| edited.monthly_cents = monthly_cents);
    }

    /// Hides a type from the catalogue or shows it again. A hidden type stands for one that is not
    /// released yet, or that an incomplete reply leaves out.
    pub fn set_listed(&self, server_type: &str, is_listed: bool) {
        self.edit_type(server_type, |edited| edited.is_listed = is_listed);
    }

    /// Announces the end of a type in one location or in all. With no `notice` it ends now.
    pub fn retire_type(&self, server_type: &str, location: Option<&str>, notice: Duration) {
        let deprecation = self.deprecation_in(notice);
        self.edit_offers(server_type, location, |offer| {
            offer.deprecation = Some(deprecation)
        });
    }

    /// Announces the end of a system image, which hides it from listings that do not ask for
    /// deprecated ones. With no `notice` it ends now.
    pub fn retire_image(&self, name: &str, notice: Duration) {
        let deprecation = self.deprecation_in(notice);
        let images = &mut self.project().images;
        let named: Vec<_> = images
            .values_mut()
            .filter(|image| image.identity.name == name)
            .collect();
        assert!(!named.is_empty(), "there is no image {name}");

        for image in named {
            Arc::make_mut(image).deprecation = Some(deprecation);
        }
    }

    /// Sets a quota, or lifts it if `limit` is `None`.
    pub fn set_quota(&self, quota: Quota, limit: Option<usize>) {
        let quotas = &mut self.project().settings.quotas;
        match limit {
            Some(limit) => quotas.insert(quota, limit),
            None => quotas.remove(&quota),
        };
    }

    /// Sets how many servers a network can hold. The default is Hetzner's limit of 100.
    pub fn set_network_limit(&self, servers: usize) {
        self.project().settings.network_limit = servers;
    }

    /// Checks stock, quotas and addresses before the name. Repeating a create that succeeded can then
    /// fail with an error other than 409. Hetzner does not document the order of its checks.
    pub fn set_name_checked_last(&self, last: bool) {
        self.project().settings.name_checked_last = last;
    }

    /// Sets the number of requests an hour, and refills the budget.
    pub fn set_rate_limit(&self, budget: RateBudget, limit: u32) {
        let mut project = self.project();
        *project.budget(budget) = Bucket::full(limit, project.now);
    }

    pub fn set_rate_remaining(&self, budget: RateBudget, remaining: u32) {
        let mut project = self.project();
        let now = project.now;
        project.budget(budget).set_remaining(remaining, now);
    }

    /// Makes requests as another client of the project, and returns how many were allowed.
    pub fn spend_budget(&self, budget: RateBudget, requests: u32) -> u32 {
        let mut project = self.project();
        let now = project.now;
        project.budget(budget).spend(requests, now)
    }

    /// Makes the next `count` actions of a command fail. A count of 0 cancels that. When an action
    /// of a create fails, its later actions fail too. A server whose `delete_server` fails is not
    /// deleted.
    pub fn fail_actions(&self, command: &str, count: usize) {
        assert!(
            Command::NAMES.contains(&command),
            "there is no command {command}"
        );
        self.project()
            .actions
            .failures
            .insert(command.to_owned(), count);
    }

    /// Makes `GET /servers`, with any filter, show the servers as they were `lag` ago.
    pub fn set_listing_lag(&self, lag: Duration) {
        assert!(
            lag <= MAX_LISTING_LAG,
            "a listing lags {MAX_LISTING_LAG:?} at most"
        );
        self.project().settings.listing_lag = lag;
    }

    /// Removes the server just before a client next reads a page of servers other than the first.
    pub fn remove_between_pages(&self, server: Id) {
        self.project().settings.removals_between_pages.push(server);
    }

    fn deprecation_in(&self, notice: Duration) -> Deprecation {
        let now = self.project().now;
        Deprecation {
            announced: now,
            unavailable_after: now + notice,
        }
    }

    fn edit_offers(&self, name: &str, location: Option<&str>, change: impl Fn(&mut Offer)) {
        let location = location.map(Location::named);

        self.edit_type(name, |server_type| {
            let mut is_sold = false;
            for offer in &mut server_type.offers {
                if location.is_none_or(|wanted| wanted.name() == offer.location.name()) {
                    change(offer);
                    is_sold = true;
                }
            }
            assert!(is_sold, "{name} is not sold in that location");
        });
    }

    fn edit_type(&self, name: &str, change: impl FnOnce(&mut ServerType)) {
        let mut project = self.project();
        let index = project.type_index(name);
        let server_type = Arc::make_mut(&mut project.server_types[index]);
        change(server_type);
        server_type.render();
    }
}
