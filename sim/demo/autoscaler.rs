//! As much of cluster-autoscaler's loop as the story needs. It knows davit through gRPC alone.

use std::collections::BTreeMap;

use anyhow::Context;
use tonic::transport::Channel;

use crate::grpc::wire::cloud_provider_client::CloudProviderClient;
use crate::grpc::wire::{self, ExternalGrpcNode as Node};

const FAKE_NODE_ANNOTATION: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

pub struct Autoscaler {
    client: CloudProviderClient<Channel>,
    /// How many nodes the pods need, by the value of the label `pool` that they select.
    pub demand: BTreeMap<&'static str, usize>,
}

struct Member {
    id: String,
    pool: String,
    size: usize,
    room: usize,
    nodes: Vec<Node>,
    /// Stand-ins for the orders that failed, each with the cloud's words.
    failed: Vec<(Node, String)>,
}

impl Autoscaler {
    pub async fn connect(address: &crate::server::Address) -> anyhow::Result<Self> {
        Ok(Self {
            client: CloudProviderClient::connect(format!("http://{address}")).await?,
            demand: BTreeMap::new(),
        })
    }

    /// One loop over a cluster with these Nodes. Returns what it did, in words.
    pub async fn run_once(&mut self, nodes: Vec<Node>) -> anyhow::Result<Vec<String>> {
        self.client.refresh(wire::RefreshRequest {}).await?;
        let members = self.members(nodes).await?;
        let mut deeds = Vec::new();
        for member in &members {
            if let Some((_, words)) = member.failed.first() {
                let failed = member.failed.iter().map(|(node, _)| node.clone());
                self.delete(member, failed.collect()).await?;
                deeds.push(format!("learns that {} failed: {words}", member.id));
            }
        }
        // Like the real one, it starts a new loop after it has cleared failed orders away.
        if deeds.is_empty() {
            for (pool, wanted) in self.demand.clone() {
                let members: Vec<_> = members
                    .iter()
                    .filter(|member| member.pool == pool)
                    .collect();
                deeds.extend(self.scale(&members, wanted).await?);
            }
        }
        Ok(deeds)
    }

    async fn scale(&mut self, members: &[&Member], wanted: usize) -> anyhow::Result<Vec<String>> {
        let size: usize = members.iter().map(|member| member.size).sum();
        if wanted > size {
            let open = members.iter().find(|member| member.room > 0);
            let open = open.context("no member has room")?;
            let delta = i32::try_from(open.room.min(wanted - size))?;
            let id = open.id.clone();
            let request = wire::NodeGroupIncreaseSizeRequest { id, delta };
            self.client.node_group_increase_size(request).await?;
            return Ok(vec![format!("asks {} for {delta}", open.id)]);
        }
        let (mut surplus, mut deeds) = (size - wanted, Vec::new());
        // While pods need them, Nodes are too busy to be removed, unless they are retiring.
        for member in members
            .iter()
            .filter(|it| wanted == 0 || it.id.ends_with("-retiring"))
        {
            let idle: Vec<Node> = member.nodes.iter().take(surplus).cloned().collect();
            if member.size > 0 && !idle.is_empty() {
                surplus -= idle.len();
                deeds.push(format!("removes {} from {}", idle.len(), member.id));
                self.delete(member, idle).await?;
            }
        }
        Ok(deeds)
    }

    async fn delete(&mut self, member: &Member, nodes: Vec<Node>) -> anyhow::Result<()> {
        let id = member.id.clone();
        let request = wire::NodeGroupDeleteNodesRequest { id, nodes };
        self.client.node_group_delete_nodes(request).await?;
        Ok(())
    }

    /// In davit's order, which is the order of preference.
    async fn members(&mut self, nodes: Vec<Node>) -> anyhow::Result<Vec<Member>> {
        let mut nodes_of = BTreeMap::<String, Vec<Node>>::new();
        for node in nodes {
            let request = wire::NodeGroupForNodeRequest {
                node: Some(node.clone()),
            };
            let reply = self.client.node_group_for_node(request).await?.into_inner();
            let id = reply.node_group.unwrap_or_default().id;
            nodes_of.entry(id).or_default().push(node);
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
                room: usize::try_from(max_size)?.saturating_sub(size),
                nodes: nodes_of.remove(&id).unwrap_or_default(),
                failed: self.failures_of(id.clone()).await?,
                id,
            });
        }
        Ok(members)
    }

    /// The template tells what a member's nodes will be like while it has none.
    async fn pool_of(&mut self, id: String) -> anyhow::Result<String> {
        let request = wire::NodeGroupTemplateNodeInfoRequest { id };
        let reply = self.client.node_group_template_node_info(request).await?;
        let metadata = reply.into_inner().node_info.and_then(|node| node.metadata);
        let pool = metadata.and_then(|mut metadata| metadata.labels.remove("pool"));
        pool.context("a template node lacks its group's label")
    }

    async fn failures_of(&mut self, id: String) -> anyhow::Result<Vec<(Node, String)>> {
        let request = wire::NodeGroupNodesRequest { id };
        let reply = self.client.node_group_nodes(request).await?.into_inner();
        let failures = reply.instances.into_iter().filter_map(|instance| {
            let error = instance.status?.error_info?;
            let node = Node {
                name: instance.id.clone(),
                provider_id: instance.id,
                annotations: [(FAKE_NODE_ANNOTATION.into(), "create-error".into())].into(),
                ..Node::default()
            };
            Some((node, error.error_message))
        });
        Ok(failures.collect())
    }
}
