//! The commands that list the catalog.

use serde_json::{Value, json};

use super::catalog::{Access, Catalog, Entry, GuestNetwork, Offering, Template, covers};
use super::error::{ApiError, Result};
use super::ids::Kind;
use super::listing::{extend, passes, time};
use super::params::Params;
use super::settings::Release;
use super::tags::{matches_any, tag_filter};
use super::world::World;

impl World {
    pub fn list_capabilities(&self) -> Value {
        let settings = &self.settings;
        let version = match settings.release {
            Release::V4_17 => "4.17.2.0",
            Release::V4_20 => "4.20.1.0",
            Release::V4_22 => "4.22.1.0",
        };

        json!({"capability": {
            "cloudstackversion": version,
            "securitygroupsenabled": true,
            "dynamicrolesenabled": true,
            "allowuserexpungerecovervm": settings.may_expunge,
            "allowuserviewdestroyedvm": settings.may_view_destroyed,
            "kubernetesserviceenabled": true,
            "apilimitmax": settings.throttle.map(|throttle| throttle.calls),
            "apilimitinterval": settings.throttle.map(|throttle| throttle.interval.as_secs()),
            "defaultuipagesize": 20,
        }})
    }

    pub fn list_zones(&self, params: &Params) -> Result<Value> {
        // A disabled zone is listed only if the request asks for it by id or by name.
        let asks_for_one = params.get("id").is_some() || params.get("name").is_some();
        let zones = self.search(params, &self.zones)?.filter(|(_, zone)| {
            params.passes_filter("name", &zone.name) && (asks_for_one || !zone.item.disabled)
        });

        self.page(params, "zone", zones, |(serial, zone)| {
            json!({
                "id": Kind::Zone.uuid(serial),
                "name": zone.name,
                "networktype": "Advanced",
                "securitygroupsenabled": zone.item.security_groups,
                "allocationstate": if zone.item.disabled { "Disabled" } else { "Enabled" },
                "tags": [],
            })
        })
    }

    pub fn list_offerings(&self, params: &Params) -> Result<Value> {
        let zone = self.id(params, "zoneid", Kind::Zone)?;
        let offerings = self.search(params, &self.offerings)?.filter(|(_, entry)| {
            params.passes_filter("name", &entry.name)
                && zone.is_none_or(|zone| covers(&entry.item.zones, &self.zones[zone].name))
        });

        self.page(params, "serviceoffering", offerings, |(serial, entry)| {
            self.offering_json(serial, entry)
        })
    }

    fn offering_json(&self, serial: usize, entry: &Entry<Offering>) -> Value {
        let offering = &entry.item;
        let mut object = json!({
            "id": Kind::Offering.uuid(serial),
            "name": entry.name,
            "displaytext": entry.name,
            "state": self.since(Release::V4_20, "Active"),
            "cpunumber": offering.cpus,
            "cpuspeed": offering.cpu_mhz,
            "memory": offering.memory_mib,
            "created": time(entry.created),
            "storagetype": "shared",
            "issystem": false,
            "iscustomized": offering.is_custom(),
            "rootdisksize": offering.root_disk_gib.unwrap_or(0),
        });

        if let Some((cpus, memory)) = &offering.limits {
            object["serviceofferingdetails"] = json!({
                "mincpunumber": cpus.start().to_string(),
                "maxcpunumber": cpus.end().to_string(),
                "minmemory": memory.start().to_string(),
                "maxmemory": memory.end().to_string(),
            });
        }

        match &offering.gpu {
            Some((card, count)) if self.settings.release >= Release::V4_22 => extend(
                &mut object,
                json!({"gpucardname": card, "vgpuprofilename": "passthrough", "gpucount": count}),
            ),
            Some((card, _)) => {
                object["serviceofferingdetails"]["pciDevice"] = card.as_str().into();
                object["serviceofferingdetails"]["vgpuType"] = "passthrough".into();
            }
            None => {}
        }
        object
    }

    pub fn list_templates(&self, params: &Params) -> Result<Value> {
        let (access, only_ready) = template_filter(params.required("templatefilter")?)?;
        let scope = self.scope(params)?;
        let wanted_zone = self.id(params, "zoneid", Kind::Zone)?;
        let ids = self.ids(params, "ids", Kind::Template)?;
        let tags = tag_filter(params)?;
        let unique = params.flag("showunique") == Some(true);
        let ignores_arch = self.settings.release < Release::V4_20;

        let all = self.search(params, &self.templates)?;
        let templates = all.filter(|(serial, entry)| {
            let template = &entry.item;
            access.contains(&template.access)
                && (template.access == Access::Public || scope.shows(entry.owner))
                && (template.ready || !only_ready)
                && (ids.is_empty() || ids.contains(serial))
                && params.passes_filter("name", &entry.name)
                && (ignores_arch || params.passes_filter("arch", template.arch()))
                && matches_any(&tags, &template.tags)
        });

        // A template has a row for each of its zones, or with `showunique` only for the first.
        let mut rows = Vec::new();
        for (serial, entry) in templates {
            for (zone, Entry { name, .. }) in self.zones.iter() {
                if passes(wanted_zone, zone) && covers(&entry.item.zones, name) {
                    rows.push((serial, entry, zone));
                    if unique {
                        break;
                    }
                }
            }
        }

        let rows = rows.into_iter();
        self.page(params, "template", rows, |(serial, entry, zone)| {
            self.template_json(serial, entry, zone)
        })
    }

