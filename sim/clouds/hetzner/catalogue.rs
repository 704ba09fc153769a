//! Locations, server types and prices. The prices are invented.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use super::Id;
use super::call::Reference;
use super::json::{EMPTY_LIST, Json, object, time};
use super::listing::Identity;

pub struct Location {
    pub identity: Identity,
    pub zone: &'static str,
    pub json: Json,
    /// The prices here, as a percentage of those in Europe.
    price_percent: u64,
}

#[rustfmt::skip]
pub static LOCATIONS: LazyLock<[Location; 6]> = LazyLock::new(|| {
    let rows = [
        (1, "fsn1", "eu-central",   "DE", "Falkenstein",   50.48,   12.37, 100),
        (2, "nbg1", "eu-central",   "DE", "Nuremberg",     49.45,   11.08, 100),
        (3, "hel1", "eu-central",   "FI", "Helsinki",      60.17,   24.94, 100),
        (4, "ash",  "us-east",      "US", "Ashburn, VA",   39.05,  -77.49, 110),
        (5, "hil",  "us-west",      "US", "Hillsboro, OR", 45.54, -122.95, 110),
        (6, "sin",  "ap-southeast", "SG", "Singapore",      1.28,  103.83, 160),
    ];

    rows.map(|(id, name, zone, country, city, latitude, longitude, price_percent)| Location {
        identity: Identity::new(id, name, Timestamp::UNIX_EPOCH),
        zone,
        json: object! {
            "id": id, "name": name, "description": city, "country": country, "city": city,
            "latitude": latitude, "longitude": longitude, "network_zone": zone,
        },
        price_percent,
    })
});

impl Location {
    pub fn find(reference: &Reference) -> Option<&'static Self> {
        LOCATIONS
            .iter()
            .find(|location| reference.refers_to(location.identity.id, location.name()))
    }

    /// Finds a location while a test sets up. Panics on an unknown name, which is a bug in the test.
    pub fn named(name: &str) -> &'static Self {
        LOCATIONS
            .iter()
            .find(|location| location.name() == name)
            .unwrap_or_else(|| panic!("there is no location {name}"))
    }

    pub fn name(&self) -> &str {
        &self.identity.name
    }
}

#[derive(Clone, Copy)]
pub struct Deprecation {
    pub announced: Timestamp,
    pub unavailable_after: Timestamp,
}

impl Deprecation {
    const END_OF_2025: Self = Self {
        announced: Timestamp::constant(1_760_572_800, 0),
        unavailable_after: Timestamp::constant(1_767_225_599, 0),
    };

    pub fn has_passed(deprecation: Option<Self>, now: Timestamp) -> bool {
        deprecation.is_some_and(|deprecation| deprecation.unavailable_after <= now)
    }

    pub fn json(deprecation: Option<Self>) -> Json {
        let Some(deprecation) = deprecation else {
            return Json::null();
        };
        object! {
            "announced": time(deprecation.announced),
            "unavailable_after": time(deprecation.unavailable_after),
        }
    }
}

/// A server type in one location.
#[derive(Clone)]
pub struct Offer {
    pub location: &'static Location,
    /// Whether the catalogue shows the offer as available. Only `sold_out` decides whether a create
    /// succeeds.
    pub available: bool,
    pub sold_out: bool,
    pub deprecation: Option<Deprecation>,
}

#[derive(Clone)]
pub struct ServerType {
    pub identity: Identity,
    pub cores: u32,
    pub memory_gb: u64,
    pub disk_gb: u64,
    pub offers: Vec<Offer>,
    pub json: Json,
    /// Whether `GET /server_types` lists the type. An unlisted type can still be read by its id,
    /// and ordered.
    pub is_listed: bool,
    family: &'static Family,
    pub monthly_cents: u64,
}

struct Family {
    first_id: Id,
    category: &'static str,
    cpu_type: &'static str,
    architecture: &'static str,
    sold_in: &'static [&'static str],
    retired_in: &'static [&'static str],
    /// Each size's name, cores, GB of memory, GB of disk, and monthly price in Europe in cents.
    sizes: &'static [(&'static str, u32, u64, u64, u64)],
}

