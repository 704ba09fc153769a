//! The autoscaler's CloudProvider service. Each method parses, asks the engine and converts.

mod codec;
mod convert;
mod options;
mod pricing;
mod template;
#[cfg(all(test, feature = "sim"))]
mod tests;
pub mod wire;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::engine::Engine;
use crate::fleet::{Caller, Refusal};
use wire::cloud_provider_server::{CloudProvider, CloudProviderServer};

/// Holds the largest pod twice over, as autoscaler 1.34 sends it.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;

/// Lets the connection read a cancellation that lies right behind its request.
const CANCELLATION_WAIT: Duration = Duration::from_millis(5);

type Reply<T> = Result<Response<T>, Status>;

pub struct Service(pub Arc<Engine>);

/// The service, with gRPC health and both versions of reflection.
pub async fn routes(engine: Arc<Engine>) -> Result<Routes, tonic_reflection::server::Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<CloudProviderServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let provider =
        CloudProviderServer::new(Service(engine)).max_decoding_message_size(MAX_REQUEST_BYTES);
    Ok(Routes::new(provider)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

impl Service {
    async fn admit(&self, caller: Caller) -> Result<&Engine, Status> {
        self.0.admit(caller).await?;
        Ok(&self.0)
    }

    /// The server drops a request that is cancelled while it waits here, and it then does nothing.
    async fn admit_change(&self, caller: Caller) -> Result<(), Status> {
        self.0.admit(caller).await?;
        sleep(CANCELLATION_WAIT).await;
        Ok(())
    }
}

/// The server puts the caller into each request. Without a server, all requests are of one.
fn caller_of<T>(request: &Request<T>) -> Caller {
    request.extensions().get().copied().unwrap_or_default()
}

fn open<T>(request: Request<T>) -> (Caller, T) {
    (caller_of(&request), request.into_inner())
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotReady(message) => Self::unavailable(message),
            Refusal::BadRequest(message) => Self::invalid_argument(message),
            Refusal::Unavailable(message) => Self::resource_exhausted(message),
            Refusal::Unsafe(message) => Self::failed_precondition(message),
        }
    }
}

#[tonic::async_trait]
impl CloudProvider for Service {
    async fn refresh(
        &self,
        request: Request<wire::RefreshRequest>,
    ) -> Reply<wire::RefreshResponse> {
        self.0.refresh(caller_of(&request)).await?;
        Ok(wire::RefreshResponse {}.into())
    }

    async fn cleanup(&self, _: Request<wire::CleanupRequest>) -> Reply<wire::CleanupResponse> {
        Ok(wire::CleanupResponse {}.into())
    }

    async fn node_groups(
        &self,
        request: Request<wire::NodeGroupsRequest>,
    ) -> Reply<wire::NodeGroupsResponse> {
        let views = self.admit(caller_of(&request)).await?.advertise_groups();
        let node_groups = views.iter().map(convert::node_group).collect();
        Ok(wire::NodeGroupsResponse { node_groups }.into())
    }

    async fn node_group_for_node(
        &self,
        request: Request<wire::NodeGroupForNodeRequest>,
    ) -> Reply<wire::NodeGroupForNodeResponse> {
        let (caller, request) = open(request);
        let node = convert::required_node(request.node)?;
        let view = self.admit(caller).await?.observe_node(caller, &node);
        let node_group = Some(view.as_ref().map(convert::node_group).unwrap_or_default());
        Ok(wire::NodeGroupForNodeResponse { node_group }.into())
    }

    async fn node_group_target_size(
        &self,
        request: Request<wire::NodeGroupTargetSizeRequest>,
    ) -> Reply<wire::NodeGroupTargetSizeResponse> {
        let (caller, request) = open(request);
        let size = self.admit(caller).await?.target_size(&request.id);
        let target_size = convert::int32(size);
        Ok(wire::NodeGroupTargetSizeResponse { target_size }.into())
    }

    async fn node_group_nodes(
        &self,
        request: Request<wire::NodeGroupNodesRequest>,
    ) -> Reply<wire::NodeGroupNodesResponse> {
        let (caller, request) = open(request);
        let instances = self.admit(caller).await?.instances(&request.id);
        let instances = instances.into_iter().map(convert::instance).collect();
        Ok(wire::NodeGroupNodesResponse { instances }.into())
    }

