//! A proxy, and tables that a test edits.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use podwire_model::http::options::Options;
use podwire_model::http::*;
use podwire_model::{Kind, ObjectName, ObjectRef};
use podwire_proxy::{Config, Limits, Proxy};
use prometheus_client::registry::Registry;
use serde_json::Value;

pub const PLAIN: u16 = 8080;
pub const TLS: u16 = 8443;
pub const HTTP1: BackendProtocol = BackendProtocol { http2: false, tls: false };
pub const HTTP2: BackendProtocol = BackendProtocol { http2: true, tls: false };
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Rig {
    pub proxy: Proxy,
    pub tables: HttpTables,
    registry: Registry,
    log: Log,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Rig {
    pub fn start() -> Rig {
        Rig::limited(Limits::default())
    }

    pub fn limited(limits: Limits) -> Rig {
        Rig::with(|config| config.limits = limits)
    }

    /// Moves this thread to a new network namespace.
    pub fn with(configure: impl FnOnce(&mut Config)) -> Rig {
        unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root; run them with ./dev test");
        ip("link set lo up");
        let (log, mut registry) = (Log::default(), Registry::default());
        let mut config = Config { threads: 1, access_log: Some(Box::new(log.clone())), ..Config::default() };
        configure(&mut config);
        let proxy = Proxy::start(config, &mut registry).unwrap();
        let mut rig = Rig { proxy, tables: HttpTables::default(), registry, log };
        for (port, tls, public_port) in [(PLAIN, false, 80), (TLS, true, 443)] {
            rig.tables.listeners.insert(port, Listener { door: Door::Ingress, tls, public_port });
        }
        rig.apply();
        rig
    }

    pub fn apply(&self) {
        let errors = self.proxy.set(Arc::new(self.tables.clone()));
        assert!(errors.is_empty(), "{errors:?}");
    }

    /// Sends all of `host` to the Service of that name.
    pub fn serve(&mut self, host: &str, endpoints: &[SocketAddr], protocol: BackendProtocol) {
        self.tables.backends.insert(service(host), endpoints.into());
        self.routes(host, [route(host, protocol)]);
    }

    pub fn routes(&mut self, host: &str, routes: impl IntoIterator<Item = Route>) {
        let site = Site::new(routes.into_iter().map(Arc::new).collect());
        let sites = self.tables.sites.entry(Door::Ingress).or_default();
        sites.set(HostPattern::Exact(host.into()), Some(site.into()));
        self.apply();
    }

    /// Gives the route of [`Rig::serve`] other options.
    pub fn options(&mut self, host: &str, protocol: BackendProtocol, change: impl FnOnce(&mut Options)) {
        let mut options = Options::plain();
        change(&mut options);
        self.routes(host, [Route { options: options.into(), ..route(host, protocol) }]);
    }

    pub fn metrics(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        text
    }

    /// `line` is without the prefix of the names.
    pub async fn expect_metric(&self, line: &str) {
        let line = format!("podwire_ingress_{line}");
        eventually(|| Some(self.metrics()).filter(|all| !all.lines().any(|it| it == line))).await;
    }

    /// Drops the proxy, and returns its whole log.
    pub fn end(self) -> String {
        drop(self.proxy);
        String::from_utf8(self.log.0.lock().unwrap().clone()).unwrap()
    }

    /// Waits for that many lines.
    pub async fn log(&self, lines: usize) -> Vec<Value> {
        let text = || String::from_utf8(self.log.0.lock().unwrap().clone()).unwrap();
        eventually(|| Some(text()).filter(|text| text.lines().count() < lines)).await;
        assert!(text().bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')), "{:?}", text());
        text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn service(name: &str) -> BackendKey {
    BackendKey { service: ObjectName::new("shop", name), port: BackendPort::Number(80) }
}

pub fn route(name: &str, protocol: BackendProtocol) -> Route {
    Route {
        origin: ObjectRef { kind: Kind::Ingress, name: ObjectName::new("shop", name) },
        matching: Match::of_path(PathMatch::prefix("/")),
        action: Action::Forward(vec![Share { weight: 1, backend: Some(service(name)), protocol }]),
        options: Options::plain().into(),
        request_headers: HeaderEdits::default(),
    }
}

pub fn certificate(host: &str) -> Certificate {
    let made = rcgen::generate_simple_self_signed([host.into()]).unwrap();
    let (chain, key) = (made.cert.pem().into(), made.signing_key.serialize_pem().into());
    Certificate { secret: ObjectName::new("shop", host), chain, key }
}

#[allow(deprecated, reason = "it is the one that the proxy uses")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn ip(words: &str) {
    assert!(Command::new("ip").args(words.split(' ')).status().expect("install iproute2").success());
}

/// Asks until there is no complaint.
pub async fn eventually(mut complaint: impl FnMut() -> Option<String>) {
    let began = Instant::now();
    while let Some(complaint) = complaint() {
        assert!(began.elapsed() < PATIENCE, "still: {complaint}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Fails where a fault would make a test hang.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}