const EUROPE: &[&str] = &["fsn1", "nbg1", "hel1"];
const EUROPE_AND_ASIA: &[&str] = &["fsn1", "nbg1", "hel1", "sin"];

static FAMILIES: [Family; 6] = [
    Family {
        first_id: 22,
        category: "regular_purpose",
        cpu_type: "shared",
        architecture: "x86",
        sold_in: &["ash", "hil"],
        retired_in: EUROPE_AND_ASIA,
        sizes: &[
            ("cpx11", 2, 2, 40, 549),
            ("cpx21", 3, 4, 80, 1049),
            ("cpx31", 4, 8, 160, 1849),
            ("cpx41", 8, 16, 240, 3449),
            ("cpx51", 16, 32, 360, 6949),
        ],
    },
    Family {
        first_id: 45,
        category: "cost_optimized",
        cpu_type: "shared",
        architecture: "arm",
        sold_in: EUROPE,
        retired_in: &[],
        sizes: &[
            ("cax11", 2, 4, 40, 649),
            ("cax21", 4, 8, 80, 1099),
            ("cax31", 8, 16, 160, 2099),
            ("cax41", 16, 32, 320, 4099),
        ],
    },
    Family {
        first_id: 96,
        category: "general_purpose",
        cpu_type: "dedicated",
        architecture: "x86",
        sold_in: &["fsn1", "nbg1", "hel1", "ash", "hil", "sin"],
        retired_in: &[],
        sizes: &[
            ("ccx13", 2, 8, 80, 1999),
            ("ccx23", 4, 16, 160, 3999),
            ("ccx33", 8, 32, 240, 7899),
            ("ccx43", 16, 64, 360, 15699),
            ("ccx53", 32, 128, 600, 31299),
            ("ccx63", 48, 192, 960, 46899),
        ],
    },
    Family {
        first_id: 104,
        category: "cost_optimized",
        cpu_type: "shared",
        architecture: "x86",
        sold_in: &[],
        retired_in: EUROPE,
        sizes: &[("cx22", 2, 4, 40, 379)],
    },
    Family {
        first_id: 107,
        category: "regular_purpose",
        cpu_type: "shared",
        architecture: "x86",
        sold_in: EUROPE_AND_ASIA,
        retired_in: &[],
        sizes: &[
            ("cpx02", 1, 1, 20, 449),
            ("cpx12", 1, 2, 40, 699),
            ("cpx22", 2, 4, 80, 999),
            ("cpx32", 4, 8, 160, 1749),
            ("cpx42", 8, 16, 320, 3199),
            ("cpx52", 12, 24, 480, 4599),
            ("cpx62", 16, 32, 640, 6299),
        ],
    },
    Family {
        first_id: 114,
        category: "cost_optimized",
        cpu_type: "shared",
        architecture: "x86",
        sold_in: EUROPE,
        retired_in: &[],
        sizes: &[
            ("cx23", 2, 4, 40, 600),
            ("cx33", 4, 8, 80, 900),
            ("cx43", 8, 16, 160, 1600),
            ("cx53", 16, 32, 320, 3000),
        ],
    },
];

/// All server types, by ascending id. Projects share them, and copy one before they change it.
pub static SERVER_TYPES: LazyLock<Vec<Arc<ServerType>>> =
    LazyLock::new(|| FAMILIES.iter().flat_map(Family::types).collect());

impl Family {
    fn types(&'static self) -> Vec<Arc<ServerType>> {
        let mut types = Vec::new();
        for (id, size) in (self.first_id..).zip(self.sizes) {
            let &(name, cores, memory_gb, disk_gb, monthly_cents) = size;
            let offers = LOCATIONS.iter().filter_map(|location| self.offer(location));

            let mut server_type = ServerType {
                identity: Identity::new(id, name, Timestamp::UNIX_EPOCH),
                cores,
                memory_gb,
                disk_gb,
                offers: offers.collect(),
                json: Json::null(),
                is_listed: true,
                family: self,
                monthly_cents,
            };
            server_type.render();
            types.push(Arc::new(server_type));
        }
        types
    }

