//! How tests change the cloud's behaviour. A name that the catalogue lacks is a panic.

use std::sync::Arc;
use std::time::Duration;

use super::actions::Command;
use super::budget::{Bucket, RateBudget};
use super::catalogue::{Deprecation, Location, Offer, ServerType};
use super::create::Quota;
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

    /// From a create until the server runs. Starting a stopped server takes 11/15 of it.
    pub fn set_boot_time(&self, boot_time: Duration) {
        self.project().settings.boot_time = boot_time;
    }

    /// Refuses creates with 412. The `available` hint stays as it is.
    pub fn set_sold_out(&self, server_type: &str, location: &str, sold_out: bool) {
        self.edit_offers(server_type, Some(location), |offer| {
            offer.sold_out = sold_out
        });
    }

    /// Each type with each location that it is sold in.
    pub fn pairs(&self) -> Vec<(String, String)> {
        let project = self.project();
        let of_type = |it: &Arc<ServerType>| {
            let pair = |offer: &Offer| {
                (
                    it.identity.name.to_string(),
                    offer.location.name().to_owned(),
                )
            };
            Vec::from_iter(it.offers.iter().map(pair))
        };
        project.server_types.iter().flat_map(of_type).collect()
    }

    /// Sets the catalogue's hint, which has no bearing on creates.
    pub fn set_available(&self, server_type: &str, location: &str, available: bool) {
        self.edit_offers(server_type, Some(location), |offer| {
            offer.available = available
        });
    }

    /// Sets the price in Europe, less the address.
    pub fn set_price(&self, server_type: &str, monthly_cents: u64) {
        self.edit_type(server_type, |it| it.monthly_cents = monthly_cents);
    }

    /// Hides a type from the catalogue, as one that is yet to come or that a short reply lacks.
    pub fn set_listed(&self, server_type: &str, is_listed: bool) {
        self.edit_type(server_type, |it| it.is_listed = is_listed);
    }

    /// Announces the end of a type in one location or in all. With no `notice` it ends now.
    pub fn retire_type(&self, server_type: &str, location: Option<&str>, notice: Duration) {
        let deprecation = self.announcement(notice);
        self.edit_offers(server_type, location, |offer| {
            offer.deprecation = Some(deprecation)
        });
    }

    /// Announces the end of a system image, which hides it from listings that do not ask for
    /// deprecated ones. With no `notice` it ends now.
    pub fn retire_image(&self, name: &str, notice: Duration) {
        let deprecation = self.announcement(notice);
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

    /// `None` lifts the quota.
    pub fn set_quota(&self, quota: Quota, limit: Option<usize>) {
        let quotas = &mut self.project().settings.quotas;
        match limit {
            Some(limit) => quotas.insert(quota, limit),
            None => quotas.remove(&quota),
        };
    }

    /// How many servers a network takes: 100, as in the real cloud, unless set.
    pub fn set_network_limit(&self, servers: usize) {
        self.project().settings.network_limit = servers;
    }

    /// Checks stock, quotas and addresses before the name, so that the repeat of a create that
    /// went through can be refused with something other than 409. The real order is not documented.
    pub fn set_name_checked_last(&self, last: bool) {
        self.project().settings.name_checked_last = last;
    }

    /// Sets the requests an hour, and fills the budget.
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

    /// Makes the next `count` actions of a command end in an error; 0 withdraws that. A create's
    /// later actions fail with it, and a server whose `delete_server` fails stays.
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

    /// Removes the server just before the next read of a page of servers past the first.
    pub fn remove_between_pages(&self, server: Id) {
        self.project().settings.removals_between_pages.push(server);
    }

    fn announcement(&self, notice: Duration) -> Deprecation {
        let now = self.project().now;
        Deprecation {
            announced: now,
            unavailable_after: now + notice,
        }
    }

    fn edit_offers(&self, name: &str, location: Option<&str>, change: impl Fn(&mut Offer)) {
        let location = location.map(Location::named);
        self.edit_type(name, |server_type| {
            let offers = server_type.offers.iter_mut();
            let offers: Vec<_> = offers
                .filter(|offer| location.is_none_or(|at| at.name() == offer.location.name()))
                .collect();
            assert!(!offers.is_empty(), "{name} is not sold in that location");
            offers.into_iter().for_each(change);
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
