//! Rules of the scheduler that are easy to miss.

use std::sync::Arc;

use super::*;

fn one_cpu() -> Resources {
    Resources::from_iter([("cpu", "1".parse().unwrap())])
}

fn cluster_of_one_node() -> Cluster {
    let node = Node {
        name: "target".into(),
        allocatable: one_cpu(),
        ..Node::default()
    };

    let mut cluster = Cluster::default();
    cluster.nodes.insert(node.name.clone(), Arc::new(node));
    cluster
}

fn pod_with(spec: PodSpec) -> Pod {
    let template = PodTemplate {
        namespace: "shop".into(),
        spec: Arc::new(spec),
        ..PodTemplate::default()
    };
    Pod {
        template: Arc::new(template),
        ..Pod::default()
    }
}

fn misfit(pod: &Pod, cluster: &Cluster) -> Option<Misfit> {
    let scene = Scene::new(cluster, DrainRules::default(), Vec::new());
    let packing = Packing::new(scene, vec![pod]);
    let stranded = packing.onto(&cluster.nodes["target"], &[]).err()?;
    Some(stranded.misfit)
}

#[test]
fn a_pod_cannot_start_with_a_claim_that_is_being_deleted() {
    let name = ObjectName::new("shop", "data");
    let mut pod = pod_with(PodSpec::default());
    pod.claims = Box::new([name.name.clone()]);

    let mut cluster = cluster_of_one_node();
    cluster.volumes.put_volume(Volume {
        name: "disk".into(),
        ..Volume::default()
    });
    let mut claim = Claim {
        volume: Some("disk".into()),
        ..Claim::default()
    };
    cluster.volumes.put_claim(name.clone(), claim.clone());
    assert_eq!(misfit(&pod, &cluster), None);

    claim.is_terminating = true;
    cluster.volumes.put_claim(name.clone(), claim);
    assert_eq!(misfit(&pod, &cluster), Some(Misfit::TerminatingClaim(name)));
}

#[test]
fn an_expendable_pod_gives_way_only_to_a_pod_that_may_preempt() {
    let mut spec = PodSpec {
        requests: one_cpu(),
        ..PodSpec::default()
    };
    let mut expendable = pod_with(PodSpec {
        priority: -100,
        ..spec.clone()
    });
    expendable.node = "target".into();

    let mut cluster = cluster_of_one_node();
    cluster.pods.put(expendable);
    assert_eq!(misfit(&pod_with(spec.clone()), &cluster), None);

    spec.never_preempts = true;
    let refusal = misfit(&pod_with(spec), &cluster);
    assert!(
        matches!(refusal, Some(Misfit::Resource { .. })),
        "{refusal:?}"
    );
}

#[test]
fn the_resource_that_is_furthest_from_enough_is_named() {
    let requests = [("cpu", "2"), ("nvidia.com/gpu", "1")]
        .map(|(name, amount)| (name, amount.parse().unwrap()));
    let spec = PodSpec {
        requests: Resources::from_iter(requests),
        ..PodSpec::default()
    };

    let refusal = misfit(&pod_with(spec), &cluster_of_one_node()).unwrap();

    assert!(
        refusal.to_string().contains("of nvidia.com/gpu"),
        "{refusal}"
    );
}
