//! The Node that a new machine will become, worked out so that it errs small.
//!
//! A template that promises too much makes the autoscaler buy machines for pods that never fit.

use std::collections::BTreeMap;

use super::{Amount, Devices, Gpu, NodeSpec, Offer, Quantity, Shape, Size, Taint};

const CPU: &str = "cpu";
const MEMORY: &str = "memory";
const STORAGE: &str = "ephemeral-storage";
const GPU: &str = "nvidia.com/gpu";
const HUGE_PAGES_PREFIX: &str = "hugepages-";
const MEBIBYTE: u64 = 1 << 20;
/// One part in so many is more than rounding to a mebibyte takes off a machine of 2 GiB.
const TIE_BREAK_PARTS: u64 = 2000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    /// All but the host name.
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Empty when the type is unknown, so that no pod fits.
    pub resources: BTreeMap<String, Breakdown>,
    pub gpu: Option<Gpu>,
    pub devices: Vec<Devices>,
    pub declared_features: Vec<String>,
}

/// The way from a resource's nominal size to what pods can have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breakdown {
    pub nominal: Quantity,
    /// What the Node reports: nominal less the overhead.
    pub capacity: Quantity,
    /// Whether `capacity` comes from real Nodes.
    pub learned: bool,
    /// What is held back from the capacity, by reason. None is zero.
    pub reserves: Vec<(&'static str, Quantity)>,
}

/// What real Nodes have shown, which corrects the estimates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    /// The smallest capacities of Nodes with this type and image.
    pub capacity: BTreeMap<String, Quantity>,
    /// The most that the group's Nodes hold back from pods.
    pub reserved: BTreeMap<String, Amount>,
    /// The lowest pod limit of the group's Nodes.
    pub max_pods: Option<Quantity>,
}

impl Breakdown {
    fn whole(nominal: Quantity) -> Self {
        Self {
            nominal,
            capacity: nominal,
            learned: false,
            reserves: Vec::new(),
        }
    }

    pub fn allocatable(&self) -> Quantity {
        let reserves = self.reserves.iter();
        reserves.fold(self.capacity, |left, (_, held)| left.minus(*held))
    }

