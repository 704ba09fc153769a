//! Groups, machines and Nodes for the scenarios.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::fleet::{CloudInfo, Credentials, Layout, NodeRef};
use crate::model::*;

static DIALECT: Dialect = Dialect {
    kind: "test",
    provider_id: "test://{id}",
    afterburn_id: "TEST_INSTANCE_ID",
    afterburn_providers: None,
    claim: |provider_id| match provider_id.strip_prefix("test://") {
        Some(id) => Claim::Machine(id.to_owned()),
        None if provider_id.starts_with("robot://") => Claim::Foreign,
        None => Claim::Nothing,
    },
    late_refusal: Duration::ZERO,
    removes_nodes: true,
    capped_hours: None,
};

/// Types and locations are separated by spaces. A type's name ends in its number of CPUs.
pub fn group(name: &str, (min_size, max_size): (u32, u32), types: &str, locations: &str) -> Group {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
    Group {
        name: name.into(),
        cloud: "main".into(),
        min_size,
        max_size,
        pairs: Pair::all(name, &words(types), &words(locations)),
        provider_id: DIALECT.provider_id.to_owned(),
        ..Group::default()
    }
}

/// Any type with so many CPUs in `x`, where c2, c4 and c8 cost 3, 4 and 6 an hour.
pub fn by_requirements(cpus: RangeInclusive<u32>) -> Group {
    let prices = [("c2", 3.0), ("c4", 4.0), ("c8", 6.0)];
    Group {
        pairs: Vec::new(),
        requirements: Some(Requirements {
            cpus,
            locations: vec!["x".to_owned()],
            ..Requirements::default()
        }),
        strategy: Strategy::Cheapest,
        prices: Prices {
            hourly: prices.map(|(name, price)| (name.to_owned(), price)).into(),
            factor: 1.0,
        },
        ..group("a", (0, 20), "", "")
    }
}

pub fn simple() -> Group {
    group("a", (0, 5), "c2", "x")
}

pub fn machine(id: &str, group: &str, machine_type: &str, location: &str) -> Machine {
    Machine {
        id: id.into(),
        name: format!("host-{id}").into(),
        group: group.into(),
        machine_type: Arc::new(Named::new(machine_type, machine_type)),
        location: Arc::new(Named::new(location, location)),
        ..Machine::default()
    }
}

/// Running machines of the simple group, with ids from 1.
pub fn running(count: u32) -> Vec<Machine> {
    (1..=count)
        .map(|id| machine(&id.to_string(), "a", "c2", "x"))
        .collect()
}

pub fn node(name: &str, provider_id: &str) -> NodeRef {
    NodeRef {
        name: name.into(),
        provider_id: provider_id.into(),
        ..NodeRef::default()
    }
}

/// The Node of `machine(id, ..)`, as a controller manager leaves it.
pub fn node_of(id: &str) -> NodeRef {
    node(&format!("host-{id}"), &format!("test://{id}"))
}

/// The Nodes of `running(count)`.
pub fn nodes(count: u32) -> Vec<NodeRef> {
    (1..=count).map(|id| node_of(&id.to_string())).collect()
}

/// The Node that the autoscaler makes up for an instance that has none.
pub fn fake(id: &str) -> NodeRef {
    NodeRef {
        fake: true,
        ..node(id, id)
    }
}

pub fn error(class: Class) -> CloudError {
    CloudError::new(class, "the cloud's words")
}

pub fn layout(groups: &[Arc<Group>], credentials: u32) -> Layout {
    let info = CloudInfo {
        dialect: &DIALECT,
        prices: Prices::default(),
        credentials: Credentials(credentials),
    };
    Layout {
        clouds: groups
            .iter()
            .map(|group| (group.cloud.clone(), info.clone()))
            .collect(),
        groups: groups.to_vec(),
        max_hourly_cost: None,
    }
}

pub fn shape(machine_type: &str) -> Shape {
    Shape {
        cpus: machine_type.trim_start_matches('c').parse().unwrap_or(0),
        memory_bytes: 4 << 30,
        ..Shape::default()
    }
}

pub fn offer(pair: &Pair) -> Offer {
    let shape = shape(&pair.machine_type);
    let cpus = shape.cpus;
    Offer {
        machine_type: Named::new(&*pair.machine_type, &*pair.machine_type),
        location: Named::new(&*pair.location, &*pair.location),
        shape: Some(shape),
        labels: [("zone".to_owned(), pair.location.clone())].into(),
        draws: [("cores".to_owned(), cpus.into())].into(),
        problem: (pair.machine_type == "typo").then(|| error(Class::Invalid)),
        ..Offer::default()
    }
}
