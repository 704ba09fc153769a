//! What the groups need of the Kubernetes cluster that they join.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Survey;
use crate::backend::{ClusterNode, ClusterView};
use crate::config::Config;
use crate::engine::Backends;
use crate::kubernetes;
use crate::model::{CloudName, Group, Phase};

/// Asks each pool what would hold up its growth, given the Nodes if there is a cluster to ask.
pub async fn ask_pools(
    config: &Config,
    backends: &Backends,
    surveys: &mut BTreeMap<CloudName, Survey>,
) {
    let (pools, others): (Vec<_>, Vec<_>) = config.groups.iter().partition(|it| it.pool);
    if pools.is_empty() {
        return;
    }
    let machines = surveys.values().flat_map(|it| it.machines.iter().flatten());
    let machines = machines.filter(|machine| {
        machine.phase != Phase::Stopped && others.iter().any(|it| it.name == machine.group)
    });
    let mut view = ClusterView {
        nodes: None,
        other_machines: machines.map(|it| it.name.clone()).collect(),
    };
    if config.kubernetes.read_taints && kubernetes::is_configured() {
        let nodes = kubernetes::list_nodes().await.ok();
        view.nodes = nodes.map(|all| all.into_iter().map(ClusterNode::from).collect());
    }
    for group in pools {
        // The pool's offer tells of a failure to read it.
        if let Some(survey) = surveys.get_mut(&group.cloud)
            && let Some(pools) = backends.get(&group.cloud).and_then(|it| it.pools())
            && let Ok(Some(obstacle)) = pools.obstacle(group, &view).await
        {
            (survey.obstacles).push(format!("group {}: {obstacle}", group.name));
        }
    }
}

pub fn warnings(config: &Config, surveys: &BTreeMap<CloudName, Survey>) -> Vec<String> {
    let groups = || config.groups.iter().map(|group| &**group);
    let conflict = |it: &Group| {
        Some(format!(
            "group {}: {}",
            it.name,
            it.pool_conflict(groups())?
        ))
    };
    let mut warnings = Vec::from_iter(groups().filter_map(conflict));
    warnings.extend(surveys.values().flat_map(|it| it.obstacles.clone()));

    let leaves_nodes = |group: &&Group| {
        let dialect = config
            .clouds
            .get(&group.cloud)
            .map(|it| it.account.dialect());
        let is_removed = dialect.is_some_and(|it| it.removes_nodes);
        let needs = group.user_data.join_needs();
        !group.pool && (!is_removed || needs.is_some_and(|it| !it.has_controller_manager))
    };
    let names = groups().filter(leaves_nodes).map(|it| &it.name).join(", ");
    if !names.is_empty() && !config.kubernetes.delete_nodes {
        warnings.push(format!(
            "the Nodes of deleted machines will stay in the cluster ({names}), since neither \
             Apache's controller manager nor that of k3s removes them; remove \
             `kubernetes.deleteNodes: false`"
        ));
    }
    warnings
}
