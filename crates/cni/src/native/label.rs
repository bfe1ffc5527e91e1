//! The name and the alias of a pod's link, from which its lease can be told without any file.

use podwire_model::ObjectName;
use podwire_model::addr::stable_hash;

use crate::records::Lease;

const FORMAT: &str = "podwire/1";
const MAX_ALIAS_BYTES: usize = 254;
/// Leaves room in the alias for the interface and two addresses. Runtimes use 64.
pub const MAX_CONTAINER_ID_BYTES: usize = 128;

/// Never from the pod's name, which its successor shares. DEL relies on every release deriving the same.
pub fn link_name(container_id: &str, interface: &str) -> String {
    format!("pw{:013x}", stable_hash(format!("{container_id}/{interface}").as_bytes()) >> 12)
}

/// `podwire/1 CONTAINER INTERFACE ADDRESS[,ADDRESS]`, then `net=`, `pod=` and `uid=` as far as they fit.
pub fn alias(lease: &Lease) -> String {
    let addresses: Vec<_> = lease.addresses.iter().map(ToString::to_string).collect();
    let mut alias = format!("{FORMAT} {} {} {}", lease.container_id, lease.interface, addresses.join(","));
    let pod = lease.pod.as_ref().map(|pod| format!("{}/{}", pod.namespace, pod.name));
    for (key, value) in [("net", &lease.network), ("pod", &pod), ("uid", &lease.pod_uid)] {
        let Some(value) = value.as_ref().filter(|value| value.bytes().all(|byte| byte.is_ascii_graphic()))
        else {
            continue;
        };
        let field = format!(" {key}={value}");
        if alias.len() + field.len() <= MAX_ALIAS_BYTES {
            alias += &field;
        }
    }
    alias
}

pub fn parse_alias(alias: &str) -> Option<Lease> {
    let mut words = alias.strip_prefix(FORMAT)?.strip_prefix(' ')?.split(' ');
    let mut lease = Lease {
        container_id: words.next()?.to_owned(),
        interface: words.next()?.to_owned(),
        addresses: words.next()?.split(',').map(|address| address.parse().ok()).collect::<Option<_>>()?,
        ..Lease::default()
    };
    for (key, value) in words.filter_map(|word| word.split_once('=')) {
        match key {
            "net" => lease.network = Some(value.to_owned()),
            "pod" => {
                lease.pod = value.split_once('/').map(|(namespace, name)| ObjectName::new(namespace, name))
            }
            "uid" => lease.pod_uid = Some(value.to_owned()),
            _ => {}
        }
    }
    Some(lease)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_names_are_the_same_in_every_release() {
        assert_eq!(link_name("abc", "eth0"), "pw561a69de51a68");
    }

    #[test]
    fn an_alias_gives_the_lease_back_and_drops_only_what_does_not_fit() {
        let mut lease = Lease {
            container_id: "c".repeat(64),
            interface: "eth0".into(),
            network: Some("podwire".into()),
            pod: Some(ObjectName::new("shop", "web-0")),
            pod_uid: Some("u".repeat(36)),
            addresses: vec!["10.244.0.2".parse().unwrap(), "fd00::2".parse().unwrap()],
        };
        assert_eq!(parse_alias(&alias(&lease)).as_ref(), Some(&lease));
        lease.pod = Some(ObjectName::new("shop", "w".repeat(253)));
        assert_eq!(parse_alias(&alias(&lease)), Some(Lease { pod: None, ..lease }));
        assert_eq!(parse_alias("podwire/10 c eth0 10.0.0.2"), None);
    }
}
