//! Reads the time span and the pod of a pricing request.

use prost::Message;
use prost_types::Timestamp;
use tonic::Status;

use super::wire::kubernetes::{self, Pod, PodSpec, ResourceRequirements};
use crate::fleet::Resources;
use crate::model::Quantity;

/// The length of the span. A request without one is priced for an hour.
pub fn hours(start: Option<Timestamp>, end: Option<Timestamp>) -> Result<f64, Status> {
    let (Some(start), Some(end)) = (start, end) else {
        return Ok(1.0);
    };
    let seconds = |time: Timestamp| time.seconds as f64 + f64::from(time.nanos) / 1e9;
    let hours = (seconds(end) - seconds(start)) / 3600.0;
    if hours < 0.0 {
        return Err(Status::invalid_argument(
            "the time span ends before it starts",
        ));
    }
    Ok(hours)
}

/// What the scheduler sets aside for a pod.
pub fn requests(encoded: &[u8], embedded: Option<Pod>) -> Result<Resources, Status> {
    let pod = match encoded {
        [] => embedded.unwrap_or_default(),
        _ => {
            Pod::decode(encoded).map_err(|_| Status::invalid_argument("pod_bytes is not a Pod"))?
        }
    };
    let spec = pod.spec.unwrap_or_default();
    Ok(Resources::from_fn(|resource| request(&spec, resource)))
}

fn request(spec: &PodSpec, resource: &str) -> Quantity {
    let parse = |quantity: &kubernetes::Quantity| quantity.string.parse::<Quantity>().ok();
    let asked = |wants: &Option<ResourceRequirements>| {
        let ResourceRequirements { requests, limits } = wants.as_ref()?;
        parse(requests.get(resource).or(limits.get(resource))?)
    };
    // Init containers run one at a time, beside the sidecars that started before them.
    let (mut running, mut peak) = (Quantity::ZERO, Quantity::ZERO);
    for container in &spec.init_containers {
        let with_it = running.plus(asked(&container.resources).unwrap_or_default());
        peak = peak.max(with_it);
        if container.restart_policy == "Always" {
            running = with_it;
        }
    }
    let containers = spec.containers.iter().filter_map(|it| asked(&it.resources));
    let total = containers.fold(running, Quantity::plus).max(peak);
    let overhead = spec.overhead.get(resource).and_then(parse);
    let total = asked(&spec.resources).unwrap_or(total);
    total.plus(overhead.unwrap_or_default())
}
