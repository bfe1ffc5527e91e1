//! Alone in its process, so that the process's memory is the test's.
#![allow(clippy::unwrap_used)]

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use nix::sched::{CloneFlags, unshare};
use podwire_dns::Server;
use podwire_model::dns::DnsSettings;
use podwire_model::names::{EndpointGroup, NameChange, NamedEndpoint, NamedPort, ServiceNames};
use podwire_model::{ObjectName, Protocol};

fn heap_kibibytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn service(number: u32, version: u32) -> NameChange {
    let ports = || [NamedPort { name: "http".into(), protocol: Protocol::Tcp, port: 80 }].into();
    let address = |index| Ipv4Addr::from_bits(version << 24 | number << 4 | index).into();
    let endpoints = (1..=5).map(|index| NamedEndpoint { address: address(index), hostname: None }).collect();
    let groups = [EndpointGroup { ports: ports(), endpoints }].into();
    let names = ServiceNames { cluster_ips: vec![address(0)], external_name: None, ports: ports(), groups };
    let name = ObjectName::new(format!("team-{}", number % 100), format!("service-{number}"));
    NameChange::Service(name, Some(Arc::new(names)))
}

#[test]
fn ten_thousand_services_take_under_10_mib_however_often_they_change() {
    unshare(CloneFlags::CLONE_NEWNET).expect("this test needs root; run it with ./dev test");
    let server =
        Server::start(&DnsSettings::default(), Path::new("/dev/null"), &mut Default::default()).unwrap();
    let before = heap_kibibytes();
    for version in 1..=4 {
        (0..10_000).for_each(|number| server.apply(vec![service(number, version)]));
    }
    let used = heap_kibibytes() - before;
    println!("{used} KiB");
    assert!(used < 10 * 1024, "{used} KiB");
}
