//! The time from a change of an Ingress to the first request that it routes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use podwire_bench::load::{JSON_PATCH, Store};
use podwire_e2e::Cluster;
use serde_json::json;

use crate::routes::Routes;
use crate::servers::PODWIRE_PORTS;

const BETWEEN_CHANGES: Duration = Duration::from_millis(20);
const BETWEEN_PROBES: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_secs(10);

/// One connection, which no change may close.
pub struct Probe(BufReader<TcpStream>);

impl Probe {
    pub fn connect(cluster: &Cluster, node: &str, port: u16) -> Result<Probe> {
        let stream = cluster.network_of(node)?.run(|| Ok(TcpStream::connect(("127.0.0.1", port))?))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Probe(BufReader::new(stream)))
    }

    pub fn status(&mut self, host: &str, path: &str) -> Result<u16> {
        self.0.get_mut().write_all(format!("HEAD {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head)? > 0, "the proxy closed the connection");
        }
        Ok(head.split(' ').nth(1).context("no status")?.parse()?)
    }
}

/// Milliseconds from the API server's answer, and from the request to it.
pub fn measure(cluster: &Cluster, store: &Store, routes: Routes, changes: u16) -> Result<[Vec<f64>; 2]> {
    let mut probe = Probe::connect(cluster, routes.node, PODWIRE_PORTS[0])?;
    let mut samples = [Vec::new(), Vec::new()];
    for change in 0..u32::from(changes) {
        let number = change % routes.hosts;
        let (ingress, host, path) = (routes.ingress(number), routes.host(number), format!("/new{change}"));
        ensure!(probe.status(&host, &path)? == 404, "{host}{path} is served too early");
        let patch = json!([{"op": "replace", "path": "/spec/rules/0/http/paths/0/path", "value": path}]);
        let asked = Instant::now();
        store.patch(&ingress, JSON_PATCH, &patch)?;
        let answered = Instant::now();
        while probe.status(&host, &path)? != 200 {
            ensure!(answered.elapsed() < PATIENCE, "{host}{path} is not served");
            sleep(BETWEEN_PROBES);
        }
        for (samples, since) in samples.iter_mut().zip([answered, asked]) {
            samples.push(since.elapsed().as_secs_f64() * 1e3);
        }
        sleep(BETWEEN_CHANGES);
    }
    Ok(samples)
}
