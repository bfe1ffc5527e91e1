//! Hands the ports that an HTTPPolicy selects to the guard. A node without any has none of these rules.
//!
//! `tproxy` gives a packet its socket, but routing must still take it for the node's own. So it has the
//! gateway address while it is routed, and gets its own back from conntrack right after. That needs neither
//! a packet mark nor a routing rule, and policy judges the same tuple as ever.
//!
//! The guard dials the pod from the client's address. Those connections have a conntrack zone of their
//! own, because the client may be using the very same ports.

use std::net::{IpAddr, SocketAddr};

use podwire_model::flow::Sighting;
use podwire_model::host::POD_LINK_GROUP;
use podwire_model::http::policy::guard_address;
use podwire_model::{Family, Protocol};

use super::judgement::{RELATED, View, first_packet};
use super::skeleton::HAIRPINS;
use super::{Rules, sightings};
use crate::Result;
use crate::nft::Field::*;
use crate::nft::{Chain, Contents, Point, RAW, Rule, Set, Table, Transaction, Tuple, Type, Value, ct};

const GUARDED: &str = "guarded_ports";
const DIVERT: &str = "to_guard";
const ADMIT: &str = "at_guard";
const CLOSE: &str = "past_guard";
const NO_GUARD: &str = "no_guard";
const ZONE: u16 = 0x7077;
/// The last before routing and the first after it, so that no other chain sees the borrowed address.
const BEFORE_ROUTING: i32 = 1000;
const AFTER_ROUTING: i32 = -1000;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct GuardedPorts {
    pub ports: Vec<SocketAddr>,
    /// See [`Rules::try_diverting`]. Without it, the ports are only closed.
    pub diverted: bool,
}

/// What the skeleton's filter chains must ask before their own rules.
#[derive(Default)]
pub(super) struct Preludes {
    pub input: Vec<Rule>,
    pub forward: Vec<Rule>,
    pub output: Vec<Rule>,
}

impl GuardedPorts {
    pub(super) fn add(&self, contents: &mut Contents, family: Family, gateway: Option<IpAddr>) -> Preludes {
        let mut ports = self.ports.iter().filter(|port| Family::of(port.ip()) == family).peekable();
        if ports.peek().is_none() {
            return Preludes::default();
        }
        contents.sets.insert(GUARDED.into(), Set::of(&[Type::Address(family), Type::Port]));
        for port in ports {
            contents.insert(GUARDED, Tuple::default().address(port.ip()).port(port.port()), Value::None);
        }
        let rule = || Rule::new(family);
        let mut chains = closing(family);
        let mut preludes = Preludes { forward: vec![rule().jump(CLOSE)], ..Preludes::default() };
        if let Some(gateway) = gateway.filter(|_| self.diverted) {
            chains.extend(diversion(family, gateway));
            chains.push(admission(family));
            // A pod that dials out from its guarded port is in the zone too, the other way round.
            let own = |direction| {
                let rule = rule().is(CtZone, ZONE.into()).is(CtDirection, direction);
                rule.accept().comment("the guard's connection to a pod")
            };
            let answer = to_guarded_port(rule().is(CtDirection, ct::REPLY).has_bits(CtStatus, ct::CONFIRMED));
            preludes.input = vec![own(ct::REPLY), from_client(family).goto(ADMIT)];
            preludes.output = vec![own(ct::ORIGINAL), answer.jump(View::INGRESS.name())];
        }
        contents.chains.extend(chains.into_iter().map(|(name, chain)| (name.into(), chain)));
        preludes
    }
}

fn to_guarded_port(rule: Rule) -> Rule {
    rule.is(CtProtocol, Protocol::Tcp.number().into()).in_set(&[CtServer, CtServerPort], GUARDED)
}

/// ICMP errors about the guard's answers too.
fn from_client(family: Family) -> Rule {
    to_guarded_port(Rule::new(family).is(CtDirection, ct::ORIGINAL))
        .not_in_set(&[CtClient, CtServer], HAIRPINS)
}

