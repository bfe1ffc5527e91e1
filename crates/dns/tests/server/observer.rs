//! What the server's owner hears of answers, and how it holds them back.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

use hickory_proto::rr::RecordType::{A, AAAA, MX};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record};
use podwire_dns::{Answer, Hold, Observer};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::harness::*;

/// Holds back every answer about a name that starts with "held".
#[derive(Default)]
struct Owner {
    heard: Mutex<Vec<String>>,
    held: Mutex<Vec<oneshot::Sender<()>>>,
}

impl Observer for Owner {
    fn answered(&self, _: IpAddr, Answer { names, addresses, ttl }: Answer<'_>) -> Option<Hold> {
        self.heard.lock().unwrap().push(format!("{} {addresses:?} {ttl}", names.join(" ")));
        names[0].starts_with("held").then(|| {
            let (release, hold) = oneshot::channel();
            self.held.lock().unwrap().push(release);
            hold
        })
    }
}

impl Owner {
    fn start(values: Value) -> (Dns, Arc<Owner>) {
        let (dns, owner) = (Dns::start(values), Arc::<Owner>::default());
        dns.server.observe(owner.clone());
        dns.server.set_client(ip("127.0.0.1"), Some("empty".into()));
        (dns, owner)
    }

    fn news(&self) -> Vec<String> {
        std::mem::take(&mut self.heard.lock().unwrap())
    }

    fn next_held(&self) -> oneshot::Sender<()> {
        eventually("a reply is held", || !self.held.lock().unwrap().is_empty());
        self.held.lock().unwrap().remove(0)
    }
}

#[test]
fn the_owner_hears_every_name_that_led_to_an_address() {
    let (dns, owner) = Owner::start(json!({
        "autopath": true, "cache": {"size": 0}, "hosts": {"nas.example": ["2001:db8::9"]},
        "rewrites": [{"from": "old.example", "to": "new.example"}],
    }));
    let _upstream = Upstream::giving(STUB, 1);
    dns.alias("out", "old.example");
    for (name, rtype, heard) in [
        ("WWW.Example", A, "www.example [192.0.2.1] 300"),
        ("nas.example", AAAA, "nas.example [2001:db8::9] 30"),
        (WEB, A, "web.shop.svc.cluster.local [10.96.0.20] 30"),
        ("old.example", A, "old.example new.example [192.0.2.1] 300"),
        (
            "out.shop.svc.cluster.local",
            A,
            "out.shop.svc.cluster.local old.example new.example [192.0.2.1] 300",
        ),
        ("a.b.empty.svc.cluster.local", A, "a.b.empty.svc.cluster.local a.b [192.0.2.1] 300"),
        (r"www\.example.org", A, r"www\046example.org [192.0.2.1] 300"),
    ] {
        reply_to(name, rtype);
        over_tcp(&query(name, rtype));
        assert_eq!(owner.news(), [heard, heard]);
    }
    assert_eq!([ask("missing.example", A), ask(WEB, AAAA), ask(WEB, MX)], ["NXDOMAIN", "NODATA", "NODATA"]);
    assert_eq!(summary(&Client::at("127.0.0.2").exchange(&query(WEB, A))), "10.96.0.20", "to no pod");
    assert_eq!(owner.news(), [""; 0]);
}

#[test]
fn records_off_the_path_of_aliases_are_not_reported() {
    let (_dns, owner) = Owner::start(json!({"cache": {"size": 0}}));
    let _upstream = Upstream::scripted(STUB, |query, _| {
        let name = |text| Name::from_ascii(text).unwrap();
        let alias = |from, to| Record::from_rdata(name(from), 60, RData::CNAME(CNAME(name(to))));
        let address =
            |of, host| Record::from_rdata(name(of), 60, RData::A(Ipv4Addr::new(192, 0, 2, host).into()));
        let mut reply = answer(query, []);
        reply.add_answers([
            address("edge.cdn.example.", 1),
            alias("cdn.example.", "edge.cdn.example."),
            alias("www.example.", "CDN.example."),
            alias("stray.example.", "bank.example."),
            address("bank.example.", 2),
            alias("loop.example.", "loop.example."),
        ]);
        vec![reply]
    });
    // Many times, because addresses are shuffled, and must stay with their names.
    (0..20).for_each(|_| _ = reply_to("www.example", A));
    reply_to("loop.example", A);
    assert_eq!(owner.news(), ["www.example cdn.example edge.cdn.example [192.0.2.1] 60"; 20]);
}

#[test]
fn a_held_reply_waits_for_the_owner_and_holds_up_no_other() {
    let (_dns, owner) = Owner::start(defaults());
    let upstream = Upstream::giving(STUB, 1);
    let (client, mut stream) = (Client::new(), connect());
    // From the upstream at first, and then from the cache.
    for expected in ["192.0.2.1", "192.0.2.1", "SERVFAIL"] {
        client.send(&query("held.example", A));
        stream.write_all(&[framed(&query("held.example", A)), framed(&query(WEB, A))].concat()).unwrap();
        let releases = [owner.next_held(), owner.next_held()];
        assert_eq!(summary(&client.exchange(&query(WEB, A))), "10.96.0.20");
        assert_eq!(summary(&read_framed(&mut stream).unwrap()), "10.96.0.20");
        releases.into_iter().filter(|_| expected != "SERVFAIL").for_each(|release| release.send(()).unwrap());
        assert_eq!(
            [client.receive(), read_framed(&mut stream).unwrap()].each_ref().map(summary),
            [expected; 2]
        );
    }
    assert_eq!(upstream.names(), ["held.example."]);
}

#[test]
fn a_reply_that_is_never_released_fails_and_so_does_one_too_many() {
    let (dns, owner) = Owner::start(json!({"maxConcurrent": 2, "hosts": {"held.example": ["192.0.2.1"]}}));
    let client = Client::new();
    client.send(&query("held.example", A));
    let _late = owner.next_held();
    assert_eq!(summary(&client.exchange(&query("held.example", A))), "SERVFAIL");
    dns.server.drain();
    assert_eq!(summary(&client.receive()), "SERVFAIL");
}
