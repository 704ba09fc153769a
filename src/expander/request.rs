//! Reads a `BestOptionsRequest` field by field, and keeps only the names of its pods.
//!
//! ```text
//! BestOptionsRequest { repeated Option options = 1; ... }
//! Option { string nodeGroupId = 1; int32 nodeCount = 2; repeated Pod pod = 4; repeated bytes podBytes = 5; ... }
//! ```
//!
//! Autoscalers up to 1.34 send `pod`, and those from 1.34 send `podBytes`. Both have the same encoding.

use std::collections::BTreeMap;
use std::io;

use prost::Message;
use tokio::io::{AsyncBufRead, AsyncReadExt, copy_buf, sink};

use super::UNCOMPRESSED;
use crate::purchase::Proposals;
use crate::scheduling::ObjectName;

// Together, these three limits bound what davit keeps of a request to about 20 MiB.
const MAX_OPTIONS: usize = 200;
const MAX_PODS: usize = 20_000;
const MAX_NAME_BYTES: usize = 253;

const MAX_MEMBER_ID_BYTES: u64 = 4 * MAX_NAME_BYTES as u64;
/// etcd stores no larger object.
const MAX_POD_BYTES: u64 = 2 << 20;

// The numbers of the fields that are shown above.
const OPTIONS: u64 = 1;
const NODE_GROUP_ID: u64 = 1;
const NODE_COUNT: u64 = 2;
const POD: u64 = 4;
const POD_BYTES: u64 = 5;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("it is compressed, which davit does not support")]
    Compressed,
    #[error("it is not valid protobuf")]
    NotProtobuf,
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("it has over {MAX_OPTIONS} options")]
    TooManyOptions,
    #[error("it has over {MAX_PODS} pods")]
    TooManyPods,
    #[error("a pod's name or namespace has over {MAX_NAME_BYTES} bytes")]
    NameTooLong,
    #[error("a field has over {limit} bytes")]
    FieldTooLong { limit: u64 },
    #[error(transparent)]
    InvalidPod(#[from] prost::DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Result<T> = std::result::Result<T, RequestError>;

#[derive(Message)]
struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
}

#[derive(Message)]
struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

/// The value of a field.
enum Value {
    Number(u64),
    /// The field's content has this length, and is the next thing in the input.
    Bytes(u64),
}

struct Reader<R> {
    input: R,
    /// How many bytes of the message have been consumed.
    position: u64,
    buffer: Vec<u8>,
    /// Each pod, with the indexes of the options that list it.
    pods: BTreeMap<ObjectName, Vec<u16>>,
}

/// Reads one gRPC frame that holds a `BestOptionsRequest`.
pub async fn read(mut input: impl AsyncBufRead + Unpin) -> Result<Proposals> {
    if input.read_u8().await? != UNCOMPRESSED {
        return Err(RequestError::Compressed);
    }
    let message_length = u64::from(input.read_u32().await?);

    let mut reader = Reader {
        input,
        position: 0,
        buffer: Vec::new(),
        pods: BTreeMap::new(),
    };
    let mut options = Vec::new();

    while reader.position < message_length {
        match reader.field().await? {
            (OPTIONS, Value::Bytes(length)) => {
                if options.len() == MAX_OPTIONS {
                    return Err(RequestError::TooManyOptions);
                }
                let (member, count) = reader.option(length, options.len() as u16).await?;
                options.push((member.into(), count));
            }
            (_, value) => reader.skip(value).await?,
        }
    }

    Ok(Proposals {
        options,
        pods: Some(reader.pods),
    })
}

impl<R: AsyncBufRead + Unpin> Reader<R> {
    /// Reads the option with this index, and returns its member and its node count.
    async fn option(&mut self, length: u64, index: u16) -> Result<(String, u32)> {
        let end = self.position.saturating_add(length);
        let mut member = String::new();
        let mut count = 0;

        while self.position < end {
            match self.field().await? {
                (NODE_GROUP_ID, Value::Bytes(length)) => {
                    let bytes = self.bytes(length, MAX_MEMBER_ID_BYTES).await?;
                    member = String::from_utf8_lossy(bytes).into_owned();
                }
                (NODE_COUNT, Value::Number(number)) => count = u32::try_from(number).unwrap_or(0),
                (POD | POD_BYTES, Value::Bytes(length)) => {
                    let bytes = self.bytes(length, MAX_POD_BYTES).await?;
                    let pod = Pod::decode(bytes)?;
                    self.add_pod(pod.metadata, index)?;
                }
                (_, value) => self.skip(value).await?,
            }
        }
        Ok((member, count))
    }

    fn add_pod(&mut self, pod: ObjectMeta, option: u16) -> Result<()> {
        if pod.name.len() > MAX_NAME_BYTES || pod.namespace.len() > MAX_NAME_BYTES {
            return Err(RequestError::NameTooLong);
        }

        let name = ObjectName::new(pod.namespace, pod.name);
        let listed_by = self.pods.entry(name).or_default();
        // Autoscaler 1.34 sends each pod of an option in both fields.
        if listed_by.last() != Some(&option) {
            listed_by.push(option);
        }

        if self.pods.len() > MAX_PODS {
            return Err(RequestError::TooManyPods);
        }
        Ok(())
    }

    /// Reads the start of a field, and returns the field's number and its value.
    async fn field(&mut self) -> Result<(u64, Value)> {
        let key = self.varint().await?;
        let number = key >> 3;
        let wire_type = key & 0b111;

        let value = match wire_type {
            0 => Value::Number(self.varint().await?),
            1 => Value::Bytes(8),
            2 => Value::Bytes(self.varint().await?),
            5 => Value::Bytes(4),
            _ => return Err(RequestError::NotProtobuf),
        };
        Ok((number, value))
    }

    async fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.input.read_u8().await?;
            self.position += 1;

            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(RequestError::NotProtobuf)
    }

    async fn bytes(&mut self, length: u64, limit: u64) -> Result<&[u8]> {
        if length > limit {
            return Err(RequestError::FieldTooLong { limit });
        }

        self.buffer.resize(length as usize, 0);
        self.input.read_exact(&mut self.buffer).await?;
        self.position += length;
        Ok(&self.buffer)
    }

    async fn skip(&mut self, value: Value) -> Result<()> {
        let Value::Bytes(length) = value else {
            return Ok(());
        };

        let mut content = AsyncReadExt::take(&mut self.input, length);
        let skipped = copy_buf(&mut content, &mut sink()).await?;
        if skipped < length {
            return Err(RequestError::Truncated);
        }

        self.position += length;
        Ok(())
    }
}
