//! Kubernetes' protobuf framing, read as the bytes arrive.
//!
//! An object or a list travels as `k8s\0` and an envelope, whose field 2 holds it. A watch is a series of
//! events, each after its length, with the type in field 1 and an enveloped object in field 1 of field 2.
//! Custom resources come as JSON instead, with one event on each line.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use http_body_util::BodyExt;
use kube::client::Body;
use prost::Message;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::error::{Error, Result, root_cause};
use crate::wire::{Encoded, Field, without_nulls};

pub const MAGIC: &[u8] = b"k8s\0";
/// Five times what an API server accepts. Of a larger object, only the start is kept, to name it.
pub const MAX_OBJECT_BYTES: u64 = 16 * 1024 * 1024;
const START_BYTES: u64 = 4096;

pub struct Reader {
    body: Body,
    buffer: BytesMut,
    /// How many bytes have been taken.
    pub position: u64,
    patience: Duration,
    json: bool,
}

impl Reader {
    pub fn new(body: Body, patience: Duration, json: bool) -> Reader {
        Reader { body, buffer: BytesMut::new(), position: 0, patience, json }
    }

    /// False at the end of the body.
    async fn receive(&mut self) -> Result<bool> {
        match timeout(self.patience, self.body.frame()).await {
            Err(_) => Err(Error::Silent(self.patience)),
            Ok(Some(Err(error))) => Err(Error::Interrupted(root_cause(&error))),
            Ok(Some(Ok(frame))) => {
                self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
                Ok(true)
            }
            Ok(None) => Ok(false),
        }
    }

    async fn fill(&mut self, length: usize) -> Result<()> {
        while self.buffer.len() < length {
            if !self.receive().await? {
                return Err(Error::Interrupted("it ends too early".into()));
            }
        }
        Ok(())
    }

    /// All of the next `length` bytes, or only their start if they are too many.
    pub async fn take(&mut self, length: u64) -> Result<BytesMut> {
        let kept = if length > MAX_OBJECT_BYTES { START_BYTES } else { length };
        self.fill(kept as usize).await?;
        let bytes = self.buffer.split_to(kept as usize);
        self.position += kept;
        self.skip(length - kept).await?;
        Ok(bytes)
    }

    pub async fn skip(&mut self, mut length: u64) -> Result<()> {
        while length > 0 {
            self.fill(1).await?;
            let step = length.min(self.buffer.len() as u64);
            self.buffer.advance(step as usize);
            self.position += step;
            length -= step;
        }
        Ok(())
    }

    async fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            self.fill(1).await?;
            let byte = self.buffer.get_u8();
            self.position += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::Malformed("a number has no end".into()))
    }

    /// The number and length of the next field. Envelopes and lists have only fields with a length.
    pub async fn field(&mut self) -> Result<(u64, u64)> {
        match self.varint().await? {
            key if key & 7 == 2 => Ok((key >> 3, self.varint().await?)),
            _ => Err(Error::Malformed("it is not a list".into())),
        }
    }

    pub async fn finish(&mut self) -> Result<()> {
        while self.receive().await? {
            self.buffer.clear();
        }
        Ok(())
    }

    /// All that is left, unless that is more than `limit` bytes.
    pub async fn rest(&mut self, limit: usize) -> Result<Option<BytesMut>> {
        while self.receive().await? {
            if self.buffer.len() > limit {
                return Ok(None);
            }
        }
        Ok(Some(self.buffer.split()))
    }

    /// Empty if the line is too long.
    async fn line(&mut self) -> Result<BytesMut> {
        let mut searched = 0;
        while searched as u64 <= MAX_OBJECT_BYTES {
            self.fill(searched + 1).await?;
            match self.buffer[searched..].iter().position(|&byte| byte == b'\n') {
                Some(end) => return Ok(self.buffer.split_to(searched + end + 1)),
                None => searched = self.buffer.len(),
            }
        }
        Ok(BytesMut::new())
    }

    /// The next event of a watch, or nothing where the server has ended it.
    pub async fn event(&mut self) -> Result<Option<Event>> {
        while self.buffer.is_empty() {
            if !self.receive().await? {
                return Ok(None);
            }
        }
        if self.json {
            let event = serde_json::from_slice(&self.line().await?).unwrap_or_default();
            return Ok(Some(Event::Json(without_nulls(&event))));
        }
        let length = self.take(4).await?.get_u32();
        Ok(Some(Event::Protobuf(self.take(length.into()).await?)))
    }

    /// Whether a whole event has arrived already.
    pub fn has_event(&self) -> bool {
        if self.json {
            return self.buffer.contains(&b'\n');
        }
        self.buffer
            .split_first_chunk()
            .is_some_and(|(length, rest)| rest.len() >= u32::from_be_bytes(*length) as usize)
    }
}

pub enum Event {
    Protobuf(BytesMut),
    Json(Value),
}

impl Event {
    pub fn parts(&self) -> Option<(&[u8], Encoded<'_>)> {
        let bytes = match self {
            Event::Protobuf(bytes) => bytes,
            Event::Json(event) => {
                return Some((event["type"].as_str()?.as_bytes(), Encoded::Json(&event["object"])));
            }
        };
        let extension = Field::find(bytes, 2)?;
        let object = Field::find(Field::find(extension.bytes, 1)?.bytes.strip_prefix(MAGIC)?, 2)?;
        Some((Field::find(bytes, 1)?.bytes, object.encoded()))
    }
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Status {
    #[prost(string, tag = "3")]
    pub message: String,
    #[prost(uint32, tag = "6")]
    pub code: u32,
}

impl Status {
    pub fn of(object: Encoded<'_>) -> Status {
        match object {
            Encoded::Json(status) => Status::deserialize(status).unwrap_or_default(),
            Encoded::Protobuf(bytes) | Encoded::CutShort(bytes) => Status::decode(bytes).unwrap_or_default(),
        }
    }
}

/// The Status in the body of a refusal.
pub fn status(body: &[u8]) -> Option<Status> {
    Status::decode(Field::find(body.strip_prefix(MAGIC)?, 2)?.bytes).ok()
}
