//! What probes and load balancers ask: kube-proxy's `/healthz` and `/livez`, the Services' health-check
//! node ports, and the agent's own `/readyz` and `/alive`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ipnet::IpNet;
use jiff::Timestamp;
use parking_lot::Mutex;
use podwire_model::Family;
use podwire_model::settings::Settings;
use podwire_model::tables::HealthCheck;
use serde_json::json;
use tokio::task::AbortHandle;

use crate::http::{self, Response};
use crate::metrics::{ByCode, Metrics};

/// Twice kube-proxy's sync period.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The reconciler takes an event twice a second; one pass over a huge cluster takes seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub(crate) struct Health {
    pub state: Mutex<State>,
    healthz: ByCode,
    livez: ByCode,
}

pub(crate) struct State {
    pub heartbeat: Instant,
    pub ready: bool,
    pub last_updated: Option<Timestamp>,
    /// Since when a change has not been in the kernel.
    pub waiting_since: Option<Instant>,
    pub leaving: bool,
    pub families: Vec<Family>,
    pub node_port_ranges: Vec<IpNet>,
    checks: BTreeMap<u16, HealthCheck>,
}

impl State {
    fn keeps_up(&self) -> bool {
        self.waiting_since.is_none_or(|since| since.elapsed() < LONGEST_WAIT)
    }

    fn has_node_ports(&self, address: IpAddr) -> bool {
        self.node_port_ranges.iter().any(|range| range.contains(&address))
    }
}

impl Health {
    pub fn new(metrics: &Metrics) -> Health {
        let state = State {
            heartbeat: Instant::now(),
            ready: false,
            last_updated: None,
            waiting_since: None,
            leaving: false,
            families: Vec::new(),
            node_port_ranges: Vec::new(),
            checks: BTreeMap::new(),
        };
        Health { state: Mutex::new(state), healthz: metrics.healthz.clone(), livez: metrics.livez.clone() }
    }

    fn answer(&self, path: &str) -> Response {
        let state = self.state.lock();
        let plain = |healthy, text: String| http::response(http::verdict(healthy), "text/plain", text + "\n");
        match path {
            "/healthz" => proxy_health(&state, Some(!state.leaving), &self.healthz),
            "/livez" => proxy_health(&state, None, &self.livez),
            // The reasons name objects, and are for `podwire status`; anyone can ask here.
            "/readyz" if state.ready => plain(true, "ready".into()),
            "/readyz" => plain(false, "not ready; podwire status says why".into()),
            "/alive" if state.heartbeat.elapsed() < LONGEST_SILENCE => plain(true, "alive".into()),
            "/alive" => plain(false, "stuck".into()),
            _ => http::not_found(),
        }
    }

    fn answer_for_service(&self, port: u16) -> Response {
        let state = self.state.lock();
        let Some(check) = state.checks.get(&port) else { return http::not_found() };
        let body = json!({
            "service": {"namespace": check.service.namespace, "name": check.service.name},
            "localEndpoints": check.local_endpoints,
            "serviceProxyHealthy": state.keeps_up(),
        });
        let status = http::verdict(check.local_endpoints > 0 && state.keeps_up());
        let mut response = http::response(status, "application/json", body.to_string());
        response.headers_mut().insert("x-load-balancing-endpoint-weight", check.local_endpoints.into());
        response
    }
}

fn proxy_health(state: &State, eligible: Option<bool>, answers: &ByCode) -> Response {
    let (healthy, now) = (state.keeps_up(), Timestamp::now());
    let last_updated = state.last_updated.unwrap_or(now).to_string();
    let families: BTreeMap<_, _> = state
        .families
        .iter()
        .map(|family| (family, json!({"lastUpdated": last_updated, "healthy": healthy})))
        .collect();
    let mut body = json!({"lastUpdated": last_updated, "currentTime": now.to_string(), "healthy": healthy, "status": families});
    if let Some(eligible) = eligible {
        body["nodeEligible"] = eligible.into();
    }
    let status = http::verdict(healthy && eligible != Some(false));
    answers.get_or_create(&[("code", status.as_u16())]).inc();
    http::response(status, "application/json", body.to_string())
}

pub(crate) fn serve(settings: &Settings, health: Arc<Health>) -> Result<()> {
    let port = settings.health_port();
    let listener = http::listen_everywhere(port).with_context(|| {
        format!("cannot listen on port {port}; if kube-proxy has it, remove kube-proxy or set services.enabled=false, else set healthPort")
    })?;
    http::serve(listener, |_| true, move |path| health.answer(path));
    Ok(())
}

/// One server for each Service that has a `healthCheckNodePort`.
pub(crate) struct NodePortServers {
    health: Arc<Health>,
    running: BTreeMap<u16, AbortHandle>,
}

impl NodePortServers {
    pub fn new(health: Arc<Health>) -> NodePortServers {
        NodePortServers { health, running: BTreeMap::new() }
    }

    /// Returns a sentence for each port that could not be opened.
    pub fn set(&mut self, checks: &BTreeMap<u16, HealthCheck>) -> Vec<String> {
        self.health.state.lock().checks.clone_from(checks);
        self.running
            .extract_if(.., |port, _| !checks.contains_key(port))
            .for_each(|(_, server)| server.abort());
        let mut faults = Vec::new();
        for (&port, check) in checks {
            if self.running.contains_key(&port) {
                continue;
            }
            match http::listen_everywhere(port) {
                Ok(listener) => {
                    let (gate, health) = (self.health.clone(), self.health.clone());
                    let serves = move |address| gate.state.lock().has_node_ports(address);
                    self.running.insert(port, http::serve(listener, serves, move |_| health.answer_for_service(port)));
                }
                Err(error) => faults.push(format!(
                    "cannot open healthCheckNodePort {port} of Service {}: {error}; end the program that has the port",
                    check.service
                )),
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn svc_29_a_change_that_waits_too_long_fails_both_probes_and_a_leaving_node_only_healthz() {
        let health = Health::new(&Metrics::new(&mut Default::default()));
        let codes = || ["/healthz", "/livez"].map(|path| health.answer(path).status().as_u16());
        assert_eq!(codes(), [200, 200]);
        health.state.lock().leaving = true;
        assert_eq!(codes(), [503, 200]);
        health.state.lock().leaving = false;
        health.state.lock().waiting_since = Some(Instant::now());
        assert_eq!(codes(), [200, 200]);
        health.state.lock().waiting_since = Some(Instant::now() - LONGEST_WAIT);
        assert_eq!(codes(), [503, 503]);
    }
}
