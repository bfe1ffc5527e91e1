//! Short ways to write manifests, and answers as text.

use podwire_compile::http::HttpCompiler;
pub use podwire_model::Kind;
use podwire_model::cluster::{Change, Object};
use podwire_model::http::ingress::Secret;
use podwire_model::http::{Action, Door, HttpTables, Request, Resource, Route, host_name, normalise};
pub use podwire_model::settings::Settings;
use podwire_model::{Name, ObjectName};
use podwire_source::wire::convert;
pub use serde_json::{Value, json};

/// What a source says of one object.
pub type Manifest = Vec<Change>;

pub fn compile(manifests: &[Manifest]) -> HttpTables {
    compile_with(&Settings::default(), manifests)
}

pub fn compile_with(settings: &Settings, manifests: &[Manifest]) -> HttpTables {
    let all_at_once = |manifests: &[Manifest]| {
        let mut compiler = HttpCompiler::new(settings);
        apply(&mut compiler, manifests.concat());
        compiler.tables().clone()
    };
    let (tables, empty) = (all_at_once(manifests), all_at_once(&[]));
    for order in [Vec::from_iter(manifests), Vec::from_iter(manifests.iter().rev())] {
        let mut compiler = HttpCompiler::new(settings);
        order.iter().for_each(|&manifest| drop(apply(&mut compiler, manifest.clone())));
        assert_eq!(compiler.tables(), &tables, "the order of events shows");
        order.iter().for_each(|manifest| drop(apply(&mut compiler, removal(manifest))));
        assert_eq!(compiler.tables(), &empty, "something is left");
    }
    tables
}

pub fn apply(compiler: &mut HttpCompiler, changes: Vec<Change>) -> podwire_compile::http::Compiled {
    changes.into_iter().for_each(|change| compiler.apply(change));
    compiler.compile()
}

pub fn removal(manifest: &Manifest) -> Manifest {
    let Change::Put(object) = &manifest[0] else { panic!("refused: {manifest:?}") };
    vec![Change::Remove(object.reference())]
}

/// Of the class `podwire`, unless `extra` says otherwise. The lower `age`, the older. A rule is
/// `HOST TYPE PATH SERVICE`, with `-` for no host. `extra` has fields of the spec, `namespace`, and annotations,
/// which take ingress-nginx's prefix unless they have one.
pub fn ingress(name: &str, age: u8, rules: &[&str], extra: Value) -> Manifest {
    let rule = |text: &&str| {
        let [host, kind, path, service] = Vec::from_iter(text.split(' '))[..] else { panic!("{text}") };
        let path = json!({"path": path, "pathType": kind, "backend": backend(service)});
        json!({"host": host.trim_matches('-'), "http": {"paths": [path]}})
    };
    let mut object = json!({
        "metadata": {"name": name, "creationTimestamp": format!("2024-01-01T00:00:{age:02}Z")},
        "spec": {"ingressClassName": "podwire", "rules": Value::from_iter(rules.iter().map(rule))},
    });
    for (key, value) in extra.as_object().unwrap().clone() {
        match key.as_str() {
            "ingressClassName" | "tls" | "defaultBackend" => object["spec"][key] = value,
            "namespace" => object["metadata"][key] = value,
            _ if key.contains('/') => object["metadata"]["annotations"][key] = value,
            _ => object["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{key}")] = value,
        }
    }
    convert(Kind::Ingress, &object)
}

/// `SERVICE`, for port 80, or `SERVICE:PORT`.
pub fn backend(text: &str) -> Value {
    let (name, port) = text.split_once(':').unwrap_or((text, "80"));
    let port = port.parse::<u16>().map_or(json!({"name": port}), |number| json!({"number": number}));
    json!({"service": {"name": name, "port": port}})
}

pub fn class(name: &str, controller: &str, is_default: bool) -> Manifest {
    let annotations = json!({"ingressclass.kubernetes.io/is-default-class": is_default.to_string()});
    let metadata = json!({"name": name, "annotations": annotations});
    convert(Kind::IngressClass, &json!({"metadata": metadata, "spec": {"controller": controller}}))
}

pub fn secret(name: &str, data: &[(&str, &str)]) -> Manifest {
    let data = data.iter().map(|(key, value)| (Name::from(*key), value.as_bytes().to_vec())).collect();
    let secret = Secret { name: ObjectName::new("default", name), data };
    vec![Change::Put(Object::Http(Box::new(Resource::Secret(secret))))]
}

pub fn certificate(name: &str) -> Manifest {
    secret(name, &[("tls.crt", name), ("tls.key", "hush")])
}

/// With the port 80, named `http`.
pub fn service(name: &str, cluster_ips: &[&str]) -> Manifest {
    let spec = json!({"clusterIPs": cluster_ips, "ports": [{"name": "http", "port": 80}]});
    convert(Kind::Service, &json!({"metadata": {"name": name}, "spec": spec}))
}

/// For port 8080 of the Service that its name starts with. An endpoint is an address, and may end in
/// ` unready` or ` terminating`.
pub fn slice(name: &str, endpoints: &[&str]) -> Manifest {
    let endpoint = |text: &&str| {
        let (address, state) = text.split_once(' ').unwrap_or((text, ""));
        let conditions = json!({"ready": state.is_empty(), "serving": state != "unready", "terminating": state == "terminating"});
        json!({"addresses": [address], "conditions": conditions})
    };
    let object = json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name.split('-').next()}},
        "addressType": if endpoints[0].contains(':') { "IPv6" } else { "IPv4" },
        "ports": [{"name": "http", "port": 8080}],
        "endpoints": Value::from_iter(endpoints.iter().map(endpoint)),
    });
    convert(Kind::EndpointSlice, &object)
}

struct Get(String, String);

impl Request for Get {
    fn host(&self) -> &str {
        &self.0
    }

    fn path(&self) -> &str {
        &self.1
    }

    fn method(&self) -> &str {
        "GET"
    }

    fn query(&self) -> &str {
        ""
    }

    fn header(&self, _: &str) -> Option<&[u8]> {
        None
    }
}

/// `url` has no scheme.
pub fn route<'a>(tables: &'a HttpTables, url: &str) -> Option<&'a Route> {
    let (host, path) = url.split_at(url.find('/').unwrap());
    let request = Get(host_name(host).into(), normalise(path).unwrap().into());
    tables.route(&Door::Ingress, &request).map(|route| &**route)
}

/// Each case is a URL, and the Service or the status that it gets.
#[track_caller]
pub fn expect(tables: &HttpTables, cases: &[&str]) {
    let answer = |case: &&str| {
        let url = case.rsplit_once(' ').unwrap().0;
        match route(tables, url).map(|route| &route.action) {
            Some(Action::Forward(shares)) => {
                format!("{url} {}", shares[0].backend.as_ref().unwrap().service.name)
            }
            Some(Action::Refuse { status, .. }) => format!("{url} {status}"),
            Some(other) => panic!("{other:?}"),
            None => format!("{url} 404"),
        }
    };
    assert_eq!(Vec::from_iter(cases.iter().map(answer)), cases);
}

/// `OBJECT REASON`, but for missing Services, which most scenarios do without.
pub fn problems(tables: &HttpTables) -> Vec<String> {
    let all = tables.problems.values().flatten().filter(|problem| problem.reason != "MissingService");
    all.map(|problem| format!("{} {}", problem.object.name.name, problem.reason)).collect()
}
