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
        json!({"capability": {
            "cloudstackversion": match settings.release {
                Release::V4_17 => "4.17.2.0",
                Release::V4_20 => "4.20.1.0",
                Release::V4_22 => "4.22.1.0",
            },
            "securitygroupsenabled": true,
            "dynamicrolesenabled": true,
            "allowuserexpungerecovervm": settings.may_expunge,
            "allowuserviewdestroyedvm": settings.may_view_destroyed,
            "kubernetesserviceenabled": true,
            "apilimitmax": settings.throttle.map(|it| it.calls),
            "apilimitinterval": settings.throttle.map(|it| it.interval.as_secs()),
            "defaultuipagesize": 20,
        }})
    }

    pub fn list_zones(&self, params: &Params) -> Result<Value> {
        let asked_for = params.get("id").or(params.get("name")).is_some();
        let zones = self.search(params, &self.zones)?;
        let zones = zones
            .filter(|(_, it)| params.admits("name", &it.name) && (asked_for || !it.item.disabled));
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
        let offerings = self.search(params, &self.offerings)?.filter(|(_, it)| {
            params.admits("name", &it.name)
                && zone.is_none_or(|zone| covers(&it.item.zones, &self.zones[zone].name))
        });
        self.page(params, "serviceoffering", offerings, |(serial, it)| {
            self.offering_json(serial, it)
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
        let filter = params.required("templatefilter")?;
        let (access, only_ready): (&[Access], bool) = match filter {
            "executable" => (&[Access::Public, Access::Own], true),
            "featured" => (&[Access::Public], true),
            "community" => (&[], true),
            "self" => (&[Access::Own], false),
            "selfexecutable" => (&[Access::Own], true),
            "shared" => (&[Access::Shared], false),
            "sharedexecutable" => (&[Access::Shared], true),
            "all" => {
                return Err(ApiError::invalid(
                    "Filter all can be specified by admin only",
                ));
            }
            _ => {
                return Err(ApiError::invalid(format!(
                    "No enum constant TemplateFilter.{filter}"
                )));
            }
        };
        let scope = self.scope(params)?;
        let zone = self.id(params, "zoneid", Kind::Zone)?;
        let ids = self.ids(params, "ids", Kind::Template)?;
        let tags = tag_filter(params)?;
        let unique = params.flag("showunique") == Some(true);
        let templates = self
            .search(params, &self.templates)?
            .filter(|(serial, it)| {
                access.contains(&it.item.access)
                    && (it.item.access == Access::Public || scope.shows(it.owner))
                    && (it.item.ready || !only_ready)
                    && (ids.is_empty() || ids.contains(serial))
                    && params.admits("name", &it.name)
                    && (self.settings.release < Release::V4_20
                        || params.admits("arch", it.item.arch()))
                    && matches_any(&tags, &it.item.tags)
            });
        let rows = templates.flat_map(|(serial, template)| {
            (self.zones.iter())
                .filter(move |(at, it)| passes(zone, *at) && covers(&template.item.zones, &it.name))
                .take(if unique { 1 } else { usize::MAX })
                .map(move |(zone, _)| (serial, template, zone))
        });
        self.page(params, "template", rows, |(serial, it, zone)| {
            self.template_json(serial, it, zone)
        })
    }

    fn template_json(&self, serial: usize, entry: &Entry<Template>, zone: usize) -> Value {
        let template = &entry.item;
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
            "tags": Value::from_iter(template.tags.iter().map(|(key, value)| json!({"key": key, "value": value}))),
        })
    }

    pub fn list_networks(&self, params: &Params) -> Result<Value> {
        let scope = self.scope(params)?;
        let zone = self.id(params, "zoneid", Kind::Zone)?;
        let vpc = self.id(params, "vpcid", Kind::Vpc)?;
        let networks = self.search(params, &self.networks)?.filter(|(_, it)| {
            (it.item.is_shared() || scope.shows(it.owner))
                && passes(zone, it.item.zone)
                && passes(vpc.map(Some), it.item.vpc)
                && params.admits("type", it.item.type_name())
                && (self.settings.release < Release::V4_22 || params.admits("name", &it.name))
        });
        self.page(params, "network", networks, |(serial, it)| {
            self.network_json(serial, it)
        })
    }

    fn network_json(&self, serial: usize, entry: &Entry<GuestNetwork>) -> Value {
        let network = &entry.item;
        let mut services = vec!["Dhcp", "Dns"];
        services.extend(network.spec.user_data.then_some("UserData"));
        if network.is_shared() {
            services.push("SecurityGroup");
        } else {
            let filter = if network.vpc.is_some() {
                "NetworkACL"
            } else {
                "Firewall"
            };
            services.extend(["SourceNat", "StaticNat", "PortForwarding", "Lb", filter]);
        }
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
            "service": services.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "canusefordeploy": !network.is_full(),
            "tags": [],
        });
        self.with_owner(entry.owner, object)
    }

    /// Key pairs, affinity groups and security groups, which differ in little but their names.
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
        let entries = self.search(params, catalog)?;
        let entries =
            entries.filter(|(_, it)| scope.shows(it.owner) && params.admits(name_filter, &it.name));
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
