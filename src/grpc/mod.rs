//! The autoscaler's CloudProvider service. Each method validates its request, calls the engine, and
//! converts the answer.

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

/// This is enough for two copies of the largest pod, which is what autoscaler 1.34 sends.
const MAX_REQUEST_BYTES: usize = 4 << 20;

/// This gives the connection time to read a cancellation that directly follows its request.
const CANCELLATION_WAIT: Duration = Duration::from_millis(5);

type Reply<T> = Result<Response<T>, Status>;

pub struct Service(pub Arc<Engine>);

/// The service, together with gRPC health checks and both versions of reflection.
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
    /// Returns the engine once it is ready to answer this caller.
    async fn admit(&self, caller: Caller) -> Result<&Engine, Status> {
        self.0.admit(caller).await?;
        Ok(&self.0)
    }

    /// Like [`Self::admit`], for a call that creates or deletes machines. If the autoscaler has
    /// already cancelled the request, the server drops it during the wait, and nothing changes.
    async fn admit_change(&self, caller: Caller) -> Result<&Engine, Status> {
        let engine = self.admit(caller).await?;
        sleep(CANCELLATION_WAIT).await;
        Ok(engine)
    }
}

/// The server adds the caller to each request. Without a server, all requests have the same caller.
fn caller_of<T>(request: &Request<T>) -> Caller {
    request.extensions().get().copied().unwrap_or_default()
}

