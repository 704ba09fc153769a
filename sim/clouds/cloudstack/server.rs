//! From an HTTP request to a command, and from its result to the reply.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use jiff::Timestamp;
use serde_json::Value;

use super::addresses::RuleKind;
use super::error::{ApiError, Result};
use super::listing::drop_nulls;
use super::params::{Pairs, Params, decode};
use super::settings::Release;
use super::signature;
use super::world::World;

pub(super) const PATH: &str = "/client/api";
const MAX_QUERY_BYTES: usize = 8 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_ENFORCED_EXPIRY: std::time::Duration = std::time::Duration::from_secs(15 * 60);

type Handler = fn(&mut World, &Params) -> Result<Value>;

fn handler(command: &str) -> Option<Handler> {
    Some(match command {
        "deployVirtualMachine" => World::deploy,
        "startVirtualMachine" => World::start_vm,
        "destroyVirtualMachine" => World::destroy_vm,
        "listVirtualMachines" => World::list_vms,
        "queryAsyncJobResult" => |world, params| world.query_job(params),
        "listAsyncJobs" => |world, params| world.list_jobs(params),
        "createTags" => World::create_tags,
        "deleteTags" => World::delete_tags,
        "listTags" => |world, params| world.list_tags(params),
        "listCapabilities" => |world, _| Ok(world.list_capabilities()),
        "listZones" => |world, params| world.list_zones(params),
        "listServiceOfferings" => |world, params| world.list_offerings(params),
        "listTemplates" => |world, params| world.list_templates(params),
        "listNetworks" => |world, params| world.list_networks(params),
        "listSSHKeyPairs" => |world, params| world.list_named(params, &world.key_pairs, |_| None),
        "listAffinityGroups" => |world, params| {
            world.list_named(params, &world.affinity_groups, |hosts| match hosts {
                Some(_) => Some("host anti-affinity"),
                None => Some("non-strict host anti-affinity"),
            })
        },
        "listSecurityGroups" => {
            |world, params| world.list_named(params, &world.security_groups, |_| None)
        }
        "listKubernetesClusters" => |world, params| world.list_clusters(params),
        "scaleKubernetesCluster" => World::scale_cluster,
        "listPublicIpAddresses" => |world, params| world.list_addresses(params),
        "associateIpAddress" => World::associate_address,
        "disassociateIpAddress" => World::disassociate_address,
        "enableStaticNat" => World::enable_static_nat,
        "disableStaticNat" => World::disable_static_nat,
        "listPortForwardingRules" => {
            |world, params| world.list_rules(params, RuleKind::PortForwarding)
        }
        "listLoadBalancerRules" => |world, params| world.list_rules(params, RuleKind::LoadBalancer),
        "listFirewallRules" => |world, params| world.list_rules(params, RuleKind::Firewall),
        "stopVirtualMachine" => World::stop_vm,
        "updateVirtualMachine" => World::edit_vm,
        "getVirtualMachineUserData" => World::user_data,
        "reserveIpAddress" => World::reserve_address,
        "releaseIpAddress" => World::release_reserved_address,
        "listResourceLimits" => World::list_limits,
        "updateResourceLimit" => World::update_limit,
        "listConfigurations" => World::list_settings,
        "updateConfiguration" => World::update_setting,
        _ => return None,
    })
}

impl World {
    pub fn answer(&mut self, request: &Request<Bytes>) -> Response<Bytes> {
        if let Some(status) = refused_by_web_server(request) {
            return reply(
                status,
                "text/html",
                format!("<html><h2>HTTP ERROR {status}</h2></html>"),
            );
        }
        let sent = decode(request);
        let command = sent.get("command").map_or("", String::as_str);
        let (status, mut body) =
            match self.execute(command, &sent, request.method() == Method::POST) {
                Ok(body) => (200, body),
                Err(error) => (error.code, error.json()),
            };
        let key = match handler(command) {
            Some(_) if status != 432 => format!("{}response", command.to_lowercase()),
            _ => "errorresponse".into(),
        };
        if sent.get("response").is_none_or(|format| format != "json") {
            // The real server's default. Only the envelope is simulated.
            return reply(
                status,
                "text/xml",
                format!("<?xml version=\"1.0\"?><{key}/>"),
            );
        }
        drop_nulls(&mut body);
        reply(
            status,
            "application/json;charset=utf-8",
            format!("{{\"{key}\":{body}}}"),
        )
    }

    fn execute(&mut self, command: &str, sent: &Pairs, post: bool) -> Result<Value> {
        let enforced = self.settings.enforce_post && self.settings.release >= Release::V4_22;
        if enforced && !post && !command.starts_with("list") && !command.starts_with("query") {
            return Err(ApiError::new(
                400,
                "State changing command should be sent using POST",
            ));
        }
        let handler = handler(command).filter(|_| self.is_authentic(sent, enforced));
        let handler = handler.ok_or_else(|| {
            ApiError::new(
                401,
                "unable to verify user credentials and/or request signature",
            )
        })?;
        if self
            .settings
            .role
            .is_some_and(|role| !role.contains(&command))
        {
            let code = if self.settings.denied_as_unavailable {
                432
            } else {
                401
            };
            let text = format!(
                "The given command '{command}' either does not exist, or is not available for user."
            );
            return Err(ApiError::new(code, text));
        }
        self.throttle()?;
        handler(self, &Params::new(sent, post)?)
    }

    fn is_authentic(&self, sent: &Pairs, enforced: bool) -> bool {
        let get = |wanted: &str| {
            let mut fields = sent.iter();
            fields.find_map(|(name, value)| {
                name.eq_ignore_ascii_case(wanted).then_some(value.as_str())
            })
        };
        let timely = if get("signatureversion") == Some("3") {
            let expires = get("expires").and_then(|it| it.parse::<Timestamp>().ok());
            expires.is_some_and(|at| {
                at > self.now && (!enforced || at <= self.later(MAX_ENFORCED_EXPIRY))
            })
        } else {
            !enforced
        };
        timely
            && get("apikey") == Some(&self.api_key)
            && get("signature") == Some(&signature::expected(sent, &self.secret_key))
    }

    fn throttle(&mut self) -> Result<()> {
        let Some(throttle) = self.settings.throttle else {
            return Ok(());
        };
        if self.throttle_window.0 <= self.now {
            self.throttle_window = (self.later(throttle.interval), 0);
        }
        let (end, calls) = &mut self.throttle_window;
        if *calls >= throttle.calls {
            let wait = end.duration_since(self.now).as_millis();
            let text = format!(
                "The given user has reached his/her account api limit, please retry after [{wait}] ms."
            );
            return Err(ApiError::new(429, text));
        }
        *calls += 1;
        Ok(())
    }
}

fn refused_by_web_server(request: &Request<Bytes>) -> Option<u16> {
    if request.uri().path().trim_end_matches('/') != PATH {
        Some(404)
    } else if !matches!(*request.method(), Method::GET | Method::POST) {
        Some(405)
    } else if request
        .uri()
        .query()
        .is_some_and(|it| it.len() > MAX_QUERY_BYTES)
    {
        Some(414)
    } else {
        (request.body().len() > MAX_BODY_BYTES).then_some(413)
    }
}

fn reply(status: u16, content_type: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
