//! Protobuf for tonic, with a bound on what a small request can unfold to.

use std::marker::PhantomData;

use bytes::Buf;
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf};
use tonic_prost::ProstEncoder;

/// An empty node is two bytes on the wire and hundreds in memory. This many real ones exceed the
/// size of a request anyway.
const MAX_NODES: usize = 50_000;

/// Counts the entries of field 1, which holds the nodes of a DeleteNodes, and keeps nothing.
#[derive(Message)]
struct Entries {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<()>,
}

pub struct Codec<T, U>(PhantomData<(T, U)>);

pub struct Decoder<U>(PhantomData<U>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + 'static, U: Message + Default + 'static> tonic::codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Decoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self::Decoder {
        Decoder(PhantomData)
    }
}

impl<U: Message + Default> tonic::codec::Decoder for Decoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        if bytes.len() > 2 * MAX_NODES {
            let mut counted = Entries::default();
            // In other requests field 1 is text, and what was counted up to a fault still stands.
            let _ = counted.merge(&*bytes);
            if counted.entries.len() > MAX_NODES {
                let message = format!("the request has more than {MAX_NODES} nodes; split it");
                return Err(Status::invalid_argument(message));
            }
        }
        let message = U::decode(bytes).map_err(|error| Status::internal(error.to_string()));
        message.map(Some)
    }
}
