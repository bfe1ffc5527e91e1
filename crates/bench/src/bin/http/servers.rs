//! nginx, podwire with one route, and podwire with many. Each has one thread, on the last core.

use std::path::{Path, PathBuf};
use std::thread::available_parallelism;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use podwire_bench::load::Store;
use podwire_e2e::{Cluster, eventually, host_addresses};
use serde_json::json;

use crate::change::Probe;
use crate::routes::{BACKEND_PORTS, NAMESPACE, Routes};

pub const PODWIRE_PORTS: [u16; 2] = [8080, 8443];
const NGINX_PORTS: [u16; 2] = [7080, 7443];
/// For wrk and the backend.
pub const OTHER_CORE: &str = "0";
const BODY_BYTES: usize = 1024;

pub struct Server {
    pub name: &'static str,
    pub routes: Routes,
    /// Plain and TLS.
    pub ports: [u16; 2],
    pub proc: PathBuf,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.routes.count() {
            1 => f.write_str(self.name),
            routes => write!(f, "{}, {routes} routes", self.name),
        }
    }
}

pub fn nginx_version(cluster: &Cluster) -> Result<String> {
    Ok(cluster.exec("node1", &["sh", "-c", "nginx -v 2>&1"])?.trim().replace("nginx version: ", ""))
}

/// Returns once each serves its last route.
pub fn start(
    cluster: &Cluster,
    store: &Store,
    podwire: &Path,
    few: Routes,
    many: Routes,
) -> Result<[Server; 3]> {
    let cores = available_parallelism()?.get();
    ensure!(cores > 1, "this benchmark needs two cores: one for the proxy, and one for wrk and the backend");
    let core = (cores - 1).to_string();
    let write = |name: &str, text: &str| -> Result<String> {
        let path = cluster.directory().join(name);
        fs::write(&path, text)?;
        Ok(path.display().to_string())
    };
    // Access logs are formatted and written, but no disk is measured.
    let run = |node, name, core, program: &[&str]| {
        let pinned = ["sh", "-c", r#"exec taskset -c "$@" >/dev/null"#, "sh", core];
        cluster.start(node, name, &[&pinned, program].concat())
    };
    let nginx = |node, name, core, http: &str| {
        let file = format!("{node}-{name}");
        let config = write(&format!("{file}.conf"), &nginx_config(cluster.directory(), &file, http))?;
        run(node, name, core, &["nginx", "-e", "stderr", "-c", &config])
    };

    let made = rcgen::generate_simple_self_signed([few.host(0)])?;
    let (chain, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
        "metadata": {"name": "tls", "namespace": NAMESPACE},
        "data": {"tls.crt": STANDARD.encode(&chain), "tls.key": STANDARD.encode(&key)},
    });
    store.put(few.objects().chain(many.objects()).chain([secret]))?;

    let (podwire, kubeconfig) = (podwire.display().to_string(), cluster.kubeconfig().display().to_string());
    for Routes { class, node, .. } in [few, many] {
        nginx(node, "backend", OTHER_CORE, &backend())?;
        let settings = json!({"ingress": {"enabled": true, "takeOver": [class], "accessLog": true,
                                          "updateStatus": false, "defaultCertificate": format!("{NAMESPACE}/tls")}});
        let config = write(&format!("{class}.json"), &settings.to_string())?;
        let places = ["--config", &config, "--kubeconfig", &kubeconfig, "--namespace", NAMESPACE];
        run(node, "podwire", &core, &[&[&podwire, "ingress", "--threads", "1"], &places[..]].concat())?;
    }
    nginx(few.node, "nginx", &core, &proxy(few, &write("tls.crt", &chain)?, &write("tls.key", &key)?))?;

    let ready = |name, routes: Routes, ports: [u16; 2]| -> Result<Server> {
        let serves = || {
            let mut probe = Probe::connect(cluster, routes.node, ports[0])?;
            let status = probe.status(&routes.host(routes.hosts - 1), &Routes::path(routes.paths - 1))?;
            ensure!(status == 200, "it answers {status}");
            Ok(())
        };
        eventually(120, &format!("{name} to serve its routes"), serves)
            .with_context(|| cluster.log(routes.node, name).unwrap_or_default())?;
        Ok(Server { name, routes, ports, proc: cluster.proc_of(routes.node, name)? })
    };
    Ok([
        ready("nginx", few, NGINX_PORTS)?,
        ready("podwire", few, PODWIRE_PORTS)?,
        ready("podwire", many, PODWIRE_PORTS)?,
    ])
}

fn nginx_config(directory: &Path, name: &str, http: &str) -> String {
    // nginx deletes this file when it ends, so /dev/null must not stand in for it.
    let pid = directory.join(format!("{name}.pid"));
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = kinds.map(|kind| format!("{kind}_temp_path {}/{kind};\n", directory.display())).concat();
    format!(
        "daemon off; master_process off; pid {pid:?}; error_log stderr;
        events {{ worker_connections 1000; }}
        http {{ {temporary} keepalive_requests 1000000000; {http} }}"
    )
}

fn backend() -> String {
    let listen = BACKEND_PORTS.map(|port| format!("listen {port};")).concat();
    format!("access_log off; server {{ {listen} location / {{ return 200 {}; }} }}", "a".repeat(BODY_BYTES))
}

/// With podwire's headers, fields of the log, buffering of the log, TLS version and cipher.
fn proxy(routes: Routes, chain: &str, key: &str) -> String {
    let (address, host, path) = (host_addresses(routes.node)[0], routes.host(0), Routes::path(0));
    let endpoints = BACKEND_PORTS.map(|port| format!("server {address}:{port};")).concat();
    let [plain, tls] = NGINX_PORTS;
    format!(
        r#"log_format json escape=json '{{"time":"$time_iso8601","client":"$remote_addr","scheme":"$scheme",'
            '"protocol":"$server_protocol","method":"$request_method","host":"$http_host","path":"$uri",'
            '"agent":"$http_user_agent","id":"$request_id","status":$status,"bytes":$body_bytes_sent,'
            '"seconds":$request_time,"kind":"Ingress","namespace":"default","name":"few-0",'
            '"endpoint":"$upstream_addr"}}';
        access_log /dev/null json buffer=32k flush=200ms;
        upstream endpoints {{ {endpoints} keepalive 256; keepalive_requests 1000000000; }}
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-For $remote_addr;
        proxy_set_header X-Forwarded-Host $http_host;
        proxy_set_header X-Forwarded-Port $server_port;
        proxy_set_header X-Forwarded-Proto $scheme;
        proxy_set_header X-Real-IP $remote_addr;
        proxy_set_header X-Request-ID $request_id;
        server {{ listen {plain}; server_name {host}; location {path} {{ proxy_pass http://endpoints; }} }}
        server {{
            listen {tls} ssl; server_name {host}; ssl_certificate {chain}; ssl_certificate_key {key};
            ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
            add_header Strict-Transport-Security "max-age=31536000; includeSubDomains" always;
            location {path} {{ proxy_pass http://endpoints; }}
        }}"#
    )
}
