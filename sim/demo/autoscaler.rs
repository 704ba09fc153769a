//! A scripted stand-in for cluster-autoscaler, with as much of its loop as the demo needs. Like the
//! real one, it reaches davit only through gRPC.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Context;
use tonic::transport::Channel;

use crate::grpc::wire::cloud_provider_client::CloudProviderClient;
use crate::grpc::wire::{self, ExternalGrpcNode as Node};
use crate::server::Address;

const FAKE_NODE_ANNOTATION: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

pub struct Autoscaler {
    client: CloudProviderClient<Channel>,
    /// How many nodes the pods need, by the value of the label `pool` that they select.
    pub demand: BTreeMap<&'static str, usize>,
}

/// Something that the autoscaler did in a loop.
pub enum Action {
    ClearedFailure { member: String, message: String },
    ScaledUp { member: String, count: usize },
    ScaledDown { member: String, count: usize },
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = |count: usize| if count == 1 { "node" } else { "nodes" };

        match self {
            Self::ClearedFailure { member, message } => {
                write!(f, "learns that the scale-up of {member} failed: {message}")
            }
            Self::ScaledUp { member, count } => {
                write!(f, "asks for {count} more {} in {member}", nodes(*count))
            }
            Self::ScaledDown { member, count } => {
                write!(f, "removes {count} {} from {member}", nodes(*count))
            }
        }
    }
}

/// One of davit's members, which the autoscaler sees as a node group.
struct Member {
    id: String,
    pool: String,
    size: usize,
    remaining_capacity: usize,
    nodes: Vec<Node>,
    failed_orders: Vec<FailedOrder>,
}

struct FailedOrder {
    /// The fake Node by which the autoscaler deletes the order.
    node: Node,
    message: String,
}

impl Autoscaler {
    pub async fn connect(address: &Address) -> anyhow::Result<Self> {
        Ok(Self {
            client: CloudProviderClient::connect(format!("http://{address}")).await?,
            demand: BTreeMap::new(),
        })
    }

    /// Runs one loop over a cluster with these Nodes, and returns what it did.
    pub async fn run_once(&mut self, nodes: Vec<Node>) -> anyhow::Result<Vec<Action>> {
        self.client.refresh(wire::RefreshRequest {}).await?;
        let members = self.members(nodes).await?;

        // Like the real autoscaler, this one ends a loop in which it has deleted failed orders.
        let mut actions = self.clear_failed_orders(&members).await?;
        if !actions.is_empty() {
            return Ok(actions);
        }

        for (pool, wanted) in self.demand.clone() {
            let in_pool: Vec<&Member> = members
                .iter()
                .filter(|member| member.pool == pool)
                .collect();
            let size: usize = in_pool.iter().map(|member| member.size).sum();

            if wanted > size {
                actions.push(self.scale_up(&in_pool, wanted - size).await?);
            } else {
                actions.extend(self.scale_down(&in_pool, size, wanted).await?);
            }
        }
        Ok(actions)
    }

    async fn clear_failed_orders(&mut self, members: &[Member]) -> anyhow::Result<Vec<Action>> {
        let mut actions = Vec::new();
        for member in members {
            let Some(first) = member.failed_orders.first() else {
                continue;
            };

            let nodes = member.failed_orders.iter().map(|order| order.node.clone());
            self.delete(member, nodes.collect()).await?;
            actions.push(Action::ClearedFailure {
                member: member.id.clone(),
                message: first.message.clone(),
            });
        }
        Ok(actions)
    }

    async fn scale_up(&mut self, members: &[&Member], missing: usize) -> anyhow::Result<Action> {
        let member = members
            .iter()
            .find(|member| member.remaining_capacity > 0)
            .context(
                "cannot add a node, because every member of the group is full or unavailable",
            )?;
        let count = missing.min(member.remaining_capacity);

        let request = wire::NodeGroupIncreaseSizeRequest {
            id: member.id.clone(),
            delta: i32::try_from(count)?,
        };
        self.client.node_group_increase_size(request).await?;

        Ok(Action::ScaledUp {
            member: member.id.clone(),
            count,
        })
    }

