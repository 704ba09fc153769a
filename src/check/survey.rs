//! Reads from each cloud what a check needs: its offers, its machines and the state of its pools.

use std::collections::BTreeMap;

use futures::future::join_all;

use crate::backend::{Backend, ClusterNode, ClusterView, Offers, Unreadable};
use crate::config::Config;
use crate::engine::Backends;
use crate::kubernetes::{self, Connection};
use crate::model::{CloudError, CloudName, Machine, Phase};

/// A cloud that has no entry was not called.
pub type Surveys = BTreeMap<CloudName, Survey>;

/// What was read from one cloud, up to the first error.
#[derive(Default)]
pub struct Survey {
    pub offers: Offers,
    /// `None` if the machines were not listed.
    pub machines: Option<Vec<Machine>>,
    /// Machines that may be billed to this cluster, but that davit does not manage. The field
    /// `undeletable` of each has the reason.
    pub disowned: Vec<Machine>,
    pub unreadable: Vec<Unreadable>,
    /// What would keep the cloud's pools from growing.
    pub pool_obstacles: Vec<String>,
    pub error: Option<CloudError>,
}

impl Survey {
    pub fn listed_machines(&self) -> &[Machine] {
        self.machines.as_deref().unwrap_or_default()
    }

    async fn read(
        &mut self,
        backend: &dyn Backend,
        kubernetes_version: Option<&str>,
    ) -> Result<(), CloudError> {
        self.offers = backend.resolve(kubernetes_version).await?;

        let listing = backend.list().await?;
        self.machines = Some(listing.machines);
        self.disowned = listing.disowned;
        self.unreadable = listing.unreadable;

        self.disowned.extend(backend.unclaimed().await?);
        Ok(())
    }
}

pub async fn survey_all(
    config: &Config,
    backends: &Backends,
    kubernetes_version: Option<&str>,
    cluster: Option<&Connection>,
) -> Surveys {
    let readings = backends.iter().map(async |(name, backend)| {
        let mut survey = Survey::default();
        let result = survey.read(backend.as_ref(), kubernetes_version).await;
        survey.error = result.err();
        (name.clone(), survey)
    });
    let mut surveys: Surveys = join_all(readings).await.into_iter().collect();

    drop_machines_of_other_clouds(config, &mut surveys);

    let offers = surveys.values_mut().map(|survey| &mut survey.offers);
    Offers::limit_members(&config.groups, offers);

    add_pool_obstacles(config, backends, cluster, &mut surveys).await;
    surveys
}

/// Two clouds in the config may be the same project, and then each lists the other's machines. This
/// keeps a machine only in the survey of the cloud that its group belongs to.
fn drop_machines_of_other_clouds(config: &Config, surveys: &mut Surveys) {
    let identity = |machine: &Machine| (machine.id.clone(), machine.name.clone(), machine.created);
    let cloud_of_group: BTreeMap<_, _> = config
        .groups
        .iter()
        .map(|group| (&group.name, &group.cloud))
        .collect();

    let mut owners = BTreeMap::new();
    for (cloud, survey) in surveys.iter() {
        for machine in survey.listed_machines() {
            if cloud_of_group.get(&machine.group) == Some(&cloud) {
                owners.insert(identity(machine), cloud.clone());
            }
        }
    }

    for (cloud, survey) in surveys {
        let belongs_here = |machine: &Machine| {
            let owner = owners.get(&identity(machine));
            owner.is_none_or(|owner| owner == cloud)
        };
        survey.disowned.retain(belongs_here);
        if let Some(machines) = &mut survey.machines {
            machines.retain(belongs_here);
        }
    }
}

async fn add_pool_obstacles(
    config: &Config,
    backends: &Backends,
    cluster: Option<&Connection>,
    surveys: &mut Surveys,
) {
    if !config.groups.iter().any(|group| group.pool) {
        return;
    }

    let view = view_for_pools(config, cluster, surveys).await;
    for group in config.groups.iter().filter(|group| group.pool) {
        // An error is ignored here, because the pool's offer already reports that it cannot be read.
        if let Some(survey) = surveys.get_mut(&group.cloud)
            && let Some(backend) = backends.get(&group.cloud)
            && let Some(pools) = backend.pools()
            && let Ok(Some(obstacle)) = pools.obstacle(group, &view).await
        {
            let text = format!("group {}: {obstacle}", group.name);
            survey.pool_obstacles.push(text);
        }
    }
}

/// Collects the machines of the groups that are not pools, and the Nodes if they can be listed.
async fn view_for_pools(
    config: &Config,
    cluster: Option<&Connection>,
    surveys: &Surveys,
) -> ClusterView {
    let is_outside_pools = |machine: &Machine| {
        let mut groups = config.groups.iter();
        groups.any(|group| !group.pool && group.name == machine.group)
    };
    let other_machines = surveys
        .values()
        .flat_map(Survey::listed_machines)
        .filter(|machine| machine.phase != Phase::Stopped && is_outside_pools(machine))
        .map(|machine| machine.name.clone())
        .collect();

    let mut view = ClusterView {
        nodes: None,
        other_machines,
    };
    if config.kubernetes.read_taints
        && cluster.is_some()
        && let Ok(nodes) = kubernetes::list_nodes(cluster).await
    {
        view.nodes = Some(nodes.into_iter().map(ClusterNode::from).collect());
    }
    view
}
