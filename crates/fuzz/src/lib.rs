//! A fuzz target for each parser that podwire has of its own.
//!
//! `tests/seeded.rs` gives every target the same few inputs each time, and `bin/guided.rs` lets libFuzzer
//! choose. A target whose parser is private is in that crate's module `fuzz`.
#![allow(clippy::unwrap_used, reason = "a panic is how a target tells of a fault")]

mod cluster;
mod http;
pub mod inputs;
mod values;

use self::inputs::{files, hex, lines};

const KIB: usize = 1024;

pub struct Target {
    pub name: &'static str,
    /// Panics at a fault. Says whether the parser took the input, as it must take every sample.
    pub check: fn(&[u8]) -> bool,
    pub samples: fn() -> Vec<Vec<u8>>,
    /// How many mutations a seeded run tries, and how many truncations at most.
    pub rounds: usize,
    /// The size of oversized inputs.
    pub largest: usize,
}

const fn target(
    name: &'static str,
    check: fn(&[u8]) -> bool,
    samples: fn() -> Vec<Vec<u8>>,
    rounds: usize,
    largest_kib: usize,
) -> Target {
    Target { name, check, samples, rounds, largest: largest_kib * KIB }
}

pub const TARGETS: &[Target] = &[
    // From the network.
    target("dns_query", podwire_dns::fuzz::query, || hex("dns-queries"), 2000, 64),
    target("dns_reply", podwire_dns::fuzz::reply, || hex("dns-replies"), 2000, 64),
    target("bgp", podwire_announce::bgp::fuzz::stream, || hex("bgp"), 5000, 64),
    target("arp_ndp", podwire_announce::layer2::fuzz::frame, || hex("arp-ndp"), 2000, 64),
    target("packet", values::packet, || hex("packets"), 2000, 64),
    target("http_request", http::request, || lines("http-requests"), 300, 128),
    target("http_response", http::response, || lines("http-responses"), 120, 128),
    target("http_path", values::path, || lines("paths"), 3000, 32),
    // From the API server.
    target("api_stream", cluster::stream, cluster::streams, 120, 64),
    target("api_objects", cluster::objects, cluster::object_lists, 300, 64),
    target("htpasswd", http::htpasswd, || lines("htpasswd"), 30, 64),
    target("values", values::text, || lines("values"), 2000, 128),
    // From the node.
    target("netlink", podwire_kernel::fuzz::datagram, || hex("netlink"), 2000, 32),
    target("read_back", podwire_kernel::fuzz::read_back, || hex("read-back"), 4000, 32),
    target("node_files", podwire_node::fuzz::files, || lines("node-files"), 2000, 64),
    target("control", values::control, || lines("control"), 1000, 256),
    target("resolv_conf", podwire_dns::fuzz::resolv_conf, || files("fuzz/samples/resolv.conf"), 500, 64),
    target("cni_configuration", podwire_cni::fuzz::configuration, || lines("cni"), 600, 64),
    target("cni_arguments", podwire_cni::fuzz::arguments, || lines("cni-arguments"), 1000, 128),
    target("cni_records", podwire_cni::fuzz::records, || lines("cni-records"), 1000, 256),
    target("host_local", podwire_cni::fuzz::host_local, || lines("host-local"), 1500, 64),
    // From a user.
    target("yaml", podwire_source::manifests::fuzz::pieces, || lines("yaml"), 290, 16),
    target("manifests", cluster::manifests, cluster::manifest_files, 40, 16),
    target("installer", values::installer, || files("podwire/tests/plan/configurations"), 200, 16),
    target("settings", values::settings, || files("fuzz/samples/settings.yaml"), 300, 32),
    target("corefile", values::corefile, || files("dns/tests/corefiles/customised"), 900, 32),
    target("question", cluster::question, || lines("questions"), 200, 4),
    target("bundle", cluster::bundle, || files("podwire/tests/doctor/released-bundle.json"), 300, 64),
];

pub fn named(name: &str) -> Option<&'static Target> {
    TARGETS.iter().find(|target| target.name == name)
}

/// Others' text in a message must neither steer a terminal nor pass for a line of ours.
#[track_caller]
fn assert_one_line(message: impl ToString) {
    let message = message.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
}
