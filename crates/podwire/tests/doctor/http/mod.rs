//! Ingresses, Gateways and HTTP policy, as `why` and `doctor` both see them.

mod faults;
mod in_lab;
mod policy;
mod requests;

use serde_json::{Value, json};

use crate::fixes;
use crate::support::{Machine, Report};

const HOST: &str = "shop.example";
const APP: &str = "
{kind: Deployment, metadata: {name: web}, spec: {replicas: 2,
 template: {metadata: {labels: {app: web}}, spec: {containers: [{ports: [{name: http, containerPort: 8080}]}]}}}}
---
{kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}]}}
---
{kind: Pod, metadata: {name: client, labels: {app: client}}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: shop}, spec: {ingressClassName: podwire,
 tls: [{hosts: [shop.example], secretName: shop-tls}],
 rules: [{host: shop.example, http: {paths: [{path: /cart, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}
";
const GATEWAY: &str = "
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge}, spec: {gatewayClassName: podwire, listeners: [
 {name: plain, port: 80, protocol: HTTP},
 {name: secure, port: 443, protocol: HTTPS, hostname: api.example, tls: {certificateRefs: [{name: api-tls}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: api}, spec: {parentRefs: [{name: edge}],
 hostnames: [api.example], rules: [{matches: [{path: {type: PathPrefix, value: /v1}}], backendRefs: [{name: web, port: 80}]}]}}
";

/// Valid from 2020 until that many days from now.
fn secret(name: &str, hosts: &[&str], days: i64) -> Value {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut wanted =
        rcgen::CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string()))).unwrap();
    let end = jiff::Timestamp::now().as_second() + days * 24 * 3600;
    wanted.not_before = rcgen::date_time_ymd(2020, 1, 1);
    wanted.not_after = rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(end as u64);
    let data = json!({"tls.crt": wanted.self_signed(&key).unwrap().pem(), "tls.key": key.serialize_pem()});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

fn settings(settings: Value) -> Value {
    let metadata = json!({"name": "podwire-agent", "namespace": "kube-system"});
    json!({"kind": "ConfigMap", "metadata": metadata, "data": {"settings.json": settings.to_string()}})
}

/// Manifests that work, until a test changes them.
struct Site {
    machine: Machine,
    objects: Vec<Value>,
    /// Chooses the file or the lab.
    place: &'static str,
}

impl Site {
    fn new() -> Site {
        let mut objects = fixes::parse(&format!("{APP}---{GATEWAY}"));
        objects.extend([secret("shop-tls", &[HOST], 90), secret("api-tls", &["api.example"], 90)]);
        Site { machine: Machine::new(), objects, place: "-f site.json" }
    }

    fn object(&mut self, name: &str) -> &mut Value {
        self.objects.iter_mut().rev().find(|it| it["metadata"]["name"] == name).unwrap()
    }

    fn set(&mut self, name: &str, pointer: &str, value: impl Into<Value>) {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.object(name).pointer_mut(parent).unwrap()[key] = value.into();
    }

    fn annotate(&mut self, annotation: &str, value: &str) {
        self.object("shop")["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{annotation}")] =
            value.into();
    }

    fn put(&mut self, object: Value) {
        self.objects.retain(|it| {
            (&it["kind"], &it["metadata"]["name"]) != (&object["kind"], &object["metadata"]["name"])
        });
        self.objects.push(object);
    }

    fn add(&mut self, yaml: &str) {
        fixes::parse(yaml).into_iter().for_each(|object| self.put(object));
    }

    fn remove(&mut self, name: &str) {
        self.objects.retain(|it| it["metadata"]["name"] != name);
    }

    fn save(&self) {
        self.machine.write("site.json", &Value::from(self.objects.clone()).to_string());
    }

    fn doctor(&self) -> Report {
        self.save();
        self.machine.doctor(self.place)
    }

    #[track_caller]
    fn why(&self, question: &str, status: i32, phrases: &[&str]) -> Value {
        self.save();
        self.machine.why_tells(&format!("{question} {}", self.place), status, phrases);
        let output = self.machine.run(&format!("why {question} {} -o json", self.place), "");
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    /// Plays the parts of kubectl and Helm, and gives the question that a fix says to ask instead.
    fn follow(&mut self, fix: &Value) -> Option<String> {
        self.add(fix["manifest"].as_str().unwrap_or_default());
        let mut question = None;
        for command in fix["commands"].as_array().unwrap() {
            let words = fixes::words(command.as_str().unwrap().split(" | ").next().unwrap());
            match Vec::from_iter(words.iter().map(String::as_str))[..] {
                ["podwire", "why", from, to, ..] => question = Some(format!("{from} {to}")),
                ["kubectl", _, _, "create", "secret", "tls", name, ..] => {
                    self.put(secret(name, &[HOST, "api.example"], 90))
                }
                ["kubectl", _, _, "create", "secret", "generic", name, "--from-file=auth"] => {
                    self.put(json!({"kind": "Secret", "metadata": {"name": name}, "stringData": {"auth": "ann:{PLAIN}swordfish"}}));
                }
                ["helm", .., setting] => self.put(settings(
                    json!({setting.strip_suffix(".enabled=true").unwrap(): {"enabled": true}}),
                )),
                _ => fixes::kubectl(&mut self.objects, &words),
            }
        }
        question
    }

    /// `why` blames this layer in these words, and is content once its fix is applied.
    #[track_caller]
    fn cure(&mut self, question: &str, layer: &str, phrases: &[&str]) {
        let report = self.why(question, 1, phrases);
        assert_eq!(report["layer"], layer, "{report:#}");
        let instead = self.follow(&report["fix"]);
        self.why(instead.as_deref().unwrap_or(question), 0, &[]);
    }

    /// The same for `doctor`.
    #[track_caller]
    fn heal(&mut self, id: &str, phrases: &[&str]) {
        let report = self.doctor().is(&[&format!("http/{id}")]).tells(phrases);
        report.fixes().for_each(|fix| _ = self.follow(fix));
        self.doctor().is(&[]);
    }
}
