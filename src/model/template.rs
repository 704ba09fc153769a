//! The template node: a prediction of the Node that a new machine will become.
//!
//! Every estimate errs on the small side, because a template that promises too much makes the
//! autoscaler order machines for pods that never fit on them.

use std::collections::BTreeMap;

use super::{Amount, Devices, Gpu, Kubelet, NodeSpec, Offer, Quantity, Shape, Size, Taint};

const CPU: &str = "cpu";
const MEMORY: &str = "memory";
const STORAGE: &str = "ephemeral-storage";
const PODS: &str = "pods";
const GPU: &str = "nvidia.com/gpu";
const HUGE_PAGES_PREFIX: &str = "hugepages-";
const MEBIBYTE: u64 = 1 << 20;
/// The tie break takes off one part in this many. That is more than rounding down to a mebibyte can
/// take off a machine of 2 GiB, so rounding cannot undo it.
const TIE_BREAK_PARTS: u64 = 2000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    /// Every label except the host name.
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Empty when the type is unknown, so that no pod fits.
    pub resources: BTreeMap<String, Breakdown>,
    pub gpu: Option<Gpu>,
    pub devices: Vec<Devices>,
    pub declared_features: Vec<String>,
}

/// The steps from a resource's nominal size to what is allocatable to pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breakdown {
    pub nominal: Quantity,
    /// What the Node reports: the nominal size minus the overhead.
    pub capacity: Quantity,
    /// Whether `capacity` comes from real Nodes.
    pub learned: bool,
    /// The amounts that are subtracted from the capacity, each with its reason. Zeros are omitted.
    pub reserves: Vec<(&'static str, Quantity)>,
}

/// What real Nodes have shown, which corrects the estimates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    /// The smallest capacities of Nodes with this type and image.
    pub capacity: BTreeMap<String, Quantity>,
    /// The largest difference between capacity and allocatable on the group's Nodes.
    pub reserved: BTreeMap<String, Amount>,
    /// The lowest pod limit of the group's Nodes.
    pub max_pods: Option<Quantity>,
}

impl Breakdown {
    /// A resource that has no overhead.
    fn whole(nominal: Quantity) -> Self {
        Self {
            nominal,
            capacity: nominal,
            learned: false,
            reserves: Vec::new(),
        }
    }

    fn of_count(count: u32) -> Self {
        Self::whole(Quantity::units(count.into()))
    }

    /// Memory or disk. A capacity that real Nodes have reported overrides the estimate.
    fn of_bytes(bytes: u64, overhead: Amount, observed: Option<&Quantity>) -> Self {
        let nominal = Quantity::units(bytes);
        let capacity = match observed {
            Some(capacity) => *capacity,
            None => estimate_capacity(nominal, overhead),
        };

        Self {
            nominal,
            capacity,
            learned: observed.is_some(),
            reserves: Vec::new(),
        }
    }

    pub fn allocatable(&self) -> Quantity {
        self.reserves
            .iter()
            .fold(self.capacity, |left, (_, reserved)| left.minus(*reserved))
    }

    fn reserve(&mut self, reason: &'static str, amount: Option<Quantity>) {
        if let Some(amount) = amount
            && amount > Quantity::ZERO
        {
            self.reserves.push((reason, amount));
        }
    }

    /// Subtracts the kubelet's reservations, and its threshold for the resource's eviction signal.
    fn reserve_for_kubelet(&mut self, kubelet: &Kubelet, resource: &str, signal: &str) {
        self.reserve("kubeReserved", kubelet.kube_reserved.get(resource).copied());
        self.reserve(
            "systemReserved",
            kubelet.system_reserved.get(resource).copied(),
        );

        let threshold = kubelet.eviction_hard.get(signal);
        self.reserve(
            "evictionHard",
            threshold.map(|amount| amount.of(self.capacity)),
        );
    }

    /// Subtracts whatever real Nodes reserve beyond what the config accounts for.
    fn reserve_as_observed(&mut self, reserved: Amount) {
        let really_allocatable = self.capacity.minus(reserved.of(self.capacity));
        let unexplained = self.allocatable().minus(really_allocatable);
        self.reserve("observed", Some(unexplained));
    }
}

