//! A proxy whose tables are compiled from Ingresses, and clients with addresses of their own.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use podwire_compile::http::HttpCompiler;
use podwire_model::Kind;
use podwire_model::settings::Settings;
use serde_json::{Map, Value, json};
use tokio::net::TcpSocket;

use crate::backend::Backend;
use crate::client::{Answer, Client};
use crate::harness::{PLAIN, Rig, service};

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

pub struct Shop {
    pub rig: Rig,
    /// Of the Service `web`.
    pub web: Backend,
    compiler: HttpCompiler,
    endpoints: Vec<(&'static str, Vec<SocketAddr>)>,
}

impl Shop {
    /// With the Ingress `web`, for all of the host `web`.
    pub async fn open(annotations: Pairs<'_>) -> Shop {
        let rig = Rig::with(|config| config.threads = 2);
        let mut settings = Settings::default();
        settings.ingress.take_over = vec!["nginx".into()];
        let (web, compiler) = (Backend::start().await, HttpCompiler::new(&settings));
        let mut shop = Shop { rig, web, compiler, endpoints: Vec::new() };
        shop.service("web", &[shop.web.address]);
        shop.annotate(annotations);
        shop
    }

    pub fn annotate(&mut self, annotations: Pairs) {
        self.put(Kind::Ingress, ingress("web", "/", annotations));
    }

    pub fn service(&mut self, name: &'static str, endpoints: &[SocketAddr]) {
        self.endpoints.push((name, endpoints.into()));
        let spec = json!({"clusterIP": "None", "ports": [{"port": 80}]});
        self.put(Kind::Service, json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec}));
    }

    pub fn users(&mut self, htpasswd: &str) {
        let data = json!({"auth": BASE64_STANDARD.encode(htpasswd)});
        self.put(Kind::Secret, json!({"metadata": {"namespace": "shop", "name": "users"}, "data": data}));
    }

    pub fn put(&mut self, kind: Kind, object: Value) {
        podwire_source::wire::convert(kind, &object).into_iter().for_each(|it| self.compiler.apply(it));
        self.compiler.compile();
        self.rig.tables = self.compiler.tables().clone();
        // No EndpointSlice may name a loopback address.
        for (name, endpoints) in &self.endpoints {
            self.rig.tables.backends.insert(service(name), endpoints[..].into());
        }
        self.rig.apply();
    }

    pub fn reasons(&self) -> Vec<&str> {
        self.rig.tables.problems.values().flatten().map(|problem| problem.reason.as_str()).collect()
    }
}

/// For a path of the host `web`, to the Service of its own name.
pub fn ingress(name: &str, path: &str, annotations: Pairs) -> Value {
    let annotations =
        annotations.iter().map(|(key, it)| (format!("nginx.ingress.kubernetes.io/{key}"), json!(it)));
    let backend = json!({"service": {"name": name, "port": {"number": 80}}});
    let path = json!({"path": path, "pathType": "ImplementationSpecific", "backend": backend});
    json!({
        "metadata": {"namespace": "shop", "name": name, "annotations": Map::from_iter(annotations)},
        "spec": {"ingressClassName": "nginx", "rules": [{"host": "web", "http": {"paths": [path]}}]},
    })
}

pub async fn client_at(address: &str) -> Client {
    let from = SocketAddr::new(address.parse().unwrap(), 0);
    let socket = if from.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.unwrap();
    socket.bind(from).unwrap();
    Client::over(socket.connect(SocketAddr::new(from.ip(), PLAIN)).await.unwrap(), false).await
}

/// On a new connection.
pub async fn ask_from(address: &str, method: &str, target: &str, headers: Pairs<'_>) -> Answer {
    let request = Request::builder().method(method).uri(format!("http://web{target}"));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    client_at(address).await.ask(request, "").await
}

pub async fn get(target: &str, headers: Pairs<'_>) -> Answer {
    ask_from("127.0.0.1", "GET", target, headers).await
}

impl Answer {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn backend(&self) -> SocketAddr {
        self.seen()["backend"].as_str().unwrap().parse().unwrap()
    }
}
