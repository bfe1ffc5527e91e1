//! What Kubernetes' conformance suite for Ingress controllers asks, over objects of our own.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::world::World;

pub fn ingress(name: &str, mut spec: Value) -> Value {
    spec["ingressClassName"] = "podwire".into();
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name}, "spec": spec})
}

/// Each path with its type and its Service.
pub fn rule(host: &str, paths: &[(&str, &str, &str)]) -> Value {
    let path = |&(kind, path, service)| json!({"pathType": kind, "path": path, "backend": backend(service)});
    json!({"host": host, "http": {"paths": Vec::from_iter(paths.iter().map(path))}})
}

/// One host, all of which goes to one Service.
pub fn simple(name: &str, host: &str, service: &str) -> Value {
    ingress(name, json!({"rules": [rule(host, &[("Prefix", "/", service)])]}))
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// A 404 means something only once the routes are there, so those that are served come first.
fn expect_all(world: &World, cases: &[(&str, Result<&str, u16>)]) -> Result<()> {
    for (url, wanted) in cases.iter().filter(|(_, wanted)| wanted.is_ok()) {
        world.expect(url, *wanted)?;
    }
    cases.iter().try_for_each(|(url, wanted)| {
        let reply = world.get(url)?;
        ensure!(reply.outcome() == *wanted, "{url} should give {wanted:?}: {reply:?}");
        Ok(())
    })
}

pub fn ing_5_6_a_default_backend_takes_every_request_and_all_its_pods_serve(world: &World) -> Result<()> {
    world.expect("http://anything.test", Err(404))?;
    world.service("catch-all")?;
    world.cluster.apply(&[ingress("catch-all", json!({"defaultBackend": backend("catch-all")}))])?;
    let outcome = every_request_is_taken(world);
    world.cluster.kubectl(&["delete", "ingress", "catch-all"])?;
    world.expect("http://anything.test", Err(404))?;
    outcome
}

fn every_request_is_taken(world: &World) -> Result<()> {
    world.expect_status("catch-all", &world.addresses)?;
    world.expect("http://anything.test", Ok("catch-all"))?;
    let bare = world.address.to_string();
    for (method, host, path) in [
        ("GET", "kiosk", "/"),
        ("GET", "kiosk", "/shelf"),
        ("POST", "till", "/"),
        ("PUT", &bare, "/item"),
        ("DELETE", "till", "/item"),
        ("PATCH", "kiosk", "/item"),
    ] {
        let reply = world.connect(host, false)?.ask(method, host, path, &[("User-Agent", "tester/1")])?;
        let (echo, has) = (&reply.echo, |name| !reply.header(name).is_empty());
        ensure!(reply.outcome() == Ok("catch-all") && reply.version == "HTTP/1.1", "{reply:?}");
        ensure!(["content-length", "content-type", "date", "server"].into_iter().all(has), "{reply:?}");
        let seen = ["/method", "/host", "/path", "/version", "/headers/user-agent"]
            .map(|field| echo.pointer(field).and_then(Value::as_str).unwrap_or_default());
        ensure!(seen == [method, host, path, "HTTP/1.1", "tester/1"], "{echo}");
    }
    // The last of the endpoints may still be on its way.
    eventually(30, "100 requests to reach all ten pods", || {
        let replies = (0..100).map(|_| world.get("http://spread.test")).collect::<Result<Vec<_>>>()?;
        ensure!(replies.iter().all(|reply| reply.status == 200), "{replies:?}");
        let pods = BTreeSet::from_iter(replies.iter().map(|reply| reply.echo["pod"].as_str()));
        ensure!(pods.len() == 10, "they reached {pods:?}");
        Ok(())
    })
}

pub fn ing_2_7_hosts_match_by_name_or_one_wildcard_label(world: &World) -> Result<()> {
    world.services(&["named", "starred"])?;
    let mut by_port_name = rule("www.shop.test", &[("Prefix", "/", "named")]);
    by_port_name["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "http"});
    let rules = [rule("*.blog.test", &[("Prefix", "/", "starred")]), by_port_name];
    let tls = json!([{"hosts": ["www.shop.test"], "secretName": "shop"}]);
    let mut hosts = ingress("hosts", json!({"tls": tls, "rules": rules}));
    world.cluster.apply(&[world.authority.secret("default", "shop", &["www.shop.test"])?, hosts.clone()])?;
    world.expect_status("hosts", &world.addresses)?;
    expect_all(
        world,
        &[
            ("https://www.shop.test", Ok("named")),
            ("http://mail.shop.test", Err(404)),
            ("http://ann.blog.test", Ok("starred")),
            ("http://old.ann.blog.test", Err(404)),
            ("http://blog.test", Err(404)),
        ],
    )?;
    let keeps_host = |url: &str, backend| {
        let reply = world.expect(url, Ok(backend))?;
        ensure!(
            url.ends_with(&format!("//{}", reply.echo["host"].as_str().unwrap_or_default())),
            "{reply:?}"
        );
        Ok(())
    };
    keeps_host("https://www.shop.test", "named")?;
    keeps_host("http://ann.blog.test", "starred")?;

    // Plain HTTP gets there by a redirect, as with ingress-nginx, or directly.
    let redirect = world.expect("http://www.shop.test/cart", Err(308))?;
    ensure!(world.get(redirect.header("location"))?.outcome() == Ok("named"), "{redirect:?}");
    hosts["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/ssl-redirect": "false"});
    world.cluster.apply(&[hosts])?;
    keeps_host("http://www.shop.test", "named")
}

pub fn ing_3_4_paths_match_whole_or_by_segments(world: &World) -> Result<()> {
    world.services(&["whole", "begun", "short", "long", "slashed"])?;
    let rules = [
        rule("exact.test", &[("Exact", "/cart", "whole")]),
        rule(
            "prefix.test",
            &[("Prefix", "/cart", "begun"), ("Prefix", "/api/v2", "long"), ("Prefix", "/api", "short")],
        ),
        rule("both.test", &[("Prefix", "/cart", "begun"), ("Exact", "/cart", "whole")]),
        rule("slash.test", &[("Prefix", "/api/v2/", "slashed"), ("Exact", "/cart/", "whole")]),
    ];
    world.cluster.apply(&[ingress("paths", json!({"rules": rules}))])?;
    world.expect_status("paths", &world.addresses)?;
    expect_all(
        world,
        &[
            ("http://exact.test/cart", Ok("whole")),
            ("http://exact.test/cart/", Err(404)),
            ("http://exact.test/CART", Err(404)),
            ("http://exact.test/till", Err(404)),
            ("http://prefix.test/cart", Ok("begun")),
            ("http://prefix.test/cart/", Ok("begun")),
            ("http://prefix.test/CART", Err(404)),
            ("http://prefix.test/api/v2", Ok("long")),
            ("http://prefix.test/api/v2/users", Ok("long")),
            ("http://prefix.test/api/users", Ok("short")),
            ("http://prefix.test/apiusers", Err(404)),
            ("http://both.test/cart", Ok("whole")),
            ("http://both.test/cart/", Ok("begun")),
            ("http://slash.test/api/v2", Ok("slashed")),
            ("http://slash.test/api/v2/", Ok("slashed")),
            ("http://slash.test/cart", Err(404)),
            ("http://slash.test/cart/", Ok("whole")),
        ],
    )
}

pub fn ing_1_8_another_class_gets_neither_traffic_nor_status(world: &World) -> Result<()> {
    world.service("classy")?;
    let of_class = |name: &str, class: &str| {
        let mut ingress = simple(name, &format!("{name}.test"), "classy");
        ingress["spec"]["ingressClassName"] = class.into();
        ingress
    };
    // The later one shows that the earlier has been seen.
    world.cluster.apply(&[of_class("foreign", "no-such-class"), of_class("moving", "podwire")])?;
    world.expect_status("moving", &world.addresses)?;
    expect_all(world, &[("http://moving.test", Ok("classy")), ("http://foreign.test", Err(404))])?;

    world.cluster.apply(&[of_class("moving", "no-such-class")])?;
    world.expect("http://moving.test", Err(404))?;
    world.expect_status("moving", &[])?;
    let status = &world.cluster.get(&["ingress", "foreign"])?["status"];
    ensure!(status["loadBalancer"]["ingress"].is_null(), "{status}");
    Ok(())
}
