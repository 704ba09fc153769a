//! Locations, server types and prices. The prices are invented.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use super::Id;
use super::call::Reference;
use super::json::{Json, NONE, object, time};
use super::listing::Identity;

pub struct Location {
    pub identity: Identity,
    pub zone: &'static str,
    pub json: Json,
    price_percent: u64,
}

pub static LOCATIONS: LazyLock<[Location; 6]> = LazyLock::new(|| {
    [
        (
            1,
            "fsn1",
            "eu-central",
            "DE",
            "Falkenstein",
            50.48,
            12.37,
            100,
        ),
        (
            2,
            "nbg1",
            "eu-central",
            "DE",
            "Nuremberg",
            49.45,
            11.08,
            100,
        ),
        (3, "hel1", "eu-central", "FI", "Helsinki", 60.17, 24.94, 100),
        (4, "ash", "us-east", "US", "Ashburn, VA", 39.05, -77.49, 110),
        (
            5,
            "hil",
            "us-west",
            "US",
            "Hillsboro, OR",
            45.54,
            -122.95,
            110,
        ),
        (
            6,
            "sin",
            "ap-southeast",
            "SG",
            "Singapore",
            1.28,
            103.83,
            160,
        ),
    ]
    .map(
        |(id, name, zone, country, city, latitude, longitude, price_percent)| Location {
            identity: Identity::new(id, name, Timestamp::UNIX_EPOCH),
            zone,
            json: object! {
                "id": id, "name": name, "description": city, "country": country, "city": city,
                "latitude": latitude, "longitude": longitude, "network_zone": zone,
            },
            price_percent,
        },
    )
});

impl Location {
    pub fn find(reference: &Reference) -> Option<&'static Self> {
        let mut all = LOCATIONS.iter();
        all.find(|location| reference.is(location.identity.id, location.name()))
    }

    /// For set-up, where an unknown name is a mistake in the test.
    pub fn named(name: &str) -> &'static Self {
        let found = LOCATIONS.iter().find(|location| location.name() == name);
        found.unwrap_or_else(|| panic!("there is no location {name}"))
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
        Json::or_null(deprecation.map(|deprecation| {
            object! {
                "announced": time(deprecation.announced),
                "unavailable_after": time(deprecation.unavailable_after),
            }
        }))
    }
}

/// A server type in one location.
#[derive(Clone)]
pub struct Offer {
    pub location: &'static Location,
    /// What the catalogue says, which has no bearing on a create.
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
    /// The list of types has it. It can be read by id and ordered either way.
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
    /// Name, cores, memory and disk in GB, and cents a month in Europe.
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

/// By ascending id. Projects share these until they change one.
pub static SERVER_TYPES: LazyLock<Vec<Arc<ServerType>>> =
    LazyLock::new(|| FAMILIES.iter().flat_map(Family::types).collect());

impl Family {
    fn types(&'static self) -> impl Iterator<Item = Arc<ServerType>> {
        let sizes = self.sizes.iter().zip(self.first_id..);
        sizes.map(
            move |(&(name, cores, memory_gb, disk_gb, monthly_cents), id)| {
                let mut server_type = ServerType {
                    identity: Identity::new(id, name, Timestamp::UNIX_EPOCH),
                    cores,
                    memory_gb,
                    disk_gb,
                    offers: LOCATIONS.iter().filter_map(|at| self.offer(at)).collect(),
                    json: Json::or_null(None),
                    is_listed: true,
                    family: self,
                    monthly_cents,
                };
                server_type.render();
                Arc::new(server_type)
            },
        )
    }

    fn offer(&self, location: &'static Location) -> Option<Offer> {
        let retired = self.retired_in.contains(&location.name());
        (retired || self.sold_in.contains(&location.name())).then_some(Offer {
            location,
            available: !retired,
            sold_out: false,
            deprecation: retired.then_some(Deprecation::END_OF_2025),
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
        let offers = self.offers.iter();
        offers.filter(move |offer| !Deprecation::has_passed(offer.deprecation, now))
    }

    /// Brings `json` up to date.
    pub fn render(&mut self) {
        let everywhere: Option<Vec<_>> = self.offers.iter().map(|o| o.deprecation).collect();
        let last = everywhere.and_then(|all| all.into_iter().max_by_key(|d| d.unavailable_after));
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
            "deprecation": Deprecation::json(last),
            "locations": Json::list(locations),
            "prices": self.prices(),
        };
    }

    fn prices(&self) -> Json {
        Json::list(self.offers.iter().map(|Offer { location, .. }| {
            let cents = self.monthly_cents * location.price_percent / 100;
            object! {
                "location": location.name(),
                "included_traffic": (20_u64 << 40),
                "price_hourly": hourly(cents),
                "price_monthly": price(cents * 100),
                "price_per_tb_traffic": price(10_000),
            }
        }))
    }
}

/// A price given in ten-thousandths of a euro.
fn price(net: u64) -> Json {
    let decimal = |n: u64| format!("{}.{:06}0000", n / 1_000_000, n % 1_000_000);
    object! {"net": decimal(net * 100), "gross": decimal(net * 119)}
}

/// The monthly price is reached after 600 hours.
fn hourly(monthly_cents: u64) -> Json {
    price(monthly_cents / 6)
}

pub fn pricing<'a>(types: impl Iterator<Item = &'a ServerType>) -> Json {
    let types =
        types.map(|t| object! {"id": t.identity.id, "name": t.identity.name, "prices": t.prices()});
    let addresses = [("ipv4", 60), ("ipv6", 0)].map(|(family, cents)| {
        let prices = LOCATIONS.iter().map(|at| {
            object! {"location": at.name(), "price_hourly": hourly(cents), "price_monthly": price(cents * 100)}
        });
        object! {"type": family, "prices": Json::list(prices)}
    });
    object! {"pricing": object! {
        "currency": "EUR",
        "vat_rate": "19.000000",
        "server_types": Json::list(types),
        "primary_ips": Json::list(addresses),
        "floating_ips": NONE,
        "load_balancer_types": NONE,
        "image": object! {"price_per_gb_month": price(140)},
        "volume": object! {"price_per_gb_month": price(570)},
        "server_backup": object! {"percentage": "20.0000000000"},
    }}
}
