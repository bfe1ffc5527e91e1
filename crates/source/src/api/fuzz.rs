//! A fuzz target, which `crates/fuzz` runs.

use std::time::Duration;

use podwire_model::Kind;
use podwire_model::cluster::Change;
use prost::encoding::bytes::encode;

use super::error::Error;
use super::list::Page;
use super::stream::{MAGIC, Reader, Status};
use crate::survey::Collector;
use crate::wire::{self, Encoded, Field};

#[rustfmt::skip]
const KINDS: [Kind; 10] = [
    Kind::Node, Kind::Namespace, Kind::Pod, Kind::Service, Kind::EndpointSlice, Kind::ServiceCIDR,
    Kind::NetworkPolicy, Kind::Secret, Kind::Ingress, Kind::IngressClass,
];

/// An enveloped object, as a watch and as a list would carry it.
pub fn framed(envelope: &[u8]) -> [Vec<u8>; 2] {
    let field = |number, value: &[u8]| {
        let mut field = Vec::new();
        encode(number, &value.to_vec(), &mut field);
        field
    };
    let event = [field(1, b"ADDED"), field(2, &field(1, envelope))].concat();
    let list = [field(1, &field(2, b"7")), field(2, inside(envelope).unwrap_or_default())].concat();
    [[&(event.len() as u32).to_be_bytes()[..], &event].concat(), [MAGIC, &field(2, &list)].concat()]
}

fn inside(envelope: &[u8]) -> Option<&[u8]> {
    match Field::find(envelope.strip_prefix(MAGIC)?, 2)?.encoded() {
        Encoded::Protobuf(object) => Some(object),
        _ => None,
    }
}

/// Reads the bytes as a watch and as a list, of every kind. An object comes out of either as it went in.
pub fn stream(bytes: &[u8]) -> Vec<Change> {
    let (mut changes, mut collector) = (Vec::new(), Collector::default());
    let mut take = |object: Encoded<'_>| {
        Status::of(object);
        collector.add_event(object);
        collector.add_workload("Deployment", object);
        for kind in KINDS {
            collector.add(kind, object);
            changes.extend(wire::read(kind, object).into_changes(false));
        }
    };
    objects(bytes, &mut take);
    if let Some(object) = inside(bytes) {
        take(Encoded::Protobuf(object));
        for stream in framed(bytes) {
            let mut found = false;
            objects(&stream, &mut |it| found |= matches!(it, Encoded::Protobuf(it) if it == object));
            assert!(found);
        }
    }
    collector.finish();
    changes
}

fn objects(bytes: &[u8], take: &mut dyn FnMut(Encoded<'_>)) {
    let reader = |json| Reader::new(bytes.to_vec().into(), Duration::from_secs(60), json);
    let read = async {
        for mut watch in [reader(true), reader(false)] {
            while let Ok(Some(event)) = watch.event().await {
                event.parts().into_iter().for_each(|(_, object)| take(object));
            }
        }
        let mut page = Page::protobuf(reader(false)).await?;
        while let Some(item) = page.next().await? {
            take(item.encoded());
        }
        Ok::<_, Error>(())
    };
    _ = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime")
        .block_on(read);
}