    async fn node_group_template_node_info(
        &self,
        request: Request<wire::NodeGroupTemplateNodeInfoRequest>,
    ) -> Reply<wire::NodeGroupTemplateNodeInfoResponse> {
        let (caller, request) = open(request);
        let id = convert::id(&request.id)?;
        let template = self.admit(caller).await?.template(id);
        Ok(template::response(id, &template).into())
    }

    async fn node_group_get_options(
        &self,
        request: Request<wire::NodeGroupAutoscalingOptionsRequest>,
    ) -> Reply<wire::NodeGroupAutoscalingOptionsResponse> {
        let (caller, request) = open(request);
        let overrides = self.admit(caller).await?.options(&request.id);
        if let Some(defaults) = &request.defaults {
            self.0
                .note_default_options(caller, options::flags(defaults));
        }
        Ok(Response::new(wire::NodeGroupAutoscalingOptionsResponse {
            node_group_autoscaling_options: options::merge(overrides, request.defaults),
        }))
    }

    async fn node_group_increase_size(
        &self,
        request: Request<wire::NodeGroupIncreaseSizeRequest>,
    ) -> Reply<wire::NodeGroupIncreaseSizeResponse> {
        let (caller, request) = open(request);
        let delta = convert::count(request.delta.into(), "above")?;
        self.admit_change(caller).await?;
        let id = convert::id(&request.id)?;
        self.0.increase(caller, id, delta).await?;
        Ok(wire::NodeGroupIncreaseSizeResponse {}.into())
    }

    async fn node_group_delete_nodes(
        &self,
        request: Request<wire::NodeGroupDeleteNodesRequest>,
    ) -> Reply<wire::NodeGroupDeleteNodesResponse> {
        let (caller, request) = open(request);
        let id = convert::id(&request.id)?;
        let nodes = request.nodes.into_iter().map(convert::node);
        let nodes = nodes.collect::<Result<Vec<_>, _>>()?;
        self.admit_change(caller).await?;
        self.0.delete_nodes(caller, id, &nodes)?;
        Ok(wire::NodeGroupDeleteNodesResponse {}.into())
    }

    async fn node_group_decrease_target_size(
        &self,
        request: Request<wire::NodeGroupDecreaseTargetSizeRequest>,
    ) -> Reply<wire::NodeGroupDecreaseTargetSizeResponse> {
        let (caller, request) = open(request);
        let count = convert::count(-i64::from(request.delta), "below")?;
        self.admit_change(caller).await?;
        self.0.decrease(&request.id, count);
        Ok(wire::NodeGroupDecreaseTargetSizeResponse {}.into())
    }

    async fn pricing_node_price(
        &self,
        request: Request<wire::PricingNodePriceRequest>,
    ) -> Reply<wire::PricingNodePriceResponse> {
        let (caller, request) = open(request);
        let hours = pricing::hours(
            request.start_timestamp.or(request.start_time),
            request.end_timestamp.or(request.end_time),
        )?;
        let node = convert::required_node(request.node)?;
        let hourly = self.admit(caller).await?.node_price(&node);
        let unknown = || Status::not_found("the node is in none of davit's groups");
        let price = hourly.ok_or_else(unknown)? * hours;
        Ok(wire::PricingNodePriceResponse { price }.into())
    }

    async fn pricing_pod_price(
        &self,
        request: Request<wire::PricingPodPriceRequest>,
    ) -> Reply<wire::PricingPodPriceResponse> {
        let (caller, request) = open(request);
        self.0.hear(caller);
        let hours = pricing::hours(
            request.start_timestamp.or(request.start_time),
            request.end_timestamp.or(request.end_time),
        )?;
        let price = pricing::requests(&request.pod_bytes, request.pod)?.hourly() * hours;
        Ok(wire::PricingPodPriceResponse { price }.into())
    }

    async fn gpu_label(
        &self,
        request: Request<wire::GpuLabelRequest>,
    ) -> Reply<wire::GpuLabelResponse> {
        self.0.hear(caller_of(&request));
        let label = self.0.config().gpu_label.clone();
        Ok(wire::GpuLabelResponse { label }.into())
    }

    async fn get_available_gpu_types(
        &self,
        request: Request<wire::GetAvailableGpuTypesRequest>,
    ) -> Reply<wire::GetAvailableGpuTypesResponse> {
        let models = self.admit(caller_of(&request)).await?.gpu_types();
        let with_no_details = |model| (model, Default::default());
        let gpu_types = models.into_iter().map(with_no_details).collect();
        Ok(wire::GetAvailableGpuTypesResponse { gpu_types }.into())
    }
}
