//! The autoscaler's gRPC expander, which asks davit which of several members to order from.
//!
//! Each option repeats all its pods, so a request for a large burst has hundreds of megabytes. davit
//! therefore parses the request as it arrives. Generated code would hold all of it in memory.

mod request;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::TryStreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use prost::Message;
use tokio::sync::Mutex;
use tokio_util::io::StreamReader;
use tonic::Status;
use tonic::body::Body;

use crate::engine::Engine;

const PATH: &str = "/grpcplugin.Expander/BestOptions";
/// The first byte of a gRPC frame whose message is not compressed.
const UNCOMPRESSED: u8 = 0;

#[derive(Message)]
struct BestOptionsResponse {
    #[prost(message, repeated, tag = "1")]
    options: Vec<ChosenOption>,
}

#[derive(Message)]
struct ChosenOption {
    #[prost(string, tag = "1")]
    node_group_id: String,
}

pub struct Expander {
    engine: Arc<Engine>,
    /// Held while a request is handled, which bounds the memory however many clients call.
    one_at_a_time: Mutex<()>,
}

impl Expander {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            one_at_a_time: Mutex::new(()),
        }
    }

    /// After any error, the autoscaler passes all options on to its next expander.
    pub async fn answer(&self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        match self.best_options(request).await {
            Ok(response) => Ok(grpc_response(&response)),
            Err(status) => Ok(status.into_http()),
        }
    }

    async fn best_options(&self, request: Request<Body>) -> Result<BestOptionsResponse, Status> {
        if request.uri().path() != PATH {
            let message = format!("this port serves only {PATH}");
            return Err(Status::unimplemented(message));
        }
        let _guard = self.one_at_a_time.lock().await;

        let chunks = request.into_body().into_data_stream();
        let body = StreamReader::new(chunks.map_err(io::Error::other));
        let proposals = request::read(body).await.map_err(|error| {
            Status::invalid_argument(format!("cannot read the BestOptions request: {error}"))
        })?;

        let chosen = match self.engine.best_option(&proposals).await {
            Some(member) => vec![member],
            // An empty answer would cancel the scale-up, so davit returns every option.
            None => {
                let options = proposals.options.into_iter();
                options.map(|(member, _count)| member).collect()
            }
        };

        let options = chosen.iter().map(|member| ChosenOption {
            node_group_id: member.to_string(),
        });
        Ok(BestOptionsResponse {
            options: options.collect(),
        })
    }
}

/// Frames one message as a successful gRPC response.
fn grpc_response(message: &impl Message) -> Response<Body> {
    let mut frame = vec![UNCOMPRESSED];
    frame.put_u32(message.encoded_len() as u32);
    frame.extend(message.encode_to_vec());

    let mut trailers = HeaderMap::new();
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
    let body = Full::new(Bytes::from(frame)).with_trailers(async { Some(Ok(trailers)) });

    let mut response = Response::new(Body::new(body));
    let content_type = HeaderValue::from_static("application/grpc");
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
