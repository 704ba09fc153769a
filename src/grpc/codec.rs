//! A protobuf codec for tonic that limits how much memory a small request can take once decoded.

use std::marker::PhantomData;

use bytes::Buf;
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf};
use tonic_prost::ProstEncoder;

/// An empty node takes two bytes on the wire and hundreds in memory. This limit refuses no real
/// request, because so many real nodes would exceed the limit on its size.
const MAX_NODES: usize = 50_000;
const EMPTY_NODE_BYTES: usize = 2;

/// Counts the entries of field 1, which holds the nodes of a DeleteNodes request, without storing them.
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
        if has_too_many_nodes(&bytes) {
            let message = format!("the request has more than {MAX_NODES} nodes; split it");
            return Err(Status::invalid_argument(message));
        }

        match U::decode(bytes) {
            Ok(message) => Ok(Some(message)),
            Err(error) => Err(Status::internal(error.to_string())),
        }
    }
}

fn has_too_many_nodes(request: &[u8]) -> bool {
    if request.len() <= EMPTY_NODE_BYTES * MAX_NODES {
        return false;
    }

    // An error is expected for other requests, whose field 1 is text. The entries before an error
    // still count, since decoding would allocate them too.
    let mut counted = Entries::default();
    let _ = counted.merge(request);
    counted.entries.len() > MAX_NODES
}