    fn reserve(&mut self, reason: &'static str, held: Option<Quantity>) {
        let held = held.filter(|held| *held > Quantity::ZERO);
        self.reserves.extend(held.map(|held| (reason, held)));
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
            template.describe(spec, shape, observed);
        }
        template.labels.extend(spec.inherited.labels.clone());
        template.labels.extend(spec.labels.clone());
        template
    }

    pub fn capacity(&self, resource: &str) -> Quantity {
        let known = self.resources.get(resource);
        known.map_or(Quantity::ZERO, |breakdown| breakdown.capacity)
    }

    /// `None` if the type is unknown.
    pub fn size(&self) -> Option<Size> {
        Some(Size {
            cpus: self.resources.get(CPU)?.nominal.as_f64(),
            memory_bytes: self.resources.get(MEMORY)?.nominal.as_f64(),
        })
    }

    /// By nominal size, the disk aside.
    pub fn is_as_large_as(&self, other: &Self) -> bool {
        let nominal = |template: &Self, name| template.resources.get(name).map(|it| it.nominal);
        let mut names = other.resources.keys();
        names.all(|name| name == STORAGE || nominal(self, name) >= nominal(other, name))
    }

    fn describe(&mut self, spec: &NodeSpec, shape: &Shape, observed: &Observed) {
        for prefix in ["kubernetes.io", "beta.kubernetes.io"] {
            let labels = &mut self.labels;
            labels.insert(format!("{prefix}/os"), "linux".to_owned());
            labels.insert(format!("{prefix}/arch"), shape.arch.name().to_owned());
        }

        let sized = |resource: &str, bytes: u64, overhead: Amount| {
            let nominal = Quantity::units(bytes);
            let estimate = nominal.minus(overhead.of(nominal)).floor_to(MEBIBYTE);
            let seen = observed.capacity.get(resource).copied();
            Breakdown {
                capacity: seen.unwrap_or(estimate),
                learned: seen.is_some(),
                ..Breakdown::whole(nominal)
            }
        };
        let count = |count: u32| Breakdown::whole(Quantity::units(count.into()));
        let kubelet = spec.effective_kubelet();
        let overhead = (spec.memory_overhead).unwrap_or_else(|| usual_memory_overhead(shape));
        let mut memory = sized(MEMORY, shape.memory_bytes, overhead);
        if spec.larger_wins_ties {
            // A type that has had a Node must not seem to waste more than those that have had none.
            let estimate = memory.nominal.minus(overhead.of(memory.nominal));
            let estimate = estimate.floor_to(MEBIBYTE).minus(tie_break(shape));
            memory.capacity = memory.capacity.min(estimate.floor_to(MEBIBYTE));
        }
        let storage = sized(STORAGE, shape.disk_bytes, spec.disk_overhead);
        for (resource, mut breakdown, signal) in [
            (CPU, count(shape.cpus), ""),
            (MEMORY, memory, "memory.available"),
            (STORAGE, storage, "nodefs.available"),
        ] {
            let threshold = kubelet.eviction_hard.get(signal);
            let eviction = threshold.map(|at| at.of(breakdown.capacity));
            let system = kubelet.system_reserved.get(resource).copied();
            breakdown.reserve("kubeReserved", kubelet.kube_reserved.get(resource).copied());
            breakdown.reserve("systemReserved", system);
            breakdown.reserve("evictionHard", eviction);
            if resource == MEMORY {
                breakdown.reserve("hugePages", huge_pages(spec));
            }
            if let Some(reserved) = observed.reserved.get(resource) {
                let on_real_nodes = breakdown.capacity.minus(reserved.of(breakdown.capacity));
                let unexplained = breakdown.allocatable().minus(on_real_nodes);
                breakdown.reserve("observed", Some(unexplained));
            }
            self.resources.insert(resource.to_owned(), breakdown);
        }

        let pods = observed.max_pods.map(Breakdown::whole);
        let pods = pods.unwrap_or_else(|| count(kubelet.pod_limit()));
        self.resources.insert("pods".to_owned(), pods);
        for (resource, breakdown) in &mut self.resources {
            breakdown.reserve("staticPods", spec.static_pods.get(resource).copied());
        }

        let gpu = spec.gpu.as_ref().or(shape.gpu.as_ref());
        self.gpu = gpu.filter(|gpu| gpu.count > 0).cloned();
        if let Some(gpu) = &self.gpu {
            self.labels
                .insert(spec.gpu_label.clone(), gpu.model.clone());
            self.resources.insert(GPU.to_owned(), count(gpu.count));
        }
        for (resource, quantity) in &spec.resources {
            self.resources
                .insert(resource.clone(), Breakdown::whole(*quantity));
        }
    }
}

/// Real machines show up to 6.9 % less than their nominal memory, and one of 512 MiB lacks 47 MiB.
fn usual_memory_overhead(shape: &Shape) -> Amount {
    let share = Amount::permille(75).of(Quantity::units(shape.memory_bytes));
    Amount::Fixed(share.max(Quantity::mebibytes(64)))
}

/// Four small machines and one of four times the size waste the same share, though the large one costs
/// less. With a little less memory for each doubling from 4 GiB, it also seems to waste less.
fn tie_break(shape: &Shape) -> Quantity {
    let doublings = (shape.memory_bytes >> 32).checked_ilog2().unwrap_or(0);
    Quantity::units(shape.memory_bytes / TIE_BREAK_PARTS * u64::from(doublings))
}

/// The kubelet takes memory set aside as huge pages off the allocatable memory.
fn huge_pages(spec: &NodeSpec) -> Option<Quantity> {
    let resources = spec.resources.iter();
    let pages = resources.filter(|(resource, _)| resource.starts_with(HUGE_PAGES_PREFIX));
    pages.map(|(_, size)| *size).reduce(Quantity::plus)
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
        let left = [CPU, MEMORY, "pods"].map(|it| allocatable(&template, it));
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
