//! Reads a `BestOptionsRequest` field by field, and keeps only the names of its pods.
//!
//! ```text
//! BestOptionsRequest { repeated Option options = 1; ... }
//! Option { string nodeGroupId = 1; int32 nodeCount = 2; repeated Pod pod = 4; repeated bytes podBytes = 5; ... }
//! ```
//!
//! Autoscalers up to 1.34 send `pod`, and those from 1.34 send `podBytes`. On the wire they are alike.

use std::collections::BTreeMap;
use std::io::{Error, Result};

use prost::Message;
use tokio::io::{AsyncBufRead, AsyncReadExt, copy_buf, sink};

use crate::purchase::Proposals;
use crate::scheduling::ObjectName;

/// These bound what is kept of a request to some 20 MiB.
const MOST_OPTIONS: usize = 200;
const MOST_PODS: usize = 20_000;
const LONGEST_NAME: usize = 253;
/// etcd stores no larger object.
const LARGEST_POD: u64 = 2 << 20;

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

enum Field {
    Number(u64),
    /// Of this length, which have yet to be read.
    Bytes(u64),
}

struct Reader<R> {
    input: R,
    position: u64,
    buffer: Vec<u8>,
    pods: BTreeMap<ObjectName, Vec<u16>>,
}

pub async fn read(mut input: impl AsyncBufRead + Unpin) -> Result<Proposals> {
    if input.read_u8().await? != 0 {
        return Err(Error::other("they are compressed"));
    }
    let length = u64::from(input.read_u32().await?);
    let mut reader = Reader {
        input,
        position: 0,
        buffer: Vec::new(),
        pods: BTreeMap::new(),
    };

    let mut options = Vec::new();
    while reader.position < length {
        match reader.field().await? {
            (1, Field::Bytes(_)) if options.len() == MOST_OPTIONS => {
                return Err(Error::other(format!("there are over {MOST_OPTIONS}")));
            }
            (1, Field::Bytes(length)) => {
                let (member, count) = reader.option(length, options.len() as u16).await?;
                options.push((member.into(), count));
            }
            (_, field) => reader.skip(field).await?,
        }
    }
    Ok(Proposals {
        options,
        pods: Some(reader.pods),
    })
}

impl<R: AsyncBufRead + Unpin> Reader<R> {
    /// Returns its member and its count.
    async fn option(&mut self, length: u64, index: u16) -> Result<(String, u32)> {
        let end = self.position.saturating_add(length);
        let mut member = String::new();
        let mut count = 0;

        while self.position < end {
            match self.field().await? {
                (1, Field::Bytes(length)) => {
                    let bytes = self.bytes(length, 4 * LONGEST_NAME as u64).await?;
                    member = String::from_utf8_lossy(bytes).into_owned();
                }
                (2, Field::Number(number)) => count = u32::try_from(number).unwrap_or(0),
                (4 | 5, Field::Bytes(length)) => {
                    let pod = Pod::decode(self.bytes(length, LARGEST_POD).await?)?;
                    self.note(pod.metadata, index)?;
                }
                (_, field) => self.skip(field).await?,
            }
        }
        Ok((member, count))
    }

    fn note(&mut self, pod: ObjectMeta, option: u16) -> Result<()> {
        if pod.name.len().max(pod.namespace.len()) > LONGEST_NAME {
            return Err(Error::other("a pod's name is too long"));
        }

        let listed_by = self
            .pods
            .entry(ObjectName::new(pod.namespace, pod.name))
            .or_default();
        if listed_by.last() != Some(&option) {
            listed_by.push(option);
        }
        if self.pods.len() > MOST_PODS {
            return Err(Error::other(format!("they have over {MOST_PODS} pods")));
        }
        Ok(())
    }

    /// Returns its number too.
    async fn field(&mut self) -> Result<(u64, Field)> {
        let key = self.varint().await?;
        let field = match key & 0b111 {
            0 => Field::Number(self.varint().await?),
            1 => Field::Bytes(8),
            2 => Field::Bytes(self.varint().await?),
            5 => Field::Bytes(4),
            _ => return Err(Error::other("they are no protobuf")),
        };
        Ok((key >> 3, field))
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
        Err(Error::other("they are no protobuf"))
    }

    async fn bytes(&mut self, length: u64, most: u64) -> Result<&[u8]> {
        if length > most {
            return Err(Error::other(format!("a field has over {most} bytes")));
        }
        self.buffer.resize(length as usize, 0);
        self.input.read_exact(&mut self.buffer).await?;
        self.position += length;
        Ok(&self.buffer)
    }

    async fn skip(&mut self, field: Field) -> Result<()> {
        if let Field::Bytes(length) = field {
            let skipped = copy_buf(&mut (&mut self.input).take(length), &mut sink()).await?;
            if skipped < length {
                return Err(Error::other("they are cut off"));
            }
            self.position += length;
        }
        Ok(())
    }
}
