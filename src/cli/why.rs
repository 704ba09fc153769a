//! `davit why pod` explains why a pod is pending, and `davit why node` why a node is not removed.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use itertools::Itertools;

use super::output::{Outcome, Output};
use super::running::DavitLocator;
use crate::explain::{Facts, NodeAnswer, PodAnswer};
use crate::fleet::ClusterView;
use crate::kubernetes::Connection;
use crate::model::nearest;
use crate::scheduling::{Cluster, ObjectName, Pod};

#[derive(clap::Subcommand)]
pub enum Question {
    /// Explain for each group why it does not add a node for a pending pod, and what to change
    ///
    /// Exits with 3 if a pod will stay pending until someone changes something.
    Pod {
        /// The pod to explain [default: one pending pod of each workload]
        #[arg(value_name = "[NAMESPACE/]NAME")]
        name: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Explain what keeps a node from being removed or replaced
    Node {
        /// The name of the Node
        name: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    davit: DavitLocator,
}

pub async fn run(question: Question) -> anyhow::Result<Outcome> {
    let (Question::Pod { common, .. } | Question::Node { common, .. }) = &question;

    let connection = common.davit.cluster().await?;
    let view = connection.read_cluster().await?;
    let running = common.davit.find().await?;
    let facts = Facts {
        status: &running.status,
        templates: &running.templates().await?,
        cluster: view.model(),
    };

    match &question {
        Question::Pod {
            name: Some(name), ..
        } => explain_pod(facts, name, &connection, &common.output).await,
        Question::Pod { name: None, .. } => explain_pending_pods(facts, &common.output),
        Question::Node { name, .. } => explain_node(facts, name, &view, &common.output),
    }
}

async fn explain_pod(
    facts: Facts<'_>,
    name: &str,
    connection: &Connection,
    output: &Output,
) -> anyhow::Result<Outcome> {
    let pod = find_pod(facts.cluster, name, connection.default_namespace())?;
    let mut answer = PodAnswer::of(facts, pod);
    answer.scheduler_message = connection.scheduler_message(&pod.full_name()).await;

    output.print(&answer, PodAnswer::text)?;
    Ok(Outcome::needs_attention_if(answer.is_stranded()))
}

fn explain_pending_pods(facts: Facts, output: &Output) -> anyhow::Result<Outcome> {
    let answers = answers_by_workload(facts);

    output.print(&answers, |answers| {
        if answers.is_empty() {
            return "No pod is unschedulable.\n".to_owned();
        }
        answers.iter().map(PodAnswer::text).join("\n")
    })?;

    let is_any_stranded = answers.iter().any(PodAnswer::is_stranded);
    Ok(Outcome::needs_attention_if(is_any_stranded))
}

/// Explains all pending pods. The pods of a workload that get the same answer share one.
fn answers_by_workload(facts: Facts) -> Vec<PodAnswer> {
    let mut equivalent_pods = BTreeMap::<_, Vec<&Pod>>::new();
    for pod in facts.cluster.pods.unschedulable() {
        let key = (pod.template.workload_id(), pod.spec(), &pod.claims);
        equivalent_pods.entry(key).or_default().push(pod);
    }

    // The pods of a StatefulSet or an indexed Job all differ, but mostly get the same answer, so
    // equal answers are merged too.
    let mut answers = BTreeMap::<_, PodAnswer>::new();
    for pods in equivalent_pods.values() {
        let first = pods[0];
        let mut answer = PodAnswer::of(facts, first);
        answer.others = pods.len() - 1;

        let groups = answer.groups.iter();
        let reasons: Vec<_> = groups.map(|group| group.reason.text.clone()).collect();
        let workload = (&first.template.namespace, &first.template.workload);
        answers
            .entry((workload, answer.summary.clone(), reasons))
            .and_modify(|earlier| earlier.others += pods.len())
            .or_insert(answer);
    }

    answers.into_values().collect()
}

fn explain_node(
    facts: Facts,
    name: &str,
    view: &ClusterView,
    output: &Output,
) -> anyhow::Result<Outcome> {
    let name = name.strip_prefix("node/").unwrap_or(name);
    let node = view.node(name);
    let is_scale_down_disabled = node.is_some_and(|node| node.state.is_scale_down_disabled);

    let answer = NodeAnswer::of(facts, name, is_scale_down_disabled).with_context(|| {
        let names = facts.cluster.nodes.keys().map(|name| &**name);
        format!("there is no Node {name:?}; {}", nearest(name, names))
    })?;

    output.print(&answer, NodeAnswer::text)?;
    Ok(Outcome::Fine)
}

/// Finds the pod `[NAMESPACE/]NAME`. A name without a namespace means the pod in the kubeconfig's
/// namespace, or else the only pod that has the name.
fn find_pod<'a>(
    cluster: &'a Cluster,
    given: &str,
    default_namespace: &str,
) -> anyhow::Result<&'a Pod> {
    let (namespace, name) = given.split_once('/').unwrap_or((default_namespace, given));
    let wanted = ObjectName::new(namespace, name);
    let pod_names = cluster.pods.names();
    let same_name: Vec<_> = pod_names.filter(|other| *other.name == *name).collect();

    let found = match same_name[..] {
        _ if same_name.contains(&&wanted) => &wanted,
        [only] if !given.contains('/') => only,
        [] => bail!(
            "there is no pod {given:?}, or it has terminated; run `davit why pod` without a name to \
             explain all pending pods"
        ),
        _ => bail!(
            "there is no pod {wanted}; use one of: {}",
            same_name.iter().join(", ")
        ),
    };
    cluster.pods.get(found).context("the pod no longer exists")
}