impl Template {
    pub fn new(spec: &NodeSpec, offer: &Offer, observed: &Observed) -> Self {
        let mut template = Self {
            labels: offer.labels.clone(),
            taints: spec.lasting_taints(),
            devices: spec.devices.clone(),
            declared_features: spec.declared_features.clone(),
            ..Self::default()
        };

        if let Some(shape) = &offer.shape {
            template.add_platform_labels(shape);
            template.add_standard_resources(spec, shape, observed);
            template.add_extended_resources(spec, shape);
        }

        template.labels.extend(spec.inherited.labels.clone());
        template.labels.extend(spec.labels.clone());
        template
    }

    pub fn capacity(&self, resource: &str) -> Quantity {
        self.resources
            .get(resource)
            .map_or(Quantity::ZERO, |breakdown| breakdown.capacity)
    }

    /// `None` if the type is unknown.
    pub fn size(&self) -> Option<Size> {
        Some(Size {
            cpus: self.resources.get(CPU)?.nominal.as_f64(),
            memory_bytes: self.resources.get(MEMORY)?.nominal.as_f64(),
        })
    }

    /// Whether this template has at least the other's nominal amount of every resource but disk.
    pub fn is_as_large_as(&self, other: &Self) -> bool {
        other.resources.iter().all(|(name, theirs)| {
            let ours = self.resources.get(name);
            name == STORAGE || ours.is_some_and(|ours| ours.nominal >= theirs.nominal)
        })
    }

    fn add_platform_labels(&mut self, shape: &Shape) {
        for prefix in ["kubernetes.io", "beta.kubernetes.io"] {
            self.labels
                .insert(format!("{prefix}/os"), "linux".to_owned());
            self.labels
                .insert(format!("{prefix}/arch"), shape.arch.name().to_owned());
        }
    }

    /// Adds CPU, memory, disk and the pod limit.
    fn add_standard_resources(&mut self, spec: &NodeSpec, shape: &Shape, observed: &Observed) {
        let kubelet = spec.effective_kubelet();
        let cpu = Breakdown::of_count(shape.cpus);
        let memory = memory_of(spec, shape, observed);
        let observed_storage = observed.capacity.get(STORAGE);
        let storage = Breakdown::of_bytes(shape.disk_bytes, spec.disk_overhead, observed_storage);

        for (resource, mut breakdown, eviction_signal) in [
            (CPU, cpu, ""),
            (MEMORY, memory, "memory.available"),
            (STORAGE, storage, "nodefs.available"),
        ] {
            breakdown.reserve_for_kubelet(&kubelet, resource, eviction_signal);
            if resource == MEMORY {
                breakdown.reserve("hugePages", huge_pages(spec));
            }
            if let Some(reserved) = observed.reserved.get(resource) {
                breakdown.reserve_as_observed(*reserved);
            }
            self.resources.insert(resource.to_owned(), breakdown);
        }

        let pods = match observed.max_pods {
            Some(max_pods) => Breakdown::whole(max_pods),
            None => Breakdown::of_count(kubelet.pod_limit()),
        };
        self.resources.insert(PODS.to_owned(), pods);

        for (resource, breakdown) in &mut self.resources {
            breakdown.reserve("staticPods", spec.static_pods.get(resource).copied());
        }
    }

    /// Adds GPUs, huge pages and other configured resources.
    fn add_extended_resources(&mut self, spec: &NodeSpec, shape: &Shape) {
        if let Some(gpu) = spec.gpu.as_ref().or(shape.gpu.as_ref())
            && gpu.count > 0
        {
            self.labels
                .insert(spec.gpu_label.clone(), gpu.model.clone());
            self.resources
                .insert(GPU.to_owned(), Breakdown::of_count(gpu.count));
            self.gpu = Some(gpu.clone());
        }

        for (resource, quantity) in &spec.resources {
            self.resources
                .insert(resource.clone(), Breakdown::whole(*quantity));
        }
    }
}

fn memory_of(spec: &NodeSpec, shape: &Shape, observed: &Observed) -> Breakdown {
    let overhead = spec
        .memory_overhead
        .unwrap_or_else(|| usual_memory_overhead(shape));
    let mut memory =
        Breakdown::of_bytes(shape.memory_bytes, overhead, observed.capacity.get(MEMORY));

    if spec.larger_wins_ties {
        // This also caps a learned capacity. Otherwise a type that has had a Node would seem to
        // waste more than the types that have had none.
        let ceiling = estimate_capacity(memory.nominal, overhead)
            .minus(tie_break(shape))
            .floor_to(MEBIBYTE);
        memory.capacity = memory.capacity.min(ceiling);
    }
    memory
}

fn estimate_capacity(nominal: Quantity, overhead: Amount) -> Quantity {
    nominal.minus(overhead.of(nominal)).floor_to(MEBIBYTE)
}

