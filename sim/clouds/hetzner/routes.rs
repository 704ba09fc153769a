//! Takes a request through authentication and the rate limit to the handler of its route.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};

use super::READ_ONLY_TOKEN;
use super::budget::RateBudget;
use super::call::{self, Answer, Call, Error, Reply};
use super::catalogue::{self, LOCATIONS};
use super::firewalls::Firewall;
use super::json::Json;
use super::listing::{list, one};
use super::networks::Network;
use super::primary_ips::PrimaryIp;
use super::project::Project;
use super::resources::{placement_group_json, ssh_key_json};

type Handler = fn(&mut Project, &Call) -> Answer;

/// Each route's method, path and handler.
#[rustfmt::skip]
static ROUTES: &[(&str, &str, Handler)] = &[
    ("GET", "/servers", Project::list_servers),
    ("POST", "/servers", Project::create_server),
    ("GET", "/servers/{id}", |project, call| project.get_server(call)),
    ("PUT", "/servers/{id}", Project::update_server),
    ("DELETE", "/servers/{id}", Project::delete_server),

    ("POST", "/servers/{id}/actions/poweron", Project::power_on),
    ("POST", "/servers/{id}/actions/poweroff", Project::power_off),
    ("POST", "/servers/{id}/actions/shutdown", Project::shut_down),
    ("POST", "/servers/{id}/actions/attach_to_network", Project::attach_to_network),
    ("GET", "/servers/actions", |project, call| project.list_server_actions(call, None)),
    ("GET", "/servers/{id}/actions", |project, call| {
        project.list_server_actions(call, Some(call.id))
    }),
    ("GET", "/actions", |project, call| project.get_actions(call)),
    ("GET", "/actions/{id}", |project, call| project.get_action(call)),

    ("GET", "/server_types", list_server_types),
    ("GET", "/server_types/{id}", get_server_type),
    ("GET", "/locations", list_locations),
    ("GET", "/locations/{id}", get_location),
    ("GET", "/pricing", |project, _| Ok(Reply::Ok(catalogue::pricing(project.current_types())))),

    ("GET", "/images", |project, call| project.list_images(call)),
    ("GET", "/images/{id}", |project, call| {
        one("image", project.images.get(&call.id).map(|image| image.json()))
    }),

    ("GET", "/networks", list_networks),
    ("GET", "/networks/{id}", |project, call| {
        one("network", project.networks.get(&call.id).map(Network::json))
    }),

    ("GET", "/firewalls", list_firewalls),
    ("POST", "/firewalls", Project::create_firewall),
    ("GET", "/firewalls/{id}", |project, call| {
        one("firewall", project.firewalls.get(&call.id).map(Firewall::json))
    }),
    ("DELETE", "/firewalls/{id}", Project::delete_firewall),
    ("POST", "/firewalls/{id}/actions/set_rules", Project::set_firewall_rules),

    ("GET", "/ssh_keys", |project, call| project.list_ssh_keys(call)),
    ("GET", "/ssh_keys/{id}", |project, call| {
        one("ssh_key", project.ssh_keys.get(&call.id).map(ssh_key_json))
    }),

    ("GET", "/placement_groups", list_placement_groups),
    ("POST", "/placement_groups", Project::create_placement_group),
    ("GET", "/placement_groups/{id}", |project, call| {
        one("placement_group", project.placement_groups.get(&call.id).map(placement_group_json))
    }),
    ("DELETE", "/placement_groups/{id}", Project::delete_placement_group),

    ("GET", "/primary_ips", |project, call| project.list_primary_ips(call)),
    ("POST", "/primary_ips", Project::create_primary_ip),
    ("GET", "/primary_ips/{id}", |project, call| {
        one("primary_ip", project.primary_ips.get(&call.id).map(PrimaryIp::json))
    }),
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
        let token = bearer_token(request);

        let answer = self
            .admit(token, request.method(), budget)
            .and_then(|()| handler(request.method(), &pattern))
            .and_then(|handler| handler(self, &Call::new(request, id)));
        let mut response = respond(answer);

        let headers = response.headers_mut();
        self.requests += 1;
        if let Ok(correlation) = HeaderValue::try_from(format!("{:016x}", self.requests)) {
            headers.insert("x-correlation-id", correlation);
        }
        if token.is_some() {
            let now = self.now;
            self.budget(budget).write_headers(headers, now);
        }
        response
    }

    /// Applies the checks that come before any route, and charges the request to its budget.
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

fn bearer_token(request: &Request<Bytes>) -> Option<&str> {
    let header = request.headers().get(AUTHORIZATION)?;
    header.to_str().ok()?.strip_prefix("Bearer ")
}

fn handler(method: &Method, pattern: &str) -> Result<Handler, Error> {
    let mut is_known_path = false;
    for &(route_method, path, handler) in ROUTES {
        if path != pattern {
            continue;
        }
        if method == route_method {
            return Ok(handler);
        }
        is_known_path = true;
    }

    if is_known_path {
        Err(Error::new(405, "method_not_allowed", "method not allowed"))
    } else {
        Err(Error::not_found("api route"))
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

fn list_server_types(project: &mut Project, call: &Call) -> Answer {
    let types = project
        .current_types()
        .map(|server_type| (&server_type.identity, &server_type.json));
    list(call, "server_types", types, Json::clone)
}

fn get_server_type(project: &mut Project, call: &Call) -> Answer {
    let json = project
        .server_types
        .iter()
        .find(|server_type| server_type.identity.id == call.id)
        .map(|server_type| server_type.json.clone());
    one("server_type", json)
}

fn list_locations(_: &mut Project, call: &Call) -> Answer {
    let locations = LOCATIONS
        .iter()
        .map(|location| (&location.identity, &location.json));
    list(call, "locations", locations, Json::clone)
}

fn get_location(_: &mut Project, call: &Call) -> Answer {
    let json = LOCATIONS
        .iter()
        .find(|location| location.identity.id == call.id)
        .map(|location| location.json.clone());
    one("location", json)
}

fn list_networks(project: &mut Project, call: &Call) -> Answer {
    let networks = project
        .networks
        .values()
        .map(|network| (&network.identity, network));
    list(call, "networks", networks, Network::json)
}

fn list_firewalls(project: &mut Project, call: &Call) -> Answer {
    let firewalls = project
        .firewalls
        .values()
        .map(|firewall| (&firewall.identity, firewall));
    list(call, "firewalls", firewalls, Firewall::json)
}

fn list_placement_groups(project: &mut Project, call: &Call) -> Answer {
    let groups = project
        .placement_groups
        .values()
        .map(|group| (&group.identity, group));
    list(call, "placement_groups", groups, placement_group_json)
}