fn from_server(family: Family) -> Rule {
    Rule::new(family).is(CtZone, ZONE.into()).is(CtDirection, ct::REPLY)
}

fn diversion(family: Family, gateway: IpAddr) -> [(&'static str, Chain); 5] {
    let rule = || Rule::new(family);
    // The node's own connections, such as the kubelet's probes, have one of its addresses.
    let zoned = |rule: Rule, pod, client| {
        rule.protocol(Protocol::Tcp)
            .in_set(pod, GUARDED)
            .differs(client, libc::RTN_LOCAL.into())
            .set_zone(ZONE)
    };
    let answers = zoned(rule().is(IifGroup, POD_LINK_GROUP), &[Saddr, Sport], DaddrType);
    let requests = zoned(rule(), &[Daddr, Dport], SaddrType);
    let divert = [
        (rule().protocol(Protocol::Tcp).tproxy(guard_address(family)).set_daddr(gateway))
            .comment("only for routing"),
        rule().differs(L4proto, Protocol::Tcp.number().into()).set_daddr(gateway),
    ];
    let choose = [from_server(family).goto(DIVERT), from_client(family).goto(DIVERT)];
    let restore =
        [from_server(family).copy_to_daddr(CtClient).accept(), from_client(family).copy_to_daddr(CtServer)];
    [
        ("guard_raw_prerouting", Chain::filter(Point::Prerouting, RAW + 2, [answers])),
        ("guard_raw_output", Chain::filter(Point::Output, RAW + 2, [requests])),
        ("guard_prerouting", Chain::filter(Point::Prerouting, BEFORE_ROUTING, choose)),
        ("guard_input", Chain::filter(Point::Input, AFTER_ROUTING, restore)),
        (DIVERT, Chain::regular(divert)),
    ]
}

/// Every packet is judged. With a stamp, the fast path would carry the connection past the guard.
fn admission(family: Family) -> (&'static str, Chain) {
    let rule = || Rule::new(family);
    let rules = [
        rule().has_bits(CtState, ct::RELATED).is(IifGroup, POD_LINK_GROUP).jump(RELATED),
        rule().jump(View::EGRESS.name()),
        rule().jump(View::INGRESS.name()),
        first_packet(family).report(Sighting::Opened),
    ];
    (ADMIT, Chain::regular(rules))
}

/// What is forwarded has found no guard, or is older than the policy.
fn closing(family: Family) -> Vec<(&'static str, Chain)> {
    let rule = || Rule::new(family);
    let tcp = || rule().is(CtProtocol, Protocol::Tcp.number().into());
    let close = [
        rule().in_set(&[CtClient, CtServer], HAIRPINS).back().comment("a pod always reaches itself"),
        to_guarded_port(rule()).goto(NO_GUARD),
        (tcp().in_set(&[CtClient, CtClientPort], GUARDED).report(Sighting::NoGuard))
            .comment("conntrack heard the server first"),
        rule().protocol(Protocol::Tcp).in_set(&[Daddr, Dport], GUARDED).report(Sighting::NoConnection),
    ];
    let no_guard = [
        rule().jump(View::EGRESS.name()),
        rule().jump(View::INGRESS.name()),
        rule().report(Sighting::NoGuard),
    ];
    vec![
        (CLOSE, Chain::regular(close)),
        (NO_GUARD, Chain::regular(no_guard)),
        sightings::chain(family, Sighting::NoGuard),
    ]
}

impl Rules {
    /// Whether this kernel has all that it takes. One that lacks something must not fail the other rules.
    pub fn try_diverting(&mut self, family: Family) -> Result<()> {
        let (table, guard) = (Table { family, name: "podwire-probe" }, guard_address(family));
        let rule = Rule::new(family).protocol(Protocol::Tcp).tproxy(guard).set_zone(ZONE);
        let mut contents = Contents::default();
        contents.chains.insert(DIVERT.into(), Chain::regular([rule]));
        let mut transaction = Transaction::new();
        transaction.add_table(table, 0, "");
        transaction.change(table, &Contents::default(), &contents);
        transaction.delete_table(table);
        self.commit(transaction).map(drop)
    }
}
