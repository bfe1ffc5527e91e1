//! podwire's and MetalLB's resources, the HTTP kinds, and Secrets. Their form is checked here, where lines are
//! known, and their values by [`crate::wire`], as in a cluster.

use k8s_openapi::ByteString;
use podwire_model::balancer::Resource;
use podwire_model::cluster::Object;
use podwire_model::{Kind, ObjectName};
use serde_json::{Map, Value, json};

use super::http;
use super::shape::Shape::{self, Fields, Flag, LargeNumber, List, Text, Unchecked};
use super::shape::{SELECTOR, TEXTS};
use super::values::Meta;
use crate::manifests::{Error, Field, Manifest, Result};
use crate::wire::{self, Encoded};

const SELECTORS: Shape = List(&SELECTOR);
const ALLOCATION: Shape = Fields(&[
    ("priority", LargeNumber),
    ("namespaces", TEXTS),
    ("namespaceSelectors", SELECTORS),
    ("serviceSelectors", SELECTORS),
]);
const POOL: Shape = Fields(&[
    ("addresses", TEXTS),
    ("autoAssign", Flag),
    ("avoidBuggyIPs", Flag),
    ("serviceAllocation", ALLOCATION),
]);
const LAYER_2: Shape = Fields(&[
    ("ipAddressPools", TEXTS),
    ("ipAddressPoolSelectors", SELECTORS),
    ("nodeSelectors", SELECTORS),
    ("serviceSelectors", SELECTORS),
    ("interfaces", TEXTS),
]);
const BGP: Shape = Fields(&[
    ("ipAddressPools", TEXTS),
    ("ipAddressPoolSelectors", SELECTORS),
    ("nodeSelectors", SELECTORS),
    ("serviceSelectors", SELECTORS),
    ("aggregationLength", LargeNumber),
    ("aggregationLengthV6", LargeNumber),
    ("localPref", LargeNumber),
    ("communities", TEXTS),
    ("peers", TEXTS),
]);
const PEER: Shape = Fields(&[
    ("myASN", LargeNumber),
    ("localASN", LargeNumber),
    ("peerASN", LargeNumber),
    ("dynamicASN", Text),
    ("peerAddress", Text),
    ("peerPort", LargeNumber),
    ("sourceAddress", Text),
    ("routerID", Text),
    ("holdTime", Text),
    ("keepaliveTime", Text),
    ("connectTime", Text),
    ("password", Unchecked),
    ("passwordSecret", Unchecked),
    ("ebgpMultiHop", Flag),
    ("enableGracefulRestart", Flag),
    ("dualStackAddressFamily", Flag),
    ("disableMP", Flag),
    ("nodeSelectors", SELECTORS),
    ("bfdProfile", Text),
    ("interface", Text),
    ("vrf", Text),
]);
const COMMUNITIES: Shape = Fields(&[("communities", List(&Fields(&[("name", Text), ("value", Text)])))]);
const POD_POOL: Shape = Fields(&[
    ("ranges", TEXTS),
    ("blockSize", Fields(&[("ipv4", LargeNumber), ("ipv6", LargeNumber)])),
    ("namespaces", TEXTS),
    ("namespaceSelectors", SELECTORS),
]);

#[derive(Debug, Clone)]
pub(super) struct Custom {
    pub kind: Kind,
    pub spec: Value,
    status: Value,
    pub misspellings: Vec<Error>,
}

impl Custom {
    /// Nothing for any other kind.
    pub fn read(kind: &str, root: &Field) -> Option<Result<Custom>> {
        let (kind, shape) = match kind {
            "IPAddressPool" => (Kind::IPAddressPool, POOL),
            "L2Advertisement" => (Kind::L2Advertisement, LAYER_2),
            "BGPAdvertisement" => (Kind::BGPAdvertisement, BGP),
            "BGPPeer" => (Kind::BGPPeer, PEER),
            "Community" => (Kind::Community, COMMUNITIES),
            "PodPool" => (Kind::PodPool, POD_POOL),
            "PodBlock" => (Kind::PodBlock, Unchecked),
            _ => http::shape(kind)?,
        };
        let read = || {
            if kind == Kind::Ingress {
                http::check_annotations(root)?;
            }
            let mut misspellings = Vec::new();
            let spec = shape.read(&root.get("spec")?, &mut misspellings)?;
            Ok(Custom { kind, spec, status: root.get("status")?.json(), misspellings })
        };
        Some(read())
    }

    pub fn json(&self, meta: &Meta) -> Value {
        wire::without_nulls(&json!({"metadata": meta.json(), "spec": self.spec, "status": self.status}))
    }

    /// Those that it names.
    pub fn secrets(&self, meta: &Meta) -> Vec<ObjectName> {
        if self.kind != Kind::BGPPeer {
            return wire::secrets_named(self.kind, &self.json(meta));
        }
        match wire::read(self.kind, Encoded::Json(&self.json(meta))).object {
            Some(Object::Balancing(resource)) => match *resource {
                Resource::Peer(peer) => Vec::from_iter(peer.password_secret),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }
}

/// A Secret's name and data. Most are meant for other programs, so none is refused.
pub(super) fn secret(manifest: &Manifest) -> Option<(ObjectName, Map<String, Value>)> {
    if manifest.kind != "Secret" || manifest.group.as_ref().is_some_and(|group| !group.is_empty()) {
        return None;
    }
    let root = manifest.root();
    let name = Meta::read(&root, true).ok()?.name;
    let encoded = root.entries("data").ok()?.into_iter().map(|(key, value)| (key.into(), value.json()));
    let plain =
        root.entries("stringData").ok()?.into_iter().filter_map(|(key, value)| {
            Some((key.into(), json!(ByteString(value.text("").ok()??.into_bytes()))))
        });
    Some((name, encoded.chain(plain).collect()))
}
