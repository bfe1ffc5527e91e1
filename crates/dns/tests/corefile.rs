//! Corefiles as clusters have them, and as they should not be.
#![allow(clippy::unwrap_used)]

use podwire_dns::corefile::import;
use podwire_model::dns::DnsSettings;
use serde_json::{Value, json};

#[track_caller]
fn check(text: &str, values: Value, remarked_lines: &[usize]) {
    let imported = import(text).unwrap();
    assert_eq!(imported.settings, serde_json::from_value::<DnsSettings>(values).unwrap());
    let lines: Vec<_> = imported.remarks.iter().map(|remark| remark.line).collect();
    assert_eq!(lines, remarked_lines, "{:#?}", imported.remarks);
}

#[test]
fn k3s_has_a_shorter_ttl_and_files_that_are_not_read() {
    check(include_str!("corefiles/k3s"), json!({"ttl": 5}), &[9, 14, 20, 22]);
}

#[test]
fn stub_domains_hosts_and_rewrites_are_carried_over() {
    let consul = ["10.150.0.1:8600", "10.150.0.2"];
    let values = json!({
        "domain": "k8s.example", "podRecords": "verified", "ttl": 5, "autopath": true, "cache": {"ttl": 60},
        "upstreams": ["10.0.0.2", "[fd00::2]:5353"], "upstreamOrder": "sequential", "forceTcp": true,
        "stubDomains": {"consul": consul, "lab.example": consul, "20.10.in-addr.arpa": consul, "old.example": ["10.0.0.9"]},
        "hosts": {"nas.example": ["192.0.2.9", "2001:db8::9"], "files.example": ["192.0.2.9"]},
        "rewrites": [
            {"from": "shop.example", "to": "web.shop.svc.k8s.example"},
            {"match": "regex", "from": r"(.*)\.apps\.example", "to": "{1}.shop.svc.k8s.example"},
        ],
    });
    let text = include_str!("corefiles/customised");
    check(text, values.clone(), &[15, 21, 30, 39]);
    check(&text.replace('\n', "\r\n").replace("    ", "\t"), values, &[15, 21, 30, 39]);
}

#[test]
fn what_would_change_its_meaning_is_left_out_and_named() {
    check(
        ".:5353 {\ncache 30\nforward . 10.0.0.2\nforward late.example 10.0.0.3\n}",
        json!({"upstreams": ["10.0.0.2"]}),
        &[4],
    );
    check(".:53 {\ncache 30\nforward . {$UPSTREAM}\n}\nx:54 {\nforward . 10.0.0.3\n}", json!({}), &[1, 3, 5]);
    check(
        ". {\nforward . /etc/resolv.conf\n}\ncluster.local {\nforward . 10.96.0.10\n}",
        json!({"cache": {"size": 0}}),
        &[5],
    );
}

#[test]
fn hosts_outside_the_zones_of_their_block_are_left_out() {
    for opening in ["corp.example:53 {\nhosts {", "example:53 {\nhosts /etc/hosts corp.example {"] {
        let entries = "10.0.0.1 b.other.example A.corp.example\nfallthrough";
        let text = format!("{opening}\n{entries}\n}}\n}}\n. {{\ncache 30\nforward . /etc/resolv.conf\n}}");
        check(&text, json!({"hosts": {"a.corp.example": ["10.0.0.1"]}}), &[3]);
        let remark = import(&text).unwrap().remarks[0].to_string();
        assert!(remark.contains("`b.other.example` is left out: it is outside the zones"), "{remark}");
    }
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (text, expected) in [
        ("# nothing\n", "line 1: there is no server block"),
        (
            "\nnameserver \x1b[2J\n",
            "line 2: expected a server block such as `.:53 {`, but found `nameserver \\u{1b}[2J`",
        ),
        (". {\n cache {\n}\n", "line 1: this { is never closed"),
        (".:53{\n}\n", "line 2: this } closes nothing"),
        (". {\n log \"x\n}", "line 2: this quote is never closed"),
        (&"a {\n".repeat(100_000), "line 9: blocks are nested deeper than the limit of 8"),
        ("(a) {\nimport a\nimport a\n}\n. {\nimport a\n}", "does a snippet import itself?"),
        (&format!("{}{{\n{}}}", "a ".repeat(500), "kubernetes\n".repeat(90_000)), "line 9: blocks and their"),
        (&format!(". {{\nhosts x {}\n}}", "a ".repeat(90_000)), "more zones than the limit of 4096"),
    ] {
        let error = import(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
