//! The Gateway API, installed after the chart. These restate its conformance cases for core HTTPRoutes.

mod grpc;
mod stage;

use anyhow::{Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use self::stage::{CONTROLLER, address_of, ask, conditions, expect, expect_routes, object};
use crate::client::Connection;
use crate::world::{World, items};

const FINE: &str = "Accepted ResolvedRefs";

pub fn gw_2_paths_and_headers_match_in_order_of_precedence(world: &World) -> Result<()> {
    stage::set(world)?;
    let cases = [
        ("http://exact.test/cart", Ok("red")),
        ("http://exact.test/help", Ok("green")),
        ("http://exact.test/", Err(404)),
        ("http://exact.test/cart/1", Err(404)),
        ("http://exact.test/help/", Err(404)),
        ("http://exact.test/Help", Err(404)),
        ("http://order.test/a", Ok("red")),
        ("http://order.test/a/b", Ok("green")),
        ("http://order.test/a/x", Ok("blue")),
        ("http://order.test/a/b/x", Ok("red")),
        ("http://order.test/a/b/c/x", Ok("green")),
        ("http://headers.test Plan=free", Ok("red")),
        ("http://headers.test Plan=paid", Ok("green")),
        ("http://headers.test Plan=paid Zone=east", Ok("blue")),
        ("http://headers.test Plan=paid Zone=north", Ok("green")),
        ("http://headers.test Zone=north", Ok("red")),
        ("http://headers.test Zone=south", Ok("red")),
        ("http://headers.test Zone=east", Err(404)),
        ("http://headers.test Other=free", Err(404)),
        ("http://one.test/any", Ok("red")),
        ("http://one.test/beta", Ok("green")),
        ("http://one.test/beta/", Ok("green")),
        ("http://one.test/beta/x", Ok("green")),
        ("http://one.test/betas", Ok("red")),
        ("http://one.test/x/beta", Ok("red")),
        ("http://one.test Track=beta", Ok("green")),
        ("http://two.test/beta", Ok("red")),
    ];
    expect(world, "plain", &cases)?;
    expect_routes(world, &["exact", "order", "headers", "stable", "beta"].map(|route| (route, FINE)))
}

pub fn gw_1_hostnames_of_routes_and_listeners_intersect(world: &World) -> Result<()> {
    stage::set(world)?;
    let cases = [
        ("http://shop.test", Ok("red")),
        ("http://www.shop.test", Ok("green")),
        ("http://eu.shop.test", Ok("blue")),
        ("http://a.b.shop.test", Ok("blue")),
        ("http://a.b.labs.test", Ok("blue")),
        ("http://labs.test", Err(404)),
        ("http://other.test", Err(404)),
        ("http://eu.shop.test/below", Ok("blue")),
        ("http://www.shop.test/below", Err(404)),
        ("http://shop.test/narrow", Ok("green")),
        ("http://x.labs.test/narrow", Ok("green")),
        ("http://x.y.labs.test/narrow", Ok("green")),
        ("http://y.labs.test/narrow", Err(404)),
        ("http://labs.test/narrow", Err(404)),
        ("http://other.test/narrow", Err(404)),
        ("http://www.shop.test/wide", Ok("red")),
        ("http://eu.shop.test/wide", Err(404)),
        ("http://x.y.labs.test/wide", Ok("red")),
        ("http://labs.test/wide", Err(404)),
        ("https://front.test", Ok("red")),
        ("https://back.test", Err(404)),
        ("https://till.test", Ok("green")),
    ];
    let address = expect(world, "named", &cases)?;
    let mut connection = Connection::open(&world.outside, (address, 80).into(), None)?;
    let reply = connection.ask("GET", "shop.test:4321", "/", &[])?;
    ensure!(reply.outcome() == Ok("red") && reply.echo["host"] == "shop.test:4321", "{reply:?}");
    expect_attached(world, "named", &[2, 2, 1, 4, 1, 1])
}

pub fn gw_3_filters_edit_and_redirect_and_an_unknown_one_closes_its_rule(world: &World) -> Result<()> {
    stage::set(world)?;
    let cases = [
        ("http://filters.test/edit", Ok("red")),
        ("http://filters.test/found", Err(302)),
        ("http://filters.test/moved", Err(301)),
        ("http://filters.test/guarded", Err(500)),
        ("http://filters.test/other", Ok("green")),
    ];
    let address = expect(world, "plain", &cases)?;
    for (sent, wanted) in [
        ("", json!(["gold", "main", "gate", "yes", null, null, null])),
        (
            " x-tier=tin X-VIA=cdn x-debug=1 X-Trace=1 x-own=1",
            json!(["gold", "main", "cdn,gate", "yes", null, null, "1"]),
        ),
    ] {
        let reply = ask(world, address, &format!("http://filters.test/edit{sent}"))?;
        let names = ["x-tier", "x-shop", "x-via", "x-seen", "x-debug", "x-trace", "x-own"];
        ensure!(json!(names.map(|name| &reply.echo["headers"][name])) == wanted, "{reply:?}");
    }
    let reply = ask(world, address, "http://filters.test/moved/x?y=1")?;
    ensure!(reply.header("location") == "http://new.test/moved/x?y=1", "{reply:?}");
    expect_routes(world, &[("filters", "Accepted ResolvedRefs PartiallyInvalid(UnsupportedValue)")])?;
    world.expect_event("filters", "ExtensionRef")
}

pub fn gw_3_backends_of_every_type_share_by_weight(world: &World) -> Result<()> {
    stage::set(world)?;
    let cases = [
        ("http://backends.test/omitted", Err(500)),
        ("http://backends.test/empty", Err(500)),
        ("http://backends.test/headless", Ok("headless")),
        ("http://backends.test/manual", Ok("manual")),
        ("http://backends.test/both", Ok("headless-manual")),
        ("http://backends.test/idle", Err(503)),
        ("http://backends.test/h2c", Ok("h2c")),
    ];
    let address = expect(world, "plain", &cases)?;
    ensure!(ask(world, address, "http://backends.test/h2c")?.echo["version"] == "HTTP/2.0");
    let mut connection = Connection::open(&world.outside, (address, 80).into(), None)?;
    let mut red = 0;
    for _ in 0..600 {
        let reply = connection.ask("GET", "backends.test", "/split", &[])?;
        ensure!(matches!(reply.outcome(), Ok("red" | "green")), "{reply:?}");
        red += usize::from(reply.outcome() == Ok("red"));
    }
    // Six standard deviations.
    ensure!(red.abs_diff(450) <= 64, "three in four should be red, and {red} of 600 are");
    expect_routes(world, &[("backends", FINE)])
}

pub fn gw_4_namespaces_need_leave_to_attach_and_to_refer(world: &World) -> Result<()> {
    stage::set(world)?;
    let cases = [
        ("http://any.test/shared", Ok("blue")),
        ("http://any.test", Ok("tea")),
        ("http://any.test:81/shared", Ok("tea")),
    ];
    let guests = expect(world, "guests", &cases)?;
    let cases = [
        ("http://any.test/shared", Ok("blue")),
        ("http://any.test", Err(404)),
        ("http://granted.test", Ok("tea")),
        ("http://granted.test/cake", Err(500)),
        ("http://odd-kind.test", Err(500)),
        ("http://absent.test", Err(500)),
        ("http://intruder.test", Err(404)),
        ("http://no-section.test", Err(404)),
    ];
    ensure!(expect(world, "plain", &cases)? != guests, "two Gateways have one address");
    let routes = [
        ("shared", "Accepted ResolvedRefs, Accepted ResolvedRefs"),
        ("guest", FINE),
        ("granted", "Accepted ResolvedRefs=RefNotPermitted"),
        ("odd-kind", "Accepted ResolvedRefs=InvalidKind"),
        ("absent", "Accepted ResolvedRefs=BackendNotFound"),
        ("intruder", "Accepted=NotAllowedByListeners ResolvedRefs"),
        ("no-section", "Accepted=NoMatchingParent ResolvedRefs"),
        ("no-host", "Accepted=NoMatchingListenerHostname ResolvedRefs"),
    ];
    expect_routes(world, &routes)?;
    expect_attached(world, "plain", &[12])?;

    world.cluster.kubectl(&["-n=cafe", "delete", "referencegrant", "tea"])?;
    expect(world, "plain", &[("http://granted.test", Err(500))])?;
    world.cluster.kubectl(&["label", "namespace", "cafe", "guest-"])?;
    expect(world, "guests", &[("http://any.test:81", Err(404)), ("http://any.test", Ok("tea"))]).map(drop)
}

pub fn grpc_routes_match_by_service_method_header_and_host(world: &World) -> Result<()> {
    stage::set(world)?;
    let (plain, named) = (address_of(world, "plain")?, address_of(world, "named")?);
    eventually(60, "the gRPC routes", || {
        for (address, method, plan, wanted) in [
            (plain, "calls.test/shop.Cart/Add", "paid", Ok("red")),
            (plain, "calls.test/shop.Cart/Pay", "free", Ok("green")),
            (plain, "calls.test/shop.Cart/Pay", "paid", Ok("blue")),
            (plain, "calls.test/shop.Cart/Check", "free", Ok("red")),
            (plain, "calls.test/shop.Stock/Check", "free", Ok("blue")),
            (plain, "calls.test/shop.Carts/Add", "free", Err(404)),
            (plain, "calls.test/shop.Gone/Add", "free", Err(503)),
            (named, "calls.labs.test/shop.Cart/Add", "free", Ok("green")),
            (named, "calls.test/shop.Cart/Add", "free", Err(404)),
        ] {
            let outcome = grpc::call(world, address, method, plan)?;
            ensure!(outcome == wanted.map(String::from), "{method} should get {wanted:?}, not {outcome:?}");
        }
        Ok(())
    })?;
    expect_routes(world, &[("calls", "Accepted ResolvedRefs=BackendNotFound"), ("lab-calls", FINE)])
}

pub fn gw_4_status_follows_edits_and_leaves_other_controllers_alone(world: &World) -> Result<()> {
    stage::set(world)?;
    let cluster = &world.cluster;
    let route = |parents: Value, backend: &str| {
        let rules = json!([{"backendRefs": [{"name": backend, "port": 80}]}]);
        let spec = json!({"parentRefs": parents, "hostnames": ["edited.test"], "rules": rules});
        cluster.apply(&[object(&json!({"kind": "HTTPRoute", "name": "edited", "spec": spec}))])
    };
    route(json!([{"name": "theirs"}]), "red")?;
    let theirs =
        json!({"parentRef": {"name": "theirs"}, "controllerName": "other.test/gateway", "conditions": []});
    let patch = format!("--patch={}", json!({"status": {"parents": [theirs]}}));
    cluster.kubectl(&["patch", "httproute", "edited", "--subresource=status", "--type=merge", &patch])?;
    for backend in ["red", "green"] {
        route(json!([{"name": "theirs"}, {"name": "plain"}]), backend)?;
        expect_routes(world, &[("edited", FINE)])?;
        expect(world, "plain", &[("http://edited.test", Ok(backend))])?;
    }
    route(json!([{"name": "theirs"}]), "red")?;
    expect_routes(world, &[("edited", "")])?;
    let status = &cluster.get(&["httproute", "edited"])?["status"];
    ensure!(status["parents"] == json!([theirs]), "{status}");
    Ok(())
}

/// Removes the definitions, so it comes last of these.
pub fn a_gateways_service_lasts_as_long_as_it_and_its_definition(world: &World) -> Result<()> {
    stage::set(world)?;
    let cluster = &world.cluster;
    let expect_services = |wanted: &str| {
        eventually(60, &format!("Services for {wanted:?}"), || {
            let format = r"-o=jsonpath={.items[*].metadata.annotations.podwire\.io/gateway}";
            let found = cluster.kubectl(&[
                "-n=kube-system",
                "get",
                "services",
                "-l=podwire.io/gateway-service",
                format,
            ])?;
            ensure!(found.trim() == wanted, "there are: {found}");
            Ok(())
        })
    };
    let expect_class = || {
        eventually(60, "the GatewayClass", || {
            let class = cluster.get(&["gatewayclass", "podwire"])?;
            ensure!(class["spec"]["controllerName"] == CONTROLLER, "{class}");
            ensure!(conditions(&class, &class["status"])? == "Accepted", "{class}");
            Ok(())
        })
    };
    expect_class()?;
    expect_services("default/guests default/named default/plain")?;

    let address = address_of(world, "plain")?;
    let spec = json!({"listeners": [{"name": "web", "port": 8000, "protocol": "HTTP"}]});
    cluster.apply(&[object(&json!({"kind": "Gateway", "name": "plain", "spec": spec}))])?;
    ensure!(
        expect(world, "plain", &[("http://two.test:8000", Ok("red"))])? == address,
        "its address changed"
    );

    cluster.kubectl(&["delete", "gateway/guests", "gatewayclass/podwire", "--wait=false"])?;
    expect_services("default/named default/plain")?;
    expect_class()?;
    cluster.kubectl_on(&stage::definitions(), &["delete"])?;
    expect_services("")
}

/// By listener, all of which must be well.
fn expect_attached(world: &World, gateway: &str, wanted: &[u64]) -> Result<()> {
    eventually(60, &format!("{wanted:?} routes on the listeners of {gateway}"), || {
        let gateway = world.cluster.get(&["gateway", gateway])?;
        let listeners = &gateway["status"]["listeners"];
        ensure!(items(listeners).map(|it| &it["attachedRoutes"]).eq(wanted), "{listeners}");
        for listener in items(listeners) {
            let found = conditions(&gateway, listener)?;
            ensure!(found == "Accepted Programmed ResolvedRefs Conflicted=NoConflicts", "{listener}");
            let kinds = items(&listener["supportedKinds"]).map(|it| &it["kind"]);
            ensure!(kinds.eq(["HTTPRoute", "GRPCRoute"].iter()), "{listener}");
        }
        Ok(())
    })
}