/// Real machines report up to 6.9 % less than their nominal memory, and one of 512 MiB lacks 47 MiB.
fn usual_memory_overhead(shape: &Shape) -> Amount {
    let share = Amount::permille(75).of(Quantity::units(shape.memory_bytes));
    Amount::Fixed(share.max(Quantity::mebibytes(64)))
}

/// The memory to take off a template so that the `least-waste` expander prefers larger machines.
///
/// To that expander, four small machines waste the same share as one of four times the size, although
/// the large one costs less. With a little less memory for each doubling from 4 GiB, the large one
/// also seems to waste less.
fn tie_break(shape: &Shape) -> Quantity {
    let doublings = (shape.memory_bytes >> 32).checked_ilog2().unwrap_or(0);
    Quantity::units(shape.memory_bytes / TIE_BREAK_PARTS * u64::from(doublings))
}

/// The memory set aside as huge pages, which the kubelet subtracts from the allocatable memory.
fn huge_pages(spec: &NodeSpec) -> Option<Quantity> {
    spec.resources
        .iter()
        .filter(|(resource, _)| resource.starts_with(HUGE_PAGES_PREFIX))
        .map(|(_, size)| *size)
        .reduce(Quantity::plus)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpx22() -> Offer {
        let shape = Shape {
            cpus: 2,
            memory_bytes: 4 << 30,
            disk_bytes: 80_000_000_000,
            ..Shape::default()
        };
        Offer {
            shape: Some(shape),
            ..Offer::default()
        }
    }

    fn allocatable(template: &Template, resource: &str) -> String {
        template.resources[resource].allocatable().to_string()
    }

    fn quantities<const N: usize>(entries: [(&str, &str); N]) -> BTreeMap<String, Quantity> {
        entries
            .map(|(key, text)| (key.to_owned(), text.parse().unwrap()))
            .into()
    }

    #[test]
    fn a_cpx22_stays_below_its_real_3814_mi() {
        let template = Template::new(&NodeSpec::default(), &cpx22(), &Observed::default());

        assert_eq!(template.capacity(MEMORY).to_string(), "3788Mi");
        assert_eq!(allocatable(&template, MEMORY), "3688Mi");
        assert_eq!(allocatable(&template, CPU), "2");
        assert_eq!(allocatable(&template, "pods"), "110");
        assert!(!template.labels.contains_key("davit/gpu-type"));
    }

    #[test]
    fn reserves_and_huge_pages_come_off_a_learned_capacity() {
        let mut spec = NodeSpec {
            resources: quantities([("hugepages-2Mi", "512Mi")]),
            ..NodeSpec::default()
        };
        spec.kubelet.kube_reserved = quantities([(CPU, "100m"), (MEMORY, "200Mi")]);
        spec.kubelet.system_reserved = quantities([(CPU, "3"), (MEMORY, "2Mi")]);
        let observed = Observed {
            capacity: quantities([(MEMORY, "3814Mi")]),
            ..Observed::default()
        };

        let template = Template::new(&spec, &cpx22(), &observed);

        assert_eq!(allocatable(&template, MEMORY), "3000Mi");
        assert_eq!(allocatable(&template, "hugepages-2Mi"), "512Mi");
        assert_eq!(allocatable(&template, CPU), "0");
    }

    #[test]
    fn a_machine_of_512_mi_stays_below_its_real_465_mi() {
        let mut offer = cpx22();
        offer.shape.as_mut().unwrap().memory_bytes = 512 << 20;

        let template = Template::new(&NodeSpec::default(), &offer, &Observed::default());

        assert_eq!(template.capacity(MEMORY).to_string(), "448Mi");
    }

    #[test]
    fn static_pods_come_off_what_pods_can_have() {
        let spec = NodeSpec {
            static_pods: quantities([(CPU, "250m"), (MEMORY, "128Mi"), ("pods", "1")]),
            ..NodeSpec::default()
        };

        let template = Template::new(&spec, &cpx22(), &Observed::default());

        let left = [CPU, MEMORY, PODS].map(|resource| allocatable(&template, resource));
        assert_eq!(left, ["1750m", "3560Mi", "109"]);
    }

    #[test]
    fn an_unknown_type_fits_no_pod() {
        let template = Template::new(
            &NodeSpec::default(),
            &Offer::default(),
            &Observed::default(),
        );
        assert_eq!(template.capacity("pods"), Quantity::ZERO);
    }
}
