//! A list, one object at a time, across its pages.

use bytes::BytesMut;
use podwire_model::Kind;
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::Api;
use super::error::{Error, Result, Rule};
use super::rule::rule;
use super::stream::{MAGIC, Reader};
use crate::wire::{Encoded, without_nulls};

const PAGE_SIZE: &str = "500";
/// A page of JSON is held whole, because its version comes last.
const MAX_JSON_MIB: usize = 64;

/// A query parameter that narrows a list or a watch.
pub type Selector<'a> = (&'static str, &'a str);
pub const EVERYTHING: Selector<'static> = ("", "");

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    #[prost(string, tag = "2")]
    resource_version: String,
    #[prost(string, tag = "3")]
    #[serde(rename = "continue")]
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
    rule: Rule,
    namespace: &'a str,
    selector: Selector<'a>,
    page: Page,
}

pub(super) struct Page {
    items: Items,
    meta: ListMeta,
}

enum Items {
    /// With the reader's position after the last item.
    Protobuf(Box<Reader>, u64),
    Json(std::vec::IntoIter<JsonText>),
}

#[derive(Deserialize)]
struct JsonPage {
    metadata: ListMeta,
    items: Option<Vec<JsonText>>,
}

/// An object that waits for its turn. As a tree it would be ten times the size.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct JsonText(String);

impl From<Value> for JsonText {
    fn from(object: Value) -> JsonText {
        JsonText(without_nulls(&object).to_string())
    }
}

pub enum Item {
    Protobuf { bytes: BytesMut, whole: bool },
    Json(Value),
}

impl Item {
    pub fn encoded(&self) -> Encoded<'_> {
        match self {
            Item::Protobuf { bytes, whole: true } => Encoded::Protobuf(bytes),
            Item::Protobuf { bytes, whole: false } => Encoded::CutShort(bytes),
            Item::Json(object) => Encoded::Json(object),
        }
    }
}

impl<'a> List<'a> {
    pub async fn open(
        api: &'a Api,
        kind: Kind,
        selector: Selector<'a>,
        freshness: &Freshness,
    ) -> Result<List<'a>> {
        List::of(api, rule("list", kind), selector, freshness).await
    }

    pub async fn of(
        api: &'a Api,
        rule: Rule,
        selector: Selector<'a>,
        freshness: &Freshness,
    ) -> Result<List<'a>> {
        List::within(api, rule, "", selector, freshness).await
    }

    /// In one namespace, unless that is empty.
    pub async fn within(
        api: &'a Api,
        rule: Rule,
        namespace: &'a str,
        selector: Selector<'a>,
        freshness: &Freshness,
    ) -> Result<List<'a>> {
        // A server answers these first two from its cache, in one piece, only if they are put just so.
        let parameters: &[_] = match freshness {
            _ if rule.is_custom() => &[selector, ("limit", PAGE_SIZE)],
            Freshness::Any => &[selector, ("resourceVersion", "0"), ("limit", PAGE_SIZE)],
            Freshness::NotOlderThan(version) => &[selector, ("resourceVersion", version)],
            Freshness::Latest => &[selector, ("limit", PAGE_SIZE)],
        };
        Ok(List { api, rule, namespace, selector, page: Page::open(api, rule, namespace, parameters).await? })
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
            self.page = Page::open(self.api, self.rule, self.namespace, &parameters).await?;
        }
    }
}

impl Page {
    async fn open(api: &Api, rule: Rule, namespace: &str, parameters: &[(&str, &str)]) -> Result<Page> {
        let reader = api.open_in(namespace, rule, parameters, api.pace.answer).await?;
        let page = if rule.is_custom() { Page::json(reader).await? } else { Page::protobuf(reader).await? };
        if page.meta.resource_version.is_empty() {
            return Err(Error::Malformed("the list has no version".into()));
        }
        Ok(page)
    }

    async fn json(mut reader: Reader) -> Result<Page> {
        let too_long = || Error::Malformed(format!("a page of the list is over {MAX_JSON_MIB} MiB"));
        let text = reader.rest(MAX_JSON_MIB << 20).await?.ok_or_else(too_long)?;
        let JsonPage { metadata, items } =
            serde_json::from_slice(&text).map_err(|error| Error::Malformed(error.to_string()))?;
        Ok(Page { items: Items::Json(items.unwrap_or_default().into_iter()), meta: metadata })
    }

    pub async fn protobuf(mut reader: Reader) -> Result<Page> {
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
        let meta = ListMeta::decode(reader.take(length).await?).ok().filter(|_| number == 1);
        Ok(Page { items: Items::Protobuf(Box::new(reader), end), meta: meta.unwrap_or_default() })
    }

    pub async fn next(&mut self) -> Result<Option<Item>> {
        let (reader, end) = match &mut self.items {
            Items::Protobuf(reader, end) => (reader, *end),
            Items::Json(texts) => {
                let object = texts.next().map(|JsonText(text)| serde_json::from_str(&text).map(Item::Json));
                return object.transpose().map_err(|error| Error::Malformed(error.to_string()));
            }
        };
        while reader.position < end {
            let (number, length) = reader.field().await?;
            let bytes = reader.take(length).await?;
            if number == 2 {
                return Ok(Some(Item::Protobuf { whole: bytes.len() as u64 == length, bytes }));
            }
        }
        // Read to its end, the connection can carry the watch.
        reader.finish().await?;
        Ok(None)
    }
}