    fn offer(&self, location: &'static Location) -> Option<Offer> {
        let deprecation = if self.retired_in.contains(&location.name()) {
            Some(Deprecation::END_OF_2025)
        } else if self.sold_in.contains(&location.name()) {
            None
        } else {
            return None;
        };

        Some(Offer {
            location,
            available: deprecation.is_none(),
            sold_out: false,
            deprecation,
        })
    }
}

impl ServerType {
    pub fn architecture(&self) -> &'static str {
        self.family.architecture
    }

    pub fn is_dedicated(&self) -> bool {
        self.family.cpu_type == "dedicated"
    }

    /// The offers that have not been retired.
    pub fn current_offers(&self, now: Timestamp) -> impl Iterator<Item = &Offer> {
        self.offers
            .iter()
            .filter(move |offer| !Deprecation::has_passed(offer.deprecation, now))
    }

    /// A type is deprecated once it is deprecated in every location. The latest end applies.
    fn deprecation(&self) -> Option<Deprecation> {
        let deprecations: Option<Vec<_>> =
            self.offers.iter().map(|offer| offer.deprecation).collect();
        deprecations?
            .into_iter()
            .max_by_key(|deprecation| deprecation.unavailable_after)
    }

    /// Brings `json` up to date.
    pub fn render(&mut self) {
        let locations = self.offers.iter().map(|offer| {
            object! {
                "id": offer.location.identity.id,
                "name": offer.location.name(),
                "available": offer.available,
                "recommended": (offer.available && offer.deprecation.is_none()),
                "deprecation": Deprecation::json(offer.deprecation),
            }
        });

        self.json = object! {
            "id": self.identity.id,
            "name": self.identity.name,
            "description": self.identity.name.to_uppercase(),
            "category": self.family.category,
            "cores": self.cores,
            "memory": self.memory_gb,
            "disk": self.disk_gb,
            "architecture": self.family.architecture,
            "cpu_type": self.family.cpu_type,
            "storage_type": "local",
            "deprecation": Deprecation::json(self.deprecation()),
            "locations": Json::list(locations),
            "prices": self.prices(),
        };
    }

    fn prices(&self) -> Json {
        let prices = self.offers.iter().map(|offer| {
            let cents = self.monthly_cents * offer.location.price_percent / 100;
            object! {
                "location": offer.location.name(),
                "included_traffic": (20_u64 << 40),
                "price_hourly": hourly(cents),
                "price_monthly": price(cents * 100),
                "price_per_tb_traffic": price(10_000),
            }
        });
        Json::list(prices)
    }
}

/// Renders a net price, given in ten-thousandths of a euro, without and with 19 % VAT.
fn price(net: u64) -> Json {
    let decimal = |micros: u64| format!("{}.{:06}0000", micros / 1_000_000, micros % 1_000_000);
    object! {"net": decimal(net * 100), "gross": decimal(net * 119)}
}

/// Renders the hourly price, at which 600 hours cost as much as a month.
fn hourly(monthly_cents: u64) -> Json {
    price(monthly_cents / 6)
}

fn primary_ip_pricing(family: &str, monthly_cents: u64) -> Json {
    let prices = LOCATIONS.iter().map(|location| {
        object! {
            "location": location.name(),
            "price_hourly": hourly(monthly_cents),
            "price_monthly": price(monthly_cents * 100),
        }
    });
    object! {"type": family, "prices": Json::list(prices)}
}

/// The answer to `GET /pricing`.
pub fn pricing<'a>(types: impl Iterator<Item = &'a ServerType>) -> Json {
    let types = types.map(|server_type| {
        object! {
            "id": server_type.identity.id,
            "name": server_type.identity.name,
            "prices": server_type.prices(),
        }
    });
    let addresses = [
        primary_ip_pricing("ipv4", 60),
        primary_ip_pricing("ipv6", 0),
    ];

    object! {"pricing": object! {
        "currency": "EUR",
        "vat_rate": "19.000000",
        "server_types": Json::list(types),
        "primary_ips": Json::list(addresses),
        "floating_ips": EMPTY_LIST,
        "load_balancer_types": EMPTY_LIST,
        "image": object! {"price_per_gb_month": price(140)},
        "volume": object! {"price_per_gb_month": price(570)},
        "server_backup": object! {"percentage": "20.0000000000"},
    }}
}
