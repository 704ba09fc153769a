//! `davit why pod` and `davit why node`.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use itertools::Itertools;

use super::output::{Outcome, Output};
use super::running::Whereabouts;
use crate::explain::{Facts, NodeAnswer, PodAnswer};
use crate::fleet::ClusterView;
use crate::kubernetes::Connection;
use crate::model::nearest;
use crate::scheduling::{Cluster, ObjectName, Pod};

#[derive(clap::Subcommand)]
pub enum Question {
    /// Say for each group why it does not take a pending pod, and what to change
    ///
    /// Exits with 3 if a pod stays pending until someone changes something.
    Pod {
        /// [default: one of each workload that has pending pods]
        #[arg(value_name = "[NAMESPACE/]NAME")]
        name: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Say what keeps a node from being removed or replaced
    Node {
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
    davit: Whereabouts,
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
        } => one_pod(facts, name, &connection, &common.output).await,
        Question::Pod { name: None, .. } => all_pods(facts, &common.output),
        Question::Node { name, .. } => node(facts, name, &view, &common.output),
    }
}

async fn one_pod(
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

fn all_pods(facts: Facts, output: &Output) -> anyhow::Result<Outcome> {
    let mut kinds = BTreeMap::<_, Vec<&Pod>>::new();
    for pod in facts.cluster.pods.unschedulable() {
        let kind = (pod.template.family(), pod.spec(), &pod.claims);
        kinds.entry(kind).or_default().push(pod);
    }

    // The pods of a StatefulSet or an indexed Job all differ, and mostly get the same answer.
    let mut answers = BTreeMap::<_, PodAnswer>::new();
    for pods in kinds.values() {
        let mut answer = PodAnswer::of(facts, pods[0]);
        answer.others = pods.len() - 1;

        let template = &pods[0].template;
        let reasons = Vec::from_iter(answer.groups.iter().map(|group| group.reason.text.clone()));
        let words = (answer.summary.clone(), reasons);
        answers
            .entry((&template.namespace, &template.workload, words))
            .and_modify(|first| first.others += pods.len())
            .or_insert(answer);
    }
    let answers = Vec::from_iter(answers.into_values());

    output.print(&answers, |answers| {
        if answers.is_empty() {
            return "No pod is unschedulable.\n".to_owned();
        }
        answers.iter().map(PodAnswer::text).join("\n")
    })?;
    let is_any_stranded = answers.iter().any(PodAnswer::is_stranded);
    Ok(Outcome::needs_attention_if(is_any_stranded))
}

fn node(facts: Facts, name: &str, view: &ClusterView, output: &Output) -> anyhow::Result<Outcome> {
    let name = name.strip_prefix("node/").unwrap_or(name);
    let node = view.node(name);
    let is_disabled = node.is_some_and(|node| node.state.is_scale_down_disabled);
    let answer = NodeAnswer::of(facts, name, is_disabled).with_context(|| {
        let names = facts.cluster.nodes.keys().map(|name| &**name);
        format!("there is no Node {name:?}; {}", nearest(name, names))
    })?;

    output.print(&answer, NodeAnswer::text)?;
    Ok(Outcome::Fine)
}

/// With no namespace, it is the pod in the kubeconfig's, or else the only one of that name.
fn find_pod<'a>(cluster: &'a Cluster, given: &str, namespace: &str) -> anyhow::Result<&'a Pod> {
    let (namespace, name) = given.split_once('/').unwrap_or((namespace, given));
    let wanted = ObjectName::new(namespace, name);
    let alike = Vec::from_iter(cluster.pods.names().filter(|other| *other.name == *name));

    let found = match alike[..] {
        _ if alike.contains(&&wanted) => &wanted,
        [only] if !given.contains('/') => only,
        [] => bail!(
            "there is no pod {given:?}, or it has ended; `davit why pod` explains all that are pending"
        ),
        _ => bail!(
            "there is no pod {wanted}; write one of: {}",
            alike.iter().join(", ")
        ),
    };
    cluster.pods.get(found).context("the pod has gone")
}
