//! Fuzz targets, which `crates/fuzz` runs.

use podwire_model::control::PodNetwork;

use crate::explain::explain;
use crate::native::label;
use crate::protocol::{Arguments, Config, Report, Version};
use crate::records::{self, Lease, Records};
pub use crate::reference::host_local::fuzz::host_local;

/// `cni check` points into the file, and passes nothing that a plugin cannot read. A result that is handed
/// along a chain stays the same.
pub fn configuration(bytes: &[u8]) -> bool {
    let explained = explain(None, bytes, None);
    let lines = 1..=bytes.split(|&byte| byte == b'\n').count();
    assert!(explained.findings.iter().all(|finding| lines.contains(&finding.line)), "{explained:?}");
    let config = Config::read(bytes);
    assert!(config.is_ok() || !explained.ok, "{config:?}");
    let Ok(config) = config else { return false };
    _ = config.valid_attachments();
    for version in Version::V0_1_0.onwards() {
        let Ok(Some(report)) = config.previous_result() else { break };
        let passed_on = report.render(version);
        assert_eq!(Report::parse(&passed_on).expect("our own result").render(version), passed_on);
    }
    explained.ok
}

/// `CNI_ARGS`, and the alias of a pod's link, in which some of them end up.
pub fn arguments(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let labelled = label::parse_alias(&text).inspect(|lease| {
        let again = label::parse_alias(&label::alias(lease)).expect("our own alias");
        assert_eq!((&again.container_id, &again.addresses), (&lease.container_id, &lease.addresses));
    });
    let Ok(arguments) = Arguments::parse(&text, &["K8S_POD_UID"]) else { return labelled.is_some() };
    let pod_uid = arguments.get("K8S_POD_UID").map(String::from);
    let lease = Lease { pod_uid, addresses: vec![[10, 0, 0, 2].into()], ..Lease::default() };
    // A value may be left out, but it never passes for another field.
    let again = label::parse_alias(&label::alias(&lease)).expect("our own alias");
    assert!(again == lease || again == Lease { pod_uid: None, ..lease });
    true
}

/// Whatever `addresses.json` holds, the next pod gets an address of the node's that no other has.
pub fn records(bytes: &[u8]) -> bool {
    let Ok(mut records) = records::parse::<Records>(bytes) else { return false };
    let ranges = ["10.244.0.0/29", "fd00::/64"].map(|range| range.parse().expect("a range")).into();
    let network = PodNetwork { ranges, ..PodNetwork::default() };
    let Ok(addresses) = records.choose(&network, &[]) else { return false };
    for (address, range) in addresses.iter().zip(&network.ranges) {
        assert!(podwire_model::addr::gateway(*range) < *address && *address < range.broadcast(), "{address}");
        assert!(records.leases.values().all(|lease| !lease.addresses.contains(address)), "{address}");
    }
    true
}
