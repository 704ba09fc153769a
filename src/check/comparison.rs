//! Compares each group with an existing Node, to find settings that would break new Nodes.

use anyhow::ensure;

use super::survey::{Survey, Surveys};
use super::{Check, Findings};
use crate::backend::{self, Backend};
use crate::kubernetes::{Connection, Profile};
use crate::model::{CloudName, Dialect, Group, Offer};
use crate::setup::{self, Example, Severity};

impl Check<'_> {
    /// Adds the differences to `findings`. An error means that the comparison could not be made.
    pub(super) async fn compare(
        &self,
        cluster: anyhow::Result<Option<Connection>>,
        surveys: &Surveys,
        findings: &mut Findings,
    ) -> anyhow::Result<()> {
        let Some(connection) = cluster? else {
            ensure!(
                self.like.is_none(),
                "there is no kubeconfig; pass --kubeconfig, or set KUBECONFIG"
            );
            return Ok(());
        };

        (self.on_note)(&format!("Comparing with {}.", connection.describe()));
        let cluster = connection.profile(self.like).await?;

        for (name, cloud) in &self.config.clouds {
            let (Some(backend), Some(survey)) = (self.backends.get(name), surveys.get(name)) else {
                continue;
            };
            if survey.error.is_some() {
                continue;
            }

            let backend = backend.as_ref();
            let dialect = cloud.account.dialect();
            if let Some(error) = self.cluster_name_error(&cluster, backend, dialect).await? {
                findings.errors.push(error);
            }
            if let Some(example) = Example::find(&cluster, backend, dialect).await? {
                self.add_differences(name, survey, &example, findings);
                findings.compared_with = Some(cluster.worker.name.clone());
            }
        }

        ensure!(
            findings.compared_with.is_some(),
            "the machine of Node {} is in none of the config's clouds; choose another Node with \
             --like, or another cluster with --context",
            cluster.worker.name
        );
        Ok(())
    }

    fn add_differences(
        &self,
        cloud: &CloudName,
        survey: &Survey,
        example: &Example,
        findings: &mut Findings,
    ) {
        for group in &self.config.groups {
            if group.cloud != *cloud || group.pool {
                continue;
            }
            let Some(offer) = offer_to_compare(group, survey, example) else {
                continue;
            };

            for difference in example.differences(group, offer) {
                let text = format!("group {}: {}", group.name, difference.message);
                match difference.severity {
                    Severity::Error => findings.errors.push(text),
                    Severity::Warning => findings.warnings.push(text),
                }
            }
        }
    }

    /// Reports a `cluster` in the config that differs from the one on davit's newest machine.
    async fn cluster_name_error(
        &self,
        cluster: &Profile,
        backend: &dyn Backend,
        dialect: &Dialect,
    ) -> backend::Result<Option<String>> {
        let Some(node) = &cluster.newest_davit_node else {
            return Ok(None);
        };
        let machine = setup::inspect(node, backend, dialect).await?;
        let Some(labelled_name) = machine.and_then(|machine| machine.cluster) else {
            return Ok(None);
        };

        let configured_name = &*self.config.cluster;
        if labelled_name == configured_name {
            return Ok(None);
        }

        Ok(Some(format!(
            "the machine of Node {} is labelled with the cluster name {labelled_name:?}, so with \
             `cluster: {configured_name}` davit would stop managing it; change `cluster` back, or \
             choose the right cluster with --context",
            node.name
        )))
    }
}

/// Picks a member that can be ordered. Networks differ between zones, so a member in the same
/// location as the Node is preferred.
fn offer_to_compare<'a>(group: &Group, survey: &'a Survey, example: &Example) -> Option<&'a Offer> {
    let offers = &survey.offers;
    offers
        .pairs_of(group)
        .iter()
        .filter_map(|pair| offers.members.get(&pair.member))
        .filter(|offer| offer.problem.is_none())
        .min_by_key(|offer| offer.location != example.machine.location)
}