    fn template_json(&self, serial: usize, entry: &Entry<Template>, zone: usize) -> Value {
        let template = &entry.item;
        let tags: Value = template
            .tags
            .iter()
            .map(|(key, value)| json!({"key": key, "value": value}))
            .collect();

        json!({
            "id": Kind::Template.uuid(serial),
            "name": entry.name,
            "displaytext": entry.name,
            "ispublic": template.access == Access::Public,
            "isfeatured": template.access == Access::Public,
            "created": time(entry.created),
            "isready": template.ready,
            "format": "QCOW2",
            "hypervisor": "KVM",
            "templatetype": "USER",
            "zoneid": Kind::Zone.uuid(zone),
            "zonename": self.zones[zone].name,
            "size": template.size_gib << 30,
            "arch": self.since(Release::V4_20, template.arch()),
            "details": template.details,
            "tags": tags,
        })
    }

    pub fn list_networks(&self, params: &Params) -> Result<Value> {
        let scope = self.scope(params)?;
        let zone = self.id(params, "zoneid", Kind::Zone)?;
        let vpc = self.id(params, "vpcid", Kind::Vpc)?;
        let ignores_name = self.settings.release < Release::V4_22;

        let networks = self.search(params, &self.networks)?.filter(|(_, entry)| {
            let network = &entry.item;
            (network.is_shared() || scope.shows(entry.owner))
                && passes(zone, network.zone)
                && passes(vpc.map(Some), network.vpc)
                && params.passes_filter("type", network.type_name())
                && (ignores_name || params.passes_filter("name", &entry.name))
        });

        self.page(params, "network", networks, |(serial, entry)| {
            self.network_json(serial, entry)
        })
    }

    fn network_json(&self, serial: usize, entry: &Entry<GuestNetwork>) -> Value {
        let network = &entry.item;
        let [first, second, ..] = network.gateway.octets();

        let object = json!({
            "id": Kind::Network.uuid(serial),
            "name": entry.name,
            "displaytext": entry.name,
            "traffictype": "Guest",
            "type": network.type_name(),
            "state": "Implemented",
            "gateway": network.gateway,
            "netmask": "255.255.0.0",
            "cidr": format!("{first}.{second}.0.0/16"),
            "zoneid": Kind::Zone.uuid(network.zone),
            "zonename": self.zones[network.zone].name,
            "vpcid": network.vpc.map(|vpc| Kind::Vpc.uuid(vpc)),
            "vpcname": network.vpc.map(|vpc| &self.vpcs[vpc].name),
            "service": services_json(network),
            "canusefordeploy": !network.is_full(),
            "tags": [],
        });
        self.with_owner(entry.owner, object)
    }

    /// Lists key pairs, affinity groups or security groups, whose listings have the same shape.
    pub fn list_named<T>(
        &self,
        params: &Params,
        catalog: &Catalog<T>,
        type_of: fn(&T) -> Option<&'static str>,
    ) -> Result<Value> {
        let (key, name_filter) = match catalog.kind {
            Kind::KeyPair => ("sshkeypair", "name"),
            Kind::AffinityGroup => ("affinitygroup", "name"),
            _ => ("securitygroup", "securitygroupname"),
        };

        let scope = self.scope(params)?;
        let entries = self.search(params, catalog)?.filter(|(_, entry)| {
            scope.shows(entry.owner) && params.passes_filter(name_filter, &entry.name)
        });

        self.page(params, key, entries, |(serial, entry)| {
            let object = json!({
                "id": catalog.kind.uuid(serial),
                "name": entry.name,
                "type": type_of(&entry.item),
            });
            self.with_owner(entry.owner, object)
        })
    }
}

/// The kinds of access that a `templatefilter` selects, and whether it selects only ready templates.
fn template_filter(filter: &str) -> Result<(&'static [Access], bool)> {
    match filter {
        "executable" => Ok((&[Access::Public, Access::Own], true)),
        "featured" => Ok((&[Access::Public], true)),
        "community" => Ok((&[], true)),
        "self" => Ok((&[Access::Own], false)),
        "selfexecutable" => Ok((&[Access::Own], true)),
        "shared" => Ok((&[Access::Shared], false)),
        "sharedexecutable" => Ok((&[Access::Shared], true)),
        "all" => Err(ApiError::invalid(
            "Filter all can be specified by admin only",
        )),
        _ => Err(ApiError::invalid(format!(
            "No enum constant TemplateFilter.{filter}"
        ))),
    }
}

fn services_json(network: &GuestNetwork) -> Value {
    let mut services = vec!["Dhcp", "Dns"];
    if network.spec.user_data {
        services.push("UserData");
    }

    if network.is_shared() {
        services.push("SecurityGroup");
    } else {
        services.extend(["SourceNat", "StaticNat", "PortForwarding", "Lb"]);
        services.push(match network.vpc {
            Some(_) => "NetworkACL",
            None => "Firewall",
        });
    }

    services.iter().map(|name| json!({"name": name})).collect()
}
