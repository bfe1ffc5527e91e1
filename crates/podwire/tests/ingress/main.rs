//! The process `podwire ingress`, in a lab: when it serves, what it tells, and how it ends.
#![allow(clippy::unwrap_used)]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::{fs, thread};

use podwire_lab::{Host, Lab, PATIENCE, Signal, eventually};
use podwire_model::Family;
use podwire_source::snapshot::{self, Snapshot};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use serde_json::json;

const PODWIRE: &str = env!("CARGO_BIN_EXE_podwire");
const SHOP: &str = "
{kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {nodeName: node-1}}
---
{kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8000}]}}
---
kind: Ingress
metadata: {name: shop}
spec:
  rules:
    - host: shop.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
";
const GATEWAY: &str = "
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gate}
spec: {gatewayClassName: podwire, listeners: [{name: plain, protocol: HTTP, port: 8888}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: api}
spec: {parentRefs: [{name: gate}], hostnames: [api.test], rules: [{backendRefs: [{name: web, port: 80}]}]}
";

fn send(from: &Host, to: impl Into<SocketAddr>, host: &str, path: &str) -> io::Result<TcpStream> {
    let to = to.into();
    let mut stream = from.run(|| TcpStream::connect_timeout(&to, PATIENCE))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes())?;
    Ok(stream)
}

/// The whole response, or the error.
fn get(from: &Host, to: impl Into<SocketAddr>, host: &str, path: &str) -> String {
    send(from, to, host, path).and_then(io::read_to_string).unwrap_or_else(|error| error.to_string())
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}

fn secret(host: &str, last_year: i32) -> String {
    let (key, mut parameters) =
        (KeyPair::generate().unwrap(), CertificateParams::new([host.into()]).unwrap());
    parameters.not_after = date_time_ymd(last_year, 1, 1);
    let data =
        json!({"tls.crt": parameters.self_signed(&key).unwrap().pem(), "tls.key": key.serialize_pem()});
    json!({"kind": "Secret", "metadata": {"name": "shop"}, "stringData": data}).to_string()
}

#[test]
fn the_lab_serves_ingresses_and_gateways_as_soon_as_they_are_applied() {
    let lab = Lab::builder(PODWIRE).families(&Family::BOTH).start().unwrap();
    assert_eq!(lab.describe().pods, [], "a lab without an Ingress has no pod for one");
    assert_eq!(lab.apply(&format!("{SHOP}---{GATEWAY}")).unwrap().warnings, [""; 0]);
    let (outside, urls) = (lab.outside(), lab.describe().urls);
    assert_eq!(
        Vec::from_iter(urls.iter().map(|it| (&*it.host, it.port))),
        [("shop.test", 80), ("api.test", 8888)]
    );
    for url in &urls {
        assert_eq!(url.addresses.len(), 2);
        for (&address, client) in url.addresses.iter().zip(&outside.addresses) {
            assert_has(&get(&outside, (address, url.port), &url.host, "/"), "pod=default/web node=node-1");
            assert_has(&get(&outside, (address, url.port), "other.test", "/"), " 404 ");
            eventually("the access log", || lab.ingress_log().contains(&format!("\"{client}")).then_some(()));
        }
    }

    let door = (lab.ingress_addresses()[0], 80);
    lab.delete("pod", "kube-system/podwire-ingress").unwrap();
    lab.delete("pod", "web").unwrap();
    assert_has(&get(&outside, door, "shop.test", "/"), " 503 ");
    lab.delete("ing", "shop").unwrap();
    assert_has(&get(&outside, door, "shop.test", "/"), " 404 ");
    lab.delete("gateway", "gate").unwrap();
    let after = lab.describe();
    assert_eq!((after.urls.len(), after.services.len()), (0, 3), "{after:?}");

    let unquoted = SHOP
        .replace("{name: shop}", "{name: shop, annotations: {nginx.ingress.kubernetes.io/auth-url: [x]}}");
    assert_has(
        &lab.apply(&unquoted).unwrap_err().to_string(),
        "manifests:7: Ingress default/shop: metadata.annotations",
    );
}

