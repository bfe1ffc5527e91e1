//! A list, one object at a time, across its pages.

use bytes::BytesMut;
use podwire_model::Kind;
use prost::Message;

use super::Api;
use super::error::{Error, Result};
use super::request::rule;
use super::stream::{MAGIC, Reader};
use crate::wire::Encoded;

const PAGE_SIZE: &str = "500";

/// A query parameter that narrows a list or a watch.
pub type Selector = (&'static str, &'static str);
pub const EVERYTHING: Selector = ("", "");

#[derive(Message)]
struct ListMeta {
    #[prost(string, tag = "2")]
    resource_version: String,
    #[prost(string, tag = "3")]
    next_page: String,
}

/// How fresh a list must be.
#[derive(Debug, Clone)]
pub enum Freshness {
    /// Whatever the server has cached, which is the quickest.
    Any,
    NotOlderThan(String),
    Latest,
}

pub struct List<'a> {
    api: &'a Api,
    kind: Kind,
    selector: Selector,
    page: Page,
}

struct Page {
    reader: Reader,
    /// The reader's position after the last item.
    end: u64,
    meta: ListMeta,
}

pub struct Item {
    bytes: BytesMut,
    whole: bool,
}

impl Item {
    pub fn encoded(&self) -> Encoded<'_> {
        if self.whole { Encoded::Protobuf(&self.bytes) } else { Encoded::CutShort(&self.bytes) }
    }
}

impl<'a> List<'a> {
    pub async fn open(
        api: &'a Api,
        kind: Kind,
        selector: Selector,
        freshness: &Freshness,
    ) -> Result<List<'a>> {
        // A server answers these first two from its cache, in one piece, only if they are put just so.
        let parameters: &[_] = match freshness {
            Freshness::Any => &[selector, ("resourceVersion", "0"), ("limit", PAGE_SIZE)],
            Freshness::NotOlderThan(version) => &[selector, ("resourceVersion", version)],
            Freshness::Latest => &[selector, ("limit", PAGE_SIZE)],
        };
        Ok(List { api, kind, selector, page: Page::open(api, kind, parameters).await? })
    }

    pub fn version(&self) -> &str {
        &self.page.meta.resource_version
    }

    pub async fn next(&mut self) -> Result<Option<Item>> {
        loop {
            if let Some(item) = self.page.next().await? {
                return Ok(Some(item));
            }
            if self.page.meta.next_page.is_empty() {
                return Ok(None);
            }
            let parameters = [self.selector, ("limit", PAGE_SIZE), ("continue", &self.page.meta.next_page)];
            self.page = Page::open(self.api, self.kind, &parameters).await?;
        }
    }
}

impl Page {
    async fn open(api: &Api, kind: Kind, parameters: &[(&str, &str)]) -> Result<Page> {
        let mut reader = api.open(rule("list", kind), parameters, api.pace.answer).await?;
        if reader.take(MAGIC.len() as u64).await? != MAGIC {
            return Err(Error::Malformed("it has no envelope".into()));
        }
        let end = loop {
            match reader.field().await? {
                (2, length) => break reader.position.saturating_add(length),
                (_, length) => reader.skip(length).await?,
            }
        };
        let (number, length) = reader.field().await?;
        match ListMeta::decode(reader.take(length).await?) {
            Ok(meta) if number == 1 && !meta.resource_version.is_empty() => Ok(Page { reader, end, meta }),
            _ => Err(Error::Malformed("the list has no version".into())),
        }
    }

    async fn next(&mut self) -> Result<Option<Item>> {
        while self.reader.position < self.end {
            let (number, length) = self.reader.field().await?;
            let bytes = self.reader.take(length).await?;
            if number == 2 {
                return Ok(Some(Item { whole: bytes.len() as u64 == length, bytes }));
            }
        }
        // Read to its end, the connection can carry the watch.
        self.reader.finish().await?;
        Ok(None)
    }
}
