//! From a request to its handler: authentication, the rate limit and the table of routes.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};

use super::READ_ONLY_TOKEN;
use super::budget::RateBudget;
use super::call::{self, Answer, Call, Error, Reply};
use super::catalogue::{self, LOCATIONS};
use super::firewalls::Firewall;
use super::listing::{list, one};
use super::networks::Network;
use super::primary_ips::PrimaryIp;
use super::project::Project;
use super::resources::{placement_group_json, ssh_key_json};

type Handler = fn(&mut Project, &Call) -> Answer;

#[rustfmt::skip]
static ROUTES: &[(&str, &str, Handler)] = &[
    ("GET", "/servers", Project::list_servers),
    ("POST", "/servers", Project::create_server),
    ("GET", "/servers/{id}", |p, c| one("server", p.servers.get(c.id).map(|s| p.server_json(s)))),
    ("PUT", "/servers/{id}", Project::update_server),
    ("DELETE", "/servers/{id}", Project::delete_server),
    ("POST", "/servers/{id}/actions/poweron", Project::power_on),
    ("POST", "/servers/{id}/actions/poweroff", Project::power_off),
    ("POST", "/servers/{id}/actions/shutdown", Project::shut_down),
    ("POST", "/servers/{id}/actions/attach_to_network", Project::attach_to_network),
    ("GET", "/servers/actions", |p, c| p.list_server_actions(c, None)),
    ("GET", "/servers/{id}/actions", |p, c| p.list_server_actions(c, Some(c.id))),
    ("GET", "/actions", |p, c| p.get_actions(c)),
    ("GET", "/actions/{id}", |p, c| p.get_action(c)),
    ("GET", "/server_types", |p, c| {
        list(c, "server_types", p.current_types().map(|t| (&t.identity, t)), |t| t.json.clone())
    }),
    ("GET", "/server_types/{id}", |p, c| {
        let found = p.server_types.iter().find(|t| t.identity.id == c.id);
        one("server_type", found.map(|t| t.json.clone()))
    }),
    ("GET", "/locations", |_, c| {
        list(c, "locations", LOCATIONS.iter().map(|l| (&l.identity, l)), |l| l.json.clone())
    }),
    ("GET", "/locations/{id}", |_, c| {
        one("location", LOCATIONS.iter().find(|l| l.identity.id == c.id).map(|l| l.json.clone()))
    }),
    ("GET", "/pricing", |p, _| Ok(Reply::Ok(catalogue::pricing(p.current_types())))),
    ("GET", "/images", |p, c| p.list_images(c)),
    ("GET", "/images/{id}", |p, c| one("image", p.images.get(&c.id).map(|i| i.json()))),
    ("GET", "/networks", |p, c| {
        list(c, "networks", p.networks.values().map(|n| (&n.identity, n)), Network::json)
    }),
    ("GET", "/networks/{id}", |p, c| one("network", p.networks.get(&c.id).map(Network::json))),
    ("GET", "/firewalls", |p, c| {
        list(c, "firewalls", p.firewalls.values().map(|f| (&f.identity, f)), Firewall::json)
    }),
    ("POST", "/firewalls", Project::create_firewall),
    ("GET", "/firewalls/{id}", |p, c| one("firewall", p.firewalls.get(&c.id).map(Firewall::json))),
    ("DELETE", "/firewalls/{id}", Project::delete_firewall),
    ("POST", "/firewalls/{id}/actions/set_rules", Project::set_firewall_rules),
    ("GET", "/ssh_keys", |p, c| p.list_ssh_keys(c)),
    ("GET", "/ssh_keys/{id}", |p, c| one("ssh_key", p.ssh_keys.get(&c.id).map(ssh_key_json))),
    ("GET", "/placement_groups", |p, c| {
        let groups = p.placement_groups.values().map(|g| (&g.identity, g));
        list(c, "placement_groups", groups, placement_group_json)
    }),
    ("POST", "/placement_groups", Project::create_placement_group),
    ("GET", "/placement_groups/{id}", |p, c| {
        one("placement_group", p.placement_groups.get(&c.id).map(placement_group_json))
    }),
    ("DELETE", "/placement_groups/{id}", Project::delete_placement_group),
    ("GET", "/primary_ips", |p, c| p.list_primary_ips(c)),
    ("POST", "/primary_ips", Project::create_primary_ip),
    ("GET", "/primary_ips/{id}", |p, c| one("primary_ip", p.primary_ips.get(&c.id).map(PrimaryIp::json))),
    ("PUT", "/primary_ips/{id}", Project::update_primary_ip),
    ("DELETE", "/primary_ips/{id}", Project::delete_primary_ip),
    ("GET", "/datacenters", |_, _| Err(Error::withdrawn())),
    ("GET", "/datacenters/{id}", |_, _| Err(Error::withdrawn())),
];

impl Project {
    pub fn answer(&mut self, request: &Request<Bytes>) -> Response<Bytes> {
        let (pattern, id) = call::route(request);
        let budget = if pattern.contains("/actions") {
            RateBudget::Actions
        } else {
            RateBudget::General
        };
        let header = request.headers().get(AUTHORIZATION);
        let token = header.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let answer = self
            .admit(token, request.method(), budget)
            .and_then(|()| handler(request.method(), &pattern))
            .and_then(|handler| handler(self, &Call::new(request, id)));

        let mut response = respond(answer);
        self.requests += 1;
        if let Ok(correlation) = HeaderValue::try_from(format!("{:016x}", self.requests)) {
            response
                .headers_mut()
                .insert("x-correlation-id", correlation);
        }
        if token.is_some() {
            let now = self.now;
            self.budget(budget).describe(response.headers_mut(), now);
        }
        response
    }

    fn admit(
        &mut self,
        token: Option<&str>,
        method: &Method,
        budget: RateBudget,
    ) -> Result<(), Error> {
        let read_only = token == Some(READ_ONLY_TOKEN);
        if !read_only && token != Some(&self.settings.token) {
            return Err(Error::new(401, "unauthorized", "unable to authenticate"));
        }
        let now = self.now;
        self.budget(budget).admit(now)?;
        if self.settings.maintenance {
            return Err(Error::new(
                403,
                "maintenance",
                "cannot perform operation due to maintenance",
            ));
        }
        if read_only && method != Method::GET {
            return Err(Error::new(403, "forbidden", "permission denied"));
        }
        Ok(())
    }
}

fn handler(method: &Method, pattern: &str) -> Result<Handler, Error> {
    let candidates = ROUTES.iter().filter(|(_, path, _)| *path == pattern);
    match candidates.max_by_key(|(allowed, ..)| method == allowed) {
        Some((allowed, _, handler)) if method == allowed => Ok(*handler),
        Some(_) => Err(Error::new(405, "method_not_allowed", "method not allowed")),
        None => Err(Error::not_found("api route")),
    }
}

fn respond(answer: Answer) -> Response<Bytes> {
    const JSON: Option<&str> = Some("application/json");
    let (status, content_type, body) = match answer {
        Ok(Reply::Ok(json)) => (200, JSON, json.into()),
        Ok(Reply::Created(json)) => (201, JSON, json.into()),
        Ok(Reply::NoContent) => (204, None, Bytes::new()),
        Ok(Reply::Text(status, text)) => (status, Some("text/plain"), text.into()),
        Err(error) => (error.status, JSON, error.json().into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if let Some(content_type) = content_type {
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    }
    response
}
