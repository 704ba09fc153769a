//! The autoscaler's gRPC expander, which asks davit which of several members to order from.
//!
//! Each option repeats all its pods, so a request for a large burst has hundreds of megabytes. It is
//! therefore read as it arrives, and not through generated code, which would hold it whole.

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
    /// One request at a time bounds the memory, whoever calls.
    turn: Mutex<()>,
}

impl Expander {
    pub fn new(engine: Arc<Engine>) -> Self {
        let turn = Mutex::new(());
        Self { engine, turn }
    }

    /// After any error, the autoscaler goes on to its next expander with all options.
    pub async fn answer(&self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        Ok(match self.best_options(request).await {
            Ok(response) => reply(&response),
            Err(status) => status.into_http(),
        })
    }

    async fn best_options(&self, request: Request<Body>) -> Result<BestOptionsResponse, Status> {
        if request.uri().path() != PATH {
            return Err(Status::unimplemented(format!(
                "this port serves only {PATH}"
            )));
        }
        let _turn = self.turn.lock().await;

        let chunks = request
            .into_body()
            .into_data_stream()
            .map_err(io::Error::other);
        let proposals = request::read(StreamReader::new(chunks)).await;
        let proposals = proposals.map_err(|error| {
            Status::invalid_argument(format!("cannot read the options: {error}"))
        })?;

        let mut chosen = Vec::from_iter(self.engine.best_option(&proposals).await);
        // An empty answer would cancel the scale-up.
        if chosen.is_empty() {
            chosen.extend(proposals.options.into_iter().map(|(member, _)| member));
        }
        let options = chosen.iter().map(|member| ChosenOption {
            node_group_id: member.to_string(),
        });
        Ok(BestOptionsResponse {
            options: options.collect(),
        })
    }
}

fn reply(message: &impl Message) -> Response<Body> {
    const UNCOMPRESSED: u8 = 0;
    let mut frame = vec![UNCOMPRESSED];
    frame.put_u32(message.encoded_len() as u32);
    frame.extend(message.encode_to_vec());

    let mut trailers = HeaderMap::new();
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
    let body = Full::new(Bytes::from(frame)).with_trailers(async { Some(Ok(trailers)) });

    let mut response = Response::new(Body::new(body));
    let grpc = HeaderValue::from_static("application/grpc");
    response.headers_mut().insert(CONTENT_TYPE, grpc);
    response
}
