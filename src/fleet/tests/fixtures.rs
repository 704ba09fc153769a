//! Groups, machines and Nodes for the scenarios.

use std::sync::Arc;
use std::time::Duration;

use crate::fleet::{CloudInfo, Credentials, Layout, NodeRef};
use crate::model::*;

static DIALECT: Dialect = Dialect {
    kind: "test",
    provider_id: "test://{id}",
    afterburn_id: "TEST_INSTANCE_ID",
    claim: |provider_id| match provider_id.strip_prefix("test://") {
        Some(id) => Claim::Machine(id.to_owned()),
        None if provider_id.starts_with("robot://") => Claim::Foreign,
        None => Claim::Nothing,
    },
    late_refusal: Duration::ZERO,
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
        phase: Phase::Running,
        created: jiff::Timestamp::UNIX_EPOCH,
        image: None,
        user_data_hash: None,
        hourly: None,
        undeletable: None,
        adopted: false,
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
            .map(|it| (it.cloud.clone(), info.clone()))
            .collect(),
        groups: groups.to_vec(),
    }
}

pub fn offer(pair: &Pair) -> Offer {
    let cpus: u32 = pair
        .machine_type
        .trim_start_matches('c')
        .parse()
        .unwrap_or(0);
    Offer {
        machine_type: Named::new(&*pair.machine_type, &*pair.machine_type),
        location: Named::new(&*pair.location, &*pair.location),
        shape: Some(Shape {
            cpus,
            memory_bytes: 4 << 30,
            ..Shape::default()
        }),
        labels: [("zone".to_owned(), pair.location.clone())].into(),
        draws: [("cores".to_owned(), cpus.into())].into(),
        problem: (pair.machine_type == "typo").then(|| error(Class::Invalid)),
        ..Offer::default()
    }
}
