//! Parsers that stand alone.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use etherparse::{SlicedPacket, TransportSlice};
use podwire_diagnose::plan;
use podwire_kernel::packet::Packet;
use podwire_model::balancer::{AddressRange, Community};
use podwire_model::blocks::Claim;
use podwire_model::capabilities::parse_rate;
use podwire_model::control::{Reply, Request};
use podwire_model::dns::Upstream;
use podwire_model::http::policy::Dispatch;
use podwire_model::http::{normalise, other_readings};
use podwire_model::takeover::Record;
use podwire_model::{Family, Mac};
use podwire_source::manifests::Input;
use podwire_source::{installers, wire};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::assert_one_line;

/// Where a strict parser finds ports, we find the same.
pub fn packet(bytes: &[u8]) -> bool {
    let ours = Packet::parse(bytes);
    let ports = match SlicedPacket::from_ip(bytes).ok().and_then(|packet| packet.transport) {
        Some(TransportSlice::Tcp(tcp)) => (tcp.source_port(), tcp.destination_port()),
        Some(TransportSlice::Udp(udp)) => (udp.source_port(), udp.destination_port()),
        _ => return ours.is_some(),
    };
    assert_eq!(ours.unwrap().headers.ports, Some(ports));
    true
}

/// A normal path stays as it is, and however a server reads it, it does not lead upwards.
pub fn path(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Ok(path) = normalise(&text) else { return false };
    assert_eq!(normalise(&path).as_ref(), Ok(&path));
    assert!(path.bytes().all(|byte| byte.is_ascii_graphic()) && !path.contains("//"), "{path}");
    for reading in other_readings(&path).iter().map(String::as_str).chain([&*path]) {
        assert!(reading.starts_with('/') && !reading.split('/').any(|it| it == ".."), "{path} as {reading}");
    }
    true
}

/// The values of annotations and of fields.
pub fn text(bytes: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(bytes);
    let range = printed::<AddressRange>(text).inspect(|range| {
        let networks = range.networks();
        let ends = networks.first().zip(networks.last()).map(|(low, high)| (low.network(), high.broadcast()));
        assert_eq!(ends, Some((range.first(), range.last())));
    });
    let record =
        Record::parse(text).inspect(|it| assert_eq!(Record::parse(&it.to_annotation()).as_ref(), Ok(it)));
    let taken = [
        range.is_some(),
        record.is_ok(),
        printed::<Mac>(text).is_some(),
        printed::<Upstream>(text).is_some(),
        printed::<Community>(text).is_some(),
        printed::<Claim>(text).is_some(),
        same_again(text, parse_rate).is_some(),
        same_again(text, wire::parse_address).is_some(),
        same_again(text, wire::parse_range).is_some(),
    ];
    taken.contains(&true)
}

fn printed<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    same_again(text, |text| text.parse().ok())
}

/// What is read, printed and read again is the same.
fn same_again<T: Display + Debug + PartialEq>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    parse(text).inspect(|value| assert_eq!(parse(&value.to_string()).as_ref(), Some(value)))
}

/// The messages on the agent's socket.
pub fn control(bytes: &[u8]) -> bool {
    [as_json::<Request>(bytes), as_json::<Reply>(bytes), as_json::<Dispatch>(bytes)].contains(&true)
}

fn as_json<T: Serialize + DeserializeOwned + Debug + PartialEq>(bytes: &[u8]) -> bool {
    serde_json::from_slice::<T>(bytes).inspect(assert_survives_json).is_ok()
}

fn assert_survives_json<T: Serialize + DeserializeOwned + Debug + PartialEq>(value: &T) {
    assert_eq!(&serde_json::from_slice::<T>(&serde_json::to_vec(value).unwrap()).unwrap(), value);
}

pub fn settings(bytes: &[u8]) -> bool {
    let Ok(settings) = podwire_source::settings::parse(&String::from_utf8_lossy(bytes)) else { return false };
    assert_survives_json(&settings);
    podwire_dns::check(&settings.dns).is_ok()
}

/// Each remark points into the file, and the settings can be handed to an agent.
pub fn corefile(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let imported = podwire_dns::corefile::import(&text);
    let lines = 1..=text.split(['\n', '\r']).count();
    for remark in imported.as_ref().map_or_else(std::slice::from_ref, |it| &it.remarks) {
        assert!(lines.contains(&remark.line), "{remark}");
        assert_one_line(remark);
    }
    imported.inspect(|it| assert_survives_json(&it.settings)).is_ok()
}

/// What `podwire plan -f` does, with and without `--suggest`.
pub fn installer(bytes: &[u8]) -> bool {
    let read = installers::read(&[Input::new("input", String::from_utf8_lossy(bytes))]);
    let read = read.inspect_err(|errors| errors.0.iter().for_each(assert_one_line));
    let Some(plan) = read.ok().flatten().filter(|it| it.ranges.len() <= plan::MAX_RANGES) else {
        return false;
    };
    plan::check(&plan);
    if plan.wanted.nodes.is_some() {
        plan::suggest(&plan, &Family::BOTH).iter().for_each(|suggested| _ = plan::check(suggested));
    }
    true
}
