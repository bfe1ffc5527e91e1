//! What a change costs, and that no history shows.

use std::sync::Arc;

use podwire_compile::http::HttpCompiler;
use podwire_model::http::{Door, HostPattern, HttpTables};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::*;

#[test]
fn a_change_makes_anew_only_what_it_touches() {
    let mut compiler = HttpCompiler::new(&Settings::default());
    let of = |name, rule| ingress(name, 0, &[rule], json!({}));
    let start = [of("a", "h Prefix /a web"), of("b", "h Prefix /b web"), of("c", "g Prefix / web")];
    apply(&mut compiler, [start.concat(), service("web", &["10.96.0.1"])].concat());
    let before = compiler.tables().clone();
    let site = |tables: &HttpTables, host: &str| {
        Arc::as_ptr(tables.sites[&Door::Ingress].get(&HostPattern::Exact(host.into())).unwrap())
    };

    assert!(!apply(&mut compiler, [slice("unused-1", &["10.0.0.1"]), start[0].clone()].concat()).changed);
    assert!(apply(&mut compiler, slice("web-1", &["10.0.0.1"])).changed);
    assert_eq!(site(compiler.tables(), "h"), site(&before, "h"));

    let compiled = apply(&mut compiler, of("a", "h Prefix /a gone"));
    assert_eq!((compiled.changed, compiled.ingresses.len(), compiled.problems.len()), (true, 1, 1));
    assert_eq!(site(compiler.tables(), "g"), site(&before, "g"));
    assert!(std::ptr::eq(route(compiler.tables(), "h/b").unwrap(), route(&before, "h/b").unwrap()));
    expect(&before, &["h/a web"]);
}

fn any_manifest(random: &mut StdRng, place: usize) -> Manifest {
    let mut pick = |choices: &[&'static str]| *choices.choose(random).unwrap();
    match place {
        0 => class(
            "podwire",
            pick(&["podwire.io/ingress", "example.com/other"]),
            pick(&["", "default"]).is_empty(),
        ),
        1 => secret(
            "x",
            &[("tls.crt", pick(&["1", "2"])), ("tls.key", "k"), ("auth", pick(&["a:{PLAIN}b", ""]))],
        ),
        2 => certificate("y"),
        3 => service("web", &[pick(&["10.96.0.1", "fd00::1"])]),
        4 => slice("web-1", &[pick(&["10.0.0.1", "10.0.0.2 terminating", "fd01::1"])]),
        _ => {
            let hosts = ["a.foo", "*.foo", "-"];
            let parts: [&[_]; 4] =
                [&hosts, &["Exact", "Prefix"], &["/", "/a", "/a("], &["web", "web:1", "gone"]];
            let rules = [(); 2].map(|()| parts.map(&mut pick).join(" "));
            let options = [
                ("tls", json!([{"hosts": [pick(&hosts[..2])], "secretName": pick(&["x", "y"])}])),
                ("defaultBackend", backend("web")),
                ("ingressClassName", Value::Null),
                ("use-regex", json!("true")),
                ("canary", json!("true")),
            ];
            let mut extra = Value::from_iter(options.into_iter().filter(|_| random.random_bool(0.3)));
            if random.random_bool(0.3) {
                (extra["auth-type"], extra["auth-secret"]) = (json!("basic"), json!("x"));
            }
            let rules = &[&*rules[0], &*rules[1]][..random.random_range(0..=2)];
            ingress(&format!("ingress-{place}"), random.random_range(0..3), rules, extra)
        }
    }
}

#[test]
fn after_any_history_the_tables_are_those_of_a_fresh_start() {
    let (mut random, settings) = (StdRng::seed_from_u64(8), Settings::default());
    let (mut compiler, mut present) = (HttpCompiler::new(&settings), vec![Manifest::new(); 10]);
    compiler.compile();
    for step in 0..600 {
        let (before, mut changes) = (compiler.tables().clone(), Vec::new());
        for _ in 0..random.random_range(1..3) {
            let place = random.random_range(0..present.len());
            present[place] = any_manifest(&mut random, place);
            if random.random_bool(0.25) {
                changes.extend(removal(&std::mem::take(&mut present[place])));
            }
            changes.extend(present[place].clone());
        }
        let changed = apply(&mut compiler, changes).changed;
        let mut fresh = HttpCompiler::new(&settings);
        apply(&mut fresh, present.concat());
        assert_eq!(compiler.tables(), fresh.tables(), "step {step}");
        assert!(
            changed || HttpTables { problems: before.problems.clone(), ..fresh.tables().clone() } == before
        );
    }
}
