//! The Gateway API's definitions, the objects that all its tests share, and short ways to ask about them.

use std::net::IpAddr;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::client::{Connection, Reply};
use crate::world::{World, items};

pub const GROUP: &str = "gateway.networking.k8s.io";
pub const CONTROLLER: &str = "podwire.io/ingress";
const PLURALS: [(&str, &str); 5] = [
    ("GatewayClass", "gatewayclasses"),
    ("Gateway", "gateways"),
    ("HTTPRoute", "httproutes"),
    ("GRPCRoute", "grpcroutes"),
    ("ReferenceGrant", "referencegrants"),
];

/// They take any content and fill in no defaults.
pub fn definitions() -> [Value; 5] {
    PLURALS.map(|(kind, plural)| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |name| {
            json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": {"status": {}}})
        };
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": GROUP, "names": {"kind": kind, "plural": plural},
                "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
                "versions": [version("v1"), version("v1beta1")],
            },
        })
    })
}

/// From the short form of objects.yaml.
pub fn object(short: &Value) -> Value {
    let namespace = short["namespace"].as_str().unwrap_or("default");
    let mut spec = short["spec"].clone();
    if short["kind"] == "Gateway" && spec["gatewayClassName"].is_null() {
        spec["gatewayClassName"] = "podwire".into();
    }
    let metadata = json!({"name": short["name"], "namespace": namespace});
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": short["kind"], "metadata": metadata, "spec": spec})
}

/// Done once, for whichever test comes first.
pub fn set(world: &World) -> Result<()> {
    static DONE: OnceLock<Result<(), String>> = OnceLock::new();
    let outcome = DONE.get_or_init(|| install(world).map_err(|error| format!("{error:#}")));
    outcome.clone().map_err(|error| anyhow!(error))
}

fn install(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    cluster.apply(&definitions())?;
    world.services(&["red", "green", "blue"])?;
    let cafe = json!({"name": "cafe", "labels": {"guest": "true"}});
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": cafe}),
        world.authority.secret("default", "front", &["front.test", "back.test"])?,
        world.authority.secret("cafe", "till", &["till.test"])?,
    ];
    for (port, (namespace, name, mut spec)) in (9500..).zip([
        ("cafe", "tea", json!({})),
        ("cafe", "cake", json!({})),
        ("default", "manual", json!({})),
        ("default", "headless-manual", json!({"clusterIP": "None"})),
        ("default", "headless", json!({"clusterIP": "None", "selector": {"app": "crowd"}})),
        ("default", "h2c", json!({"selector": {"app": "crowd"}})),
        ("default", "idle", json!({"selector": {"app": "nobody"}})),
    ]) {
        world.pods.iter().try_for_each(|pod| world.echo.serve(pod, port, name))?;
        let protocol = if name == "h2c" { "kubernetes.io/h2c" } else { "http" };
        spec["ports"] = json!([{"name": "http", "port": 80, "targetPort": port, "appProtocol": protocol}]);
        let metadata =
            json!({"name": name, "namespace": namespace, "labels": {"kubernetes.io/service-name": name}});
        objects.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
        if spec["selector"].is_null() {
            objects.push(json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4",
                "ports": [{"name": "http", "port": port}], "endpoints": [{"addresses": [world.pods[0].address]}],
            }));
        }
    }
    let short: Vec<Value> = serde_saphyr::from_str(include_str!("objects.yaml"))?;
    objects.extend(short.iter().map(object));
    cluster.kubectl_on(&definitions(), &["wait", "--for=condition=Established", "--timeout=60s"])?;
    eventually(60, "the definitions to be served", || cluster.apply(&objects))
}

/// Such as `Accepted ResolvedRefs=BackendNotFound`. Fails unless all are of the object's generation.
pub fn conditions(object: &Value, holder: &Value) -> Result<String> {
    let tell = |it: &Value| {
        ensure!(it["observedGeneration"] == object["metadata"]["generation"], "{it} is not up to date");
        let [kind, reason] = ["type", "reason"].map(|key| it[key].as_str().unwrap_or_default());
        Ok(match it["status"] == "True" {
            true if kind == reason => kind.to_owned(),
            true => format!("{kind}({reason})"),
            false => format!("{kind}={reason}"),
        })
    };
    Ok(items(&holder["conditions"]).map(tell).collect::<Result<Vec<_>>>()?.join(" "))
}

/// Waits until the Gateway is programmed.
pub fn address_of(world: &World, gateway: &str) -> Result<IpAddr> {
    eventually(60, &format!("Gateway {gateway} to be programmed"), || {
        let gateway = world.cluster.get(&["gateway", gateway])?;
        let status = &gateway["status"];
        ensure!(conditions(&gateway, status)? == "Accepted Programmed", "{status}");
        Ok(status["addresses"][0]["value"].as_str().context("no address")?.parse()?)
    })
}

/// `request` is a URL, and then any headers as `name=value`.
pub fn ask(world: &World, address: IpAddr, request: &str) -> Result<Reply> {
    let mut words = request.split(' ');
    let (scheme, rest) = words.next().and_then(|url| url.split_once("://")).context("no URL")?;
    let (authority, path) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
    let tls = (scheme == "https").then_some((&world.authority.trust, authority));
    let port =
        authority.split_once(':').map_or(Ok(if tls.is_some() { 443 } else { 80 }), |it| it.1.parse())?;
    let headers = Vec::from_iter(words.filter_map(|word| word.split_once('=')));
    Connection::open(&world.outside, (address, port).into(), tls)?.ask("GET", authority, path, &headers)
}

/// Waits until all requests at once get their backend, or else their status.
pub fn expect(world: &World, gateway: &str, cases: &[(&str, Result<&str, u16>)]) -> Result<IpAddr> {
    let address = address_of(world, gateway)?;
    eventually(60, &format!("the routes of Gateway {gateway}"), || {
        for (request, wanted) in cases {
            let reply = ask(world, address, request).context(request.to_string())?;
            ensure!(reply.outcome() == *wanted, "{request} should get {wanted:?}: {reply:?}");
        }
        Ok(address)
    })
}

/// Waits until each of these routes has those conditions, for each of podwire's parents.
pub fn expect_routes(world: &World, wanted: &[(&str, &str)]) -> Result<()> {
    eventually(60, "the routes' conditions", || {
        let list = world.cluster.get(&["httproutes,grpcroutes", "--all-namespaces"])?;
        for (name, wanted) in wanted {
            let route =
                items(&list["items"]).find(|it| it["metadata"]["name"] == *name).context("no route")?;
            let ours = items(&route["status"]["parents"]).filter(|it| it["controllerName"] == CONTROLLER);
            let found = ours.map(|parent| conditions(route, parent)).collect::<Result<Vec<_>>>()?.join(", ");
            ensure!(found == *wanted, "{name} should have {wanted}: {}", route["status"]);
        }
        Ok(())
    })
}