#[test]
fn ing_7_what_is_wrong_with_a_certificate_is_told_until_it_is_mended() {
    let lab = Lab::builder(PODWIRE).start().unwrap();
    let told = |manifests: &str| lab.apply(manifests).unwrap().warnings.join("\n");
    let missing = told(&format!("{SHOP}  tls: [{{hosts: [shop.test], secretName: shop}}]"));
    assert!(missing.starts_with("manifests:6: Ingress default/shop: "), "{missing}");
    assert_has(&told(&secret("shop.test", 2001)), "expired at 2001-01-01T00:00:00Z; renew it");
    assert_has(&told(&secret("other.test", 2999)), "is not valid for shop.test");
    assert_has(&told(&secret("shop.test", 2999).replace("PRIVATE KEY", "KEY")), "cannot be used: tls.key");
    assert_eq!(told(&secret("shop.test", 2100)), "");
    assert!(matches!(&lab.describe().urls[..], [url] if url.tls && url.port == 443));

    let pod = lab.pod("kube-system/podwire-ingress");
    let metrics = get(&pod, (pod.addresses[0], 10254), "", "/metrics");
    assert_has(&metrics, "expiry_timestamp_seconds{namespace=\"default\",secret=\"shop\"} 4102444800\n");
    assert_has(&metrics, "podwire_ingress_problems 0\n");
    let facts = serde_json::to_string(&lab.facts()).unwrap();
    assert!(!facts.contains("PRIVATE KEY") && !lab.ingress_log().contains("PRIVATE KEY"));
}

#[test]
fn nothing_is_served_before_the_view_is_complete_and_all_while_it_is_stale() {
    let lab = Lab::builder(PODWIRE).nodes(1).start_hosts().unwrap();
    let (host, dir) = (lab.outside(), tempfile::tempdir().unwrap());
    let (config, file) = (dir.path().join("settings"), dir.path().join("snapshot"));
    fs::write(&config, "ingress: {enabled: true}").unwrap();
    let command = || {
        let mut command = host.command(PODWIRE);
        command
            .arg("ingress")
            .arg("--config")
            .arg(&config)
            .arg("--snapshot")
            .arg(&file)
            .stdout(Stdio::null());
        command
    };
    let mut process = command().stderr(Stdio::null()).spawn().unwrap();
    let ask = |port, path| get(&host, (IpAddr::from(Ipv4Addr::LOCALHOST), port), "shop.test", path);
    let is_stale = || ask(10254, "/metrics").contains("podwire_ingress_stale 1").then_some(());

    eventually("the first attempt to read", is_stale);
    assert_has(&ask(10254, "/healthz"), " 200 ");
    assert_has(&ask(10254, "/readyz"), " 503 ");
    assert_has(&ask(8080, "/"), "refused");

    snapshot::write(&file, &Snapshot::default()).unwrap();
    eventually("readiness", || ask(10254, "/readyz").contains(" 200 ").then_some(()));
    assert_has(&ask(8080, "/"), " 404 ");
    let second = command().arg("--health-port=10255").output().unwrap();
    assert_eq!(second.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&second.stderr), "cannot listen on port 8080");

    fs::remove_file(&file).unwrap();
    eventually("the loss to be noticed", is_stale);
    assert_has(&ask(10254, "/readyz"), " 200 ");
    assert_has(&ask(8080, "/"), " 404 ");
    process.kill().unwrap();
    process.wait().unwrap();
}

#[test]
fn f33_after_sigterm_an_open_request_is_answered_and_then_the_process_ends() {
    let lab = Lab::builder(PODWIRE).start().unwrap();
    lab.apply(
        &SHOP.replace("name: web, labels", "name: web, annotations: {lab.podwire.io/silent: all}, labels"),
    )
    .unwrap();
    let backend = lab.pod("web").run(|| TcpListener::bind("0.0.0.0:8000")).unwrap();
    socket2::SockRef::from(&backend).set_read_timeout(Some(PATIENCE)).unwrap();
    let (outside, door) = (lab.outside(), (lab.ingress_addresses()[0], 80));
    let mut client = send(&outside, door, "shop.test", "/slow").unwrap();
    let (mut server, _) = backend.accept().unwrap();
    BufReader::new(&server).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).for_each(drop);

    thread::scope(|scope| {
        let ended = scope.spawn(|| lab.kill_ingress(Signal::SIGTERM).unwrap().unwrap());
        eventually("the port to close", || {
            get(&outside, door, "other.test", "/").contains("refused").then_some(())
        });
        assert_has(&lab.ingress_log(), "serving for another 1s");
        assert!(!ended.is_finished());
        server.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate").unwrap();
        let mut response = String::new();
        client.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 200") && response.ends_with("late"), "{response}");
        drop(client);
        assert!(ended.join().unwrap().success());
    });
    assert_has(&lab.ingress_log(), "/slow");
    lab.start_ingress().unwrap();
    assert_has(&get(&outside, door, "other.test", "/"), " 404 ");
}
