//! Takes an HTTP request through authentication and the throttle to its command, and turns the
//! command's result into the reply.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use jiff::Timestamp;
use serde_json::Value;

use super::error::{ApiError, Result};
use super::listing::drop_nulls;
use super::params::{Pairs, Params, decode};
use super::rules::RuleKind;
use super::settings::Release;
use super::signature;
use super::world::World;

pub(super) const PATH: &str = "/client/api";
const MAX_QUERY_BYTES: usize = 8 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_ENFORCED_EXPIRY: Duration = Duration::from_secs(15 * 60);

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
            let page = format!("<html><h2>HTTP ERROR {status}</h2></html>");
            return reply(status, "text/html", page);
        }

        let sent = decode(request);
        let command = sent.get("command").map_or("", String::as_str);
        let post = request.method() == Method::POST;
        let (status, mut body) = match self.execute(command, &sent, post) {
            Ok(body) => (200, body),
            Err(error) => (error.code, error.json()),
        };

        let key = if handler(command).is_some() && status != 432 {
            format!("{}response", command.to_lowercase())
        } else {
            "errorresponse".into()
        };

        // CloudStack answers in XML by default. The simulator writes only the envelope of that.
        if sent.get("response").is_none_or(|format| format != "json") {
            let envelope = format!("<?xml version=\"1.0\"?><{key}/>");
            return reply(status, "text/xml", envelope);
        }

        drop_nulls(&mut body);
        let json = format!("{{\"{key}\":{body}}}");
        reply(status, "application/json;charset=utf-8", json)
    }

    fn execute(&mut self, command: &str, sent: &Pairs, post: bool) -> Result<Value> {
        let only_reads = command.starts_with("list") || command.starts_with("query");
        if self.enforces_post_and_expiry() && !post && !only_reads {
            let text = "State changing command should be sent using POST";
            return Err(ApiError::new(400, text));
        }

        // An unknown command gets the same answer as a wrong signature.
        let handler = match handler(command) {
            Some(handler) if self.is_authentic(sent) => handler,
            _ => {
                let text = "unable to verify user credentials and/or request signature";
                return Err(ApiError::new(401, text));
            }
        };

        self.check_role(command)?;
        self.throttle()?;
        handler(self, &Params::new(sent, post)?)
    }

    fn enforces_post_and_expiry(&self) -> bool {
        self.settings.enforce_post && self.settings.release >= Release::V4_22
    }

    fn check_role(&self, command: &str) -> Result<()> {
        if self
            .settings
            .role
            .is_none_or(|allowed| allowed.contains(&command))
        {
            return Ok(());
        }

        let code = if self.settings.denied_as_unavailable {
            432
        } else {
            401
        };
        let text = format!(
            "The given command '{command}' either does not exist, or is not available for user."
        );
        Err(ApiError::new(code, text))
    }

    fn is_authentic(&self, sent: &Pairs) -> bool {
        self.has_valid_expiry(sent)
            && get_ignoring_case(sent, "apikey") == Some(&self.api_key)
            && get_ignoring_case(sent, "signature")
                == Some(&signature::expected(sent, &self.secret_key))
    }

    /// CloudStack reads `expires` only if the signature has version 3.
    fn has_valid_expiry(&self, sent: &Pairs) -> bool {
        let enforced = self.enforces_post_and_expiry();
        if get_ignoring_case(sent, "signatureversion") != Some("3") {
            return !enforced;
        }

        let expires = get_ignoring_case(sent, "expires").unwrap_or_default();
        let Ok(expires) = expires.parse::<Timestamp>() else {
            return false;
        };
        expires > self.now && (!enforced || expires <= self.later(MAX_ENFORCED_EXPIRY))
    }

    /// Counts the call against the API limit, or refuses it.
    fn throttle(&mut self) -> Result<()> {
        let Some(throttle) = self.settings.throttle else {
            return Ok(());
        };

        if self.throttle_resets_at <= self.now {
            self.throttle_resets_at = self.later(throttle.interval);
            self.throttle_calls = 0;
        }

        if self.throttle_calls >= throttle.calls {
            let wait = self.throttle_resets_at.duration_since(self.now).as_millis();
            let text = format!(
                "The given user has reached his/her account api limit, please retry after [{wait}] ms."
            );
            return Err(ApiError::new(429, text));
        }
        self.throttle_calls += 1;
        Ok(())
    }
}

fn get_ignoring_case<'a>(sent: &'a Pairs, wanted: &str) -> Option<&'a str> {
    sent.iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        .map(|(_, value)| value.as_str())
}

/// The status with which the web server refuses the request before CloudStack sees it.
fn refused_by_web_server(request: &Request<Bytes>) -> Option<u16> {
    let query = request.uri().query().unwrap_or_default();

    if request.uri().path().trim_end_matches('/') != PATH {
        Some(404)
    } else if !matches!(*request.method(), Method::GET | Method::POST) {
        Some(405)
    } else if query.len() > MAX_QUERY_BYTES {
        Some(414)
    } else if request.body().len() > MAX_BODY_BYTES {
        Some(413)
    } else {
        None
    }
}

fn reply(status: u16, content_type: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