fn caller_and_message<T>(request: Request<T>) -> (Caller, T) {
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
        let engine = self.admit(caller_of(&request)).await?;
        let groups = engine.advertise_groups();

        let node_groups = groups.iter().map(convert::node_group).collect();
        Ok(wire::NodeGroupsResponse { node_groups }.into())
    }

    async fn node_group_for_node(
        &self,
        request: Request<wire::NodeGroupForNodeRequest>,
    ) -> Reply<wire::NodeGroupForNodeResponse> {
        let (caller, request) = caller_and_message(request);
        let node = convert::required_node(request.node)?;

        let engine = self.admit(caller).await?;
        let group = engine.observe_node(caller, &node);

        // A group with an empty id tells the autoscaler that the Node is not davit's.
        let group = group.as_ref().map(convert::node_group).unwrap_or_default();
        let node_group = Some(group);
        Ok(wire::NodeGroupForNodeResponse { node_group }.into())
    }

    async fn node_group_target_size(
        &self,
        request: Request<wire::NodeGroupTargetSizeRequest>,
    ) -> Reply<wire::NodeGroupTargetSizeResponse> {
        let (caller, request) = caller_and_message(request);

        let engine = self.admit(caller).await?;
        let size = engine.inspect(|fleet| fleet.target_size(&request.id));

        let target_size = convert::int32(size);
        Ok(wire::NodeGroupTargetSizeResponse { target_size }.into())
    }

    async fn node_group_nodes(
        &self,
        request: Request<wire::NodeGroupNodesRequest>,
    ) -> Reply<wire::NodeGroupNodesResponse> {
        let (caller, request) = caller_and_message(request);

        let engine = self.admit(caller).await?;
        let instances = engine.inspect(|fleet| fleet.instances(&request.id));

        let instances = instances.into_iter().map(convert::instance).collect();
        Ok(wire::NodeGroupNodesResponse { instances }.into())
    }

    async fn node_group_template_node_info(
        &self,
        request: Request<wire::NodeGroupTemplateNodeInfoRequest>,
    ) -> Reply<wire::NodeGroupTemplateNodeInfoResponse> {
        let (caller, request) = caller_and_message(request);
        let id = convert::id(&request.id)?;

        let engine = self.admit(caller).await?;
        let template = engine.inspect(|fleet| fleet.template(id));

        Ok(template::response(id, &template).into())
    }

    async fn node_group_get_options(
        &self,
        request: Request<wire::NodeGroupAutoscalingOptionsRequest>,
    ) -> Reply<wire::NodeGroupAutoscalingOptionsResponse> {
        let (caller, request) = caller_and_message(request);

        let engine = self.admit(caller).await?;
        let overrides = engine.inspect(|fleet| fleet.options(&request.id));
        if let Some(defaults) = &request.defaults {
            engine.note_default_options(caller, options::flags(defaults));
        }

        Ok(Response::new(wire::NodeGroupAutoscalingOptionsResponse {
            node_group_autoscaling_options: options::merge(overrides, request.defaults),
        }))
    }

    async fn node_group_increase_size(
        &self,
        request: Request<wire::NodeGroupIncreaseSizeRequest>,
    ) -> Reply<wire::NodeGroupIncreaseSizeResponse> {
        let (caller, request) = caller_and_message(request);
        let count = convert::increase(request.delta)?;

        let engine = self.admit_change(caller).await?;
        let id = convert::id(&request.id)?;
        engine.increase(caller, id, count).await?;

        Ok(wire::NodeGroupIncreaseSizeResponse {}.into())
    }

    async fn node_group_delete_nodes(
        &self,
        request: Request<wire::NodeGroupDeleteNodesRequest>,
    ) -> Reply<wire::NodeGroupDeleteNodesResponse> {
        let (caller, request) = caller_and_message(request);
        let id = convert::id(&request.id)?;
        let nodes = request.nodes.into_iter().map(convert::node);
        let nodes = nodes.collect::<Result<Vec<_>, _>>()?;

        let engine = self.admit_change(caller).await?;
        engine.delete_nodes(caller, id, &nodes)?;

        Ok(wire::NodeGroupDeleteNodesResponse {}.into())
    }

    async fn node_group_decrease_target_size(
        &self,
        request: Request<wire::NodeGroupDecreaseTargetSizeRequest>,
    ) -> Reply<wire::NodeGroupDecreaseTargetSizeResponse> {
        let (caller, request) = caller_and_message(request);
        let count = convert::decrease(request.delta)?;

        let engine = self.admit_change(caller).await?;
        engine.decrease(&request.id, count);

        Ok(wire::NodeGroupDecreaseTargetSizeResponse {}.into())
    }

    async fn pricing_node_price(
        &self,
        request: Request<wire::PricingNodePriceRequest>,
    ) -> Reply<wire::PricingNodePriceResponse> {
        let (caller, request) = caller_and_message(request);
        let hours = pricing::hours(
            request.start_timestamp.or(request.start_time),
            request.end_timestamp.or(request.end_time),
        )?;
        let node = convert::required_node(request.node)?;

        let engine = self.admit(caller).await?;
        let Some(hourly_price) = engine.inspect(|fleet| fleet.node_price(&node)) else {
            return Err(Status::not_found("the node is in none of davit's groups"));
        };

        let price = hourly_price * hours;
        Ok(wire::PricingNodePriceResponse { price }.into())
    }

    async fn pricing_pod_price(
        &self,
        request: Request<wire::PricingPodPriceRequest>,
    ) -> Reply<wire::PricingPodPriceResponse> {
        let (caller, request) = caller_and_message(request);
        self.0.note_call(caller);

        let hours = pricing::hours(
            request.start_timestamp.or(request.start_time),
            request.end_timestamp.or(request.end_time),
        )?;
        let requests = pricing::requests(&request.pod_bytes, request.pod)?;

        let price = requests.hourly() * hours;
        Ok(wire::PricingPodPriceResponse { price }.into())
    }

    async fn gpu_label(
        &self,
        request: Request<wire::GpuLabelRequest>,
    ) -> Reply<wire::GpuLabelResponse> {
        self.0.note_call(caller_of(&request));

        let label = self.0.config().gpu_label.clone();
        Ok(wire::GpuLabelResponse { label }.into())
    }

    async fn get_available_gpu_types(
        &self,
        request: Request<wire::GetAvailableGpuTypesRequest>,
    ) -> Reply<wire::GetAvailableGpuTypesResponse> {
        let engine = self.admit(caller_of(&request)).await?;
        let models = engine.inspect(|fleet| fleet.gpu_types());

        let without_details = |model| (model, Default::default());
        let gpu_types = models.into_iter().map(without_details).collect();
        Ok(wire::GetAvailableGpuTypesResponse { gpu_types }.into())
    }
}
