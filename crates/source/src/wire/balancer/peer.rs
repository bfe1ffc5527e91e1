//! BGPPeer.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use jiff::SignedDuration;
use podwire_model::balancer::{BgpPeer, Password, PeerAsn, Resource, SessionSettings};
use podwire_model::{Family, ObjectName};
use serde::Deserialize;
use serde_json::Value;

use super::secret::password;
use super::{Spec, leave_out, number};
use crate::wire::check::{Quoted, is_label, is_name, special};
use crate::wire::policy::LabelSelector;
use crate::wire::{Check, Meta, Unknown, parse_address};

const DEFAULT_PORT: i64 = 179;
const DEFAULT_HOLD_SECONDS: u16 = 90;
/// The chart's definition fills in its own namespace.
const DEFAULT_SECRET_NAMESPACE: &str = "kube-system";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Peer {
    #[serde(rename = "myASN")]
    my_asn: i64,
    #[serde(rename = "localASN")]
    local_asn: i64,
    #[serde(rename = "peerASN")]
    peer_asn: i64,
    #[serde(rename = "dynamicASN")]
    dynamic_asn: String,
    peer_address: String,
    peer_port: i64,
    source_address: String,
    #[serde(rename = "routerID")]
    router_id: String,
    hold_time: String,
    keepalive_time: String,
    connect_time: String,
    /// These two are untyped, because the error for a wrong type would quote the value.
    password: Value,
    password_secret: Value,
    ebgp_multi_hop: bool,
    enable_graceful_restart: Option<bool>,
    dual_stack_address_family: bool,
    #[serde(rename = "disableMP")]
    disable_mp: bool,
    node_selectors: Vec<LabelSelector>,
    bfd_profile: String,
    interface: String,
    vrf: String,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Spec for Peer {
    fn read(self, _: &Meta, check: &mut Check) -> Option<Resource> {
        if !self.vrf.is_empty() {
            let cause = "spec.vrf is set, and podwire peers only in a node's default VRF";
            return leave_out(check, "Unsupported", cause.into(), "remove the field");
        }
        if !self.interface.is_empty() {
            let cause = "spec.interface is set, and podwire has no unnumbered sessions";
            return leave_out(check, "Unsupported", cause.into(), "give spec.peerAddress in its place");
        }
        let session = self.session(check)?;
        let password_secret = self.secret(check)?;
        if session.password.is_some() && password_secret.is_some() {
            let cause = "both spec.password and spec.passwordSecret are set";
            return leave_out(check, "InvalidChoice", cause.into(), "remove one");
        }
        if !self.bfd_profile.is_empty() {
            let fix = "remove the field and shorten spec.holdTime; until then the session runs without BFD";
            check.refuse("Unsupported", "spec.bfdProfile is set, and podwire has no BFD".into(), fix);
        }
        check.unknown_fields("spec", &self.unknown);
        let node_selectors = check.selectors("spec.nodeSelectors", &self.node_selectors);
        Some(Resource::Peer(BgpPeer { name: check.name(), node_selectors, session, password_secret }))
    }
}

impl Peer {
    fn session(&self, check: &mut Check) -> Option<SessionSettings> {
        let address = address("spec.peerAddress", &self.peer_address, check)?;
        let port = if self.peer_port == 0 { DEFAULT_PORT } else { self.peer_port };
        // `localASN` stands in for `myASN` on this session, and podwire has nothing but sessions.
        let my_asn = match self.local_asn {
            0 => asn("spec.myASN", self.my_asn, check)?,
            local => asn("spec.localASN", local, check)?,
        };
        let (hold_seconds, keepalive_seconds) = self.timers(check);
        Some(SessionSettings {
            address: SocketAddr::new(address, number(check, "spec.peerPort", port, 1, u16::MAX.into())?),
            my_asn,
            peer_asn: self.peer_asn(my_asn, check)?,
            source_address: self.source_address(Family::of(address), check)?,
            router_id: self.router_id(check)?,
            hold_seconds,
            keepalive_seconds,
            connect_seconds: seconds("spec.connectTime", &self.connect_time, check)
                .filter(|&seconds| seconds != 0),
            password: self.password(check)?,
            ebgp_multihop: self.ebgp_multi_hop,
            graceful_restart: self.enable_graceful_restart.unwrap_or(true),
            own_family_only: self.disable_mp || !self.dual_stack_address_family,
        })
    }

    fn peer_asn(&self, my_asn: u32, check: &mut Check) -> Option<PeerAsn> {
        let (reason, cause) = match (self.dynamic_asn.as_str(), self.peer_asn) {
            ("", 0) => ("InvalidChoice", "neither spec.peerASN nor spec.dynamicASN is set".into()),
            ("", number) => return asn("spec.peerASN", number, check).map(PeerAsn::Exactly),
            ("internal", 0) => return Some(PeerAsn::Exactly(my_asn)),
            ("external", 0) => return Some(PeerAsn::External),
            (other, 0) => ("UnknownValue", format!("spec.dynamicASN is {}", Quoted(other))),
            _ => ("InvalidChoice", "both spec.peerASN and spec.dynamicASN are set".into()),
        };
        leave_out(check, reason, cause, "set either peerASN, or dynamicASN to internal or external")
    }

    fn source_address(&self, family: Family, check: &mut Check) -> Option<Option<IpAddr>> {
        if self.source_address.is_empty() {
            return Some(None);
        }
        let source = address("spec.sourceAddress", &self.source_address, check)?;
        if Family::of(source) != family {
            let cause = format!("spec.sourceAddress is {source}, and the peer's address is {family}");
            return leave_out(check, "InvalidAddress", cause, "use one family for both");
        }
        Some(Some(source))
    }

    fn router_id(&self, check: &mut Check) -> Option<Option<Ipv4Addr>> {
        match parse_address(&self.router_id) {
            Some(IpAddr::V4(id)) if !id.is_unspecified() => Some(Some(id)),
            _ if self.router_id.is_empty() => Some(None),
            _ => {
                let cause = format!("spec.routerID is {}", Quoted(&self.router_id));
                leave_out(check, "InvalidAddress", cause, "write it like an IPv4 address, or remove it")
            }
        }
    }

    fn timers(&self, check: &mut Check) -> (u16, Option<u16>) {
        let mut hold = seconds("spec.holdTime", &self.hold_time, check);
        if let Some(short) = hold.take_if(|hold| (1..3).contains(hold)) {
            let fix = "use 3s or more, or 0s for none; until then the default holds";
            check.refuse("InvalidDuration", format!("spec.holdTime is {short}s"), fix);
        }
        let mut keepalive =
            seconds("spec.keepaliveTime", &self.keepalive_time, check).filter(|&seconds| seconds != 0);
        let hold = hold.or(keepalive.map(|it| it.saturating_mul(3))).unwrap_or(DEFAULT_HOLD_SECONDS);
        if let Some(long) = keepalive.take_if(|keepalive| hold != 0 && *keepalive >= hold) {
            let cause = format!("spec.keepaliveTime is {long}s, and the hold time only {hold}s");
            check.refuse("InvalidDuration", cause, "shorten it; until then it is a third of the hold time");
        }
        (hold, keepalive)
    }

    fn password(&self, check: &mut Check) -> Option<Option<Password>> {
        match &self.password {
            Value::Null => Some(None),
            Value::String(text) if text.is_empty() => Some(None),
            Value::String(text) => password("spec.password", text.as_bytes(), check).map(Some),
            _ => leave_out(check, "InvalidPassword", "spec.password is not text".into(), "put it in quotes"),
        }
    }

    fn secret(&self, check: &mut Check) -> Option<Option<ObjectName>> {
        let written = &self.password_secret;
        if written.is_null() || written.as_object().is_some_and(|it| it.values().all(|value| value == "")) {
            return Some(None);
        }
        let text = |key| written[key].as_str().filter(|text| !text.is_empty());
        // MetalLB looks in its own namespace, whatever the peer says.
        let own = check.name().namespace;
        let namespace =
            if own.is_empty() { text("namespace").unwrap_or(DEFAULT_SECRET_NAMESPACE) } else { &own };
        match text("name") {
            Some(name) if is_name(name) && is_label(namespace) => {
                Some(Some(ObjectName::new(namespace, name)))
            }
            _ => {
                let cause = "spec.passwordSecret does not name a Secret";
                leave_out(
                    check,
                    "InvalidName",
                    cause.into(),
                    "write {name: podwire-bgp, namespace: kube-system}",
                )
            }
        }
    }
}

fn asn(field: &str, asn: i64, check: &mut Check) -> Option<u32> {
    number(check, field, asn, 1, u32::MAX.into())
}

/// A router may run on the node itself, or have a link-local IPv4 address as in some clouds.
fn address(field: &str, text: &str, check: &mut Check) -> Option<IpAddr> {
    let what = match parse_address(text) {
        Some(address) if address.is_loopback() => return Some(address),
        Some(IpAddr::V4(address)) if address.is_link_local() => return Some(address.into()),
        Some(address) if special(address).is_none() => return Some(address),
        other => other.and_then(special).unwrap_or("not an IP address"),
    };
    let cause = format!("{} in {field} is {what}", Quoted(text));
    leave_out(check, "InvalidAddress", cause, "write one such as 192.0.2.1 or 2001:db8::1")
}

/// Reads Go's durations, such as `1m30s`. Nothing if the field is absent or refused.
fn seconds(field: &str, text: &str, check: &mut Check) -> Option<u16> {
    let duration = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    let seconds = duration
        .filter(|duration| duration.is_zero() || duration.as_secs() > 0)
        .and_then(|duration| duration.as_secs().try_into().ok());
    if seconds.is_none() && !text.is_empty() {
        let fix = "write a time such as 90s or 1m30s, from 1s to 65535s; until then the default holds";
        check.refuse("InvalidDuration", format!("{field} is {}", Quoted(text)), fix);
    }
    seconds
}