    async fn scale_down(
        &mut self,
        members: &[&Member],
        size: usize,
        wanted: usize,
    ) -> anyhow::Result<Vec<Action>> {
        let mut surplus = size - wanted;
        let mut actions = Vec::new();

        for member in members {
            // While the pool has pods, its Nodes are too busy to remove, unless they are retiring.
            if wanted > 0 && !member.id.ends_with("-retiring") {
                continue;
            }

            let idle: Vec<Node> = member.nodes.iter().take(surplus).cloned().collect();
            if member.size == 0 || idle.is_empty() {
                continue;
            }

            surplus -= idle.len();
            actions.push(Action::ScaledDown {
                member: member.id.clone(),
                count: idle.len(),
            });
            self.delete(member, idle).await?;
        }
        Ok(actions)
    }

    async fn delete(&mut self, member: &Member, nodes: Vec<Node>) -> anyhow::Result<()> {
        let id = member.id.clone();
        let request = wire::NodeGroupDeleteNodesRequest { id, nodes };
        self.client.node_group_delete_nodes(request).await?;
        Ok(())
    }

    /// Reads every member. davit lists them in order of preference.
    async fn members(&mut self, nodes: Vec<Node>) -> anyhow::Result<Vec<Member>> {
        let mut nodes_by_member = BTreeMap::<String, Vec<Node>>::new();
        for node in nodes {
            let request = wire::NodeGroupForNodeRequest {
                node: Some(node.clone()),
            };
            let reply = self.client.node_group_for_node(request).await?.into_inner();
            let id = reply.node_group.unwrap_or_default().id;
            nodes_by_member.entry(id).or_default().push(node);
        }

        let reply = self.client.node_groups(wire::NodeGroupsRequest {}).await?;
        let mut members = Vec::new();
        for wire::NodeGroup { id, max_size, .. } in reply.into_inner().node_groups {
            let request = wire::NodeGroupTargetSizeRequest { id: id.clone() };
            let reply = self.client.node_group_target_size(request).await?;
            let size = usize::try_from(reply.into_inner().target_size)?;

            members.push(Member {
                pool: self.pool_of(id.clone()).await?,
                size,
                remaining_capacity: usize::try_from(max_size)?.saturating_sub(size),
                nodes: nodes_by_member.remove(&id).unwrap_or_default(),
                failed_orders: self.failed_orders_of(id.clone()).await?,
                id,
            });
        }
        Ok(members)
    }

    /// Reads the label `pool` from the member's template Node, which exists even if the member is
    /// empty.
    async fn pool_of(&mut self, id: String) -> anyhow::Result<String> {
        let request = wire::NodeGroupTemplateNodeInfoRequest { id };
        let reply = self.client.node_group_template_node_info(request).await?;

        let metadata = reply.into_inner().node_info.and_then(|node| node.metadata);
        let pool = metadata.and_then(|mut metadata| metadata.labels.remove("pool"));
        pool.context("a member's template Node does not have the label `pool`")
    }

    async fn failed_orders_of(&mut self, id: String) -> anyhow::Result<Vec<FailedOrder>> {
        let request = wire::NodeGroupNodesRequest { id };
        let reply = self.client.node_group_nodes(request).await?.into_inner();

        let mut failed_orders = Vec::new();
        for instance in reply.instances {
            let Some(error) = instance.status.and_then(|status| status.error_info) else {
                continue;
            };

            let node = Node {
                name: instance.id.clone(),
                provider_id: instance.id,
                annotations: [(FAKE_NODE_ANNOTATION.into(), "create-error".into())].into(),
                ..Node::default()
            };
            failed_orders.push(FailedOrder {
                node,
                message: error.error_message,
            });
        }
        Ok(failed_orders)
    }
}
