//! Answers the requests that come over the agent's socket.

use std::collections::BTreeMap;

use podwire_model::control::{Reply, Request};
use podwire_model::report::{FrontendReport, Handling, PodReport, RouteReport, ServiceReport, Status};
use podwire_model::{Kind, ObjectName, ObjectRef};

use super::Reconciler;

/// A cluster full of bad objects must not make `status` unusable. The metrics count them all.
const MOST_PROBLEMS: usize = 1000;

impl Reconciler {
    pub(super) fn answer(&mut self, request: Request) -> Reply {
        match request {
            Request::Status => Reply::Status(Box::new(self.status())),
            Request::Examine(checks) => Reply::Findings(checks.iter().map(|it| self.examine(it)).collect()),
            _ if !self.source.synced => Reply::NotReady(self.obstacles().join("; ")),
            Request::PodNetwork => self.pod_network(None),
            Request::PodNetworkIn(namespace) => self.pod_network(Some(&namespace)),
            Request::FinishTakeover { dry_run } => self.finish_takeover(dry_run),
            Request::Admit(pod) => self.admission(&pod),
            Request::Flows(_)
            | Request::Follow(_)
            | Request::Tenancies
            | Request::Inspect
            | Request::Guard => Reply::Failed("this request is the control socket's to answer".into()),
            Request::Routes => Reply::Routes(self.routes()),
            Request::Pods => Reply::Pods(self.pod_reports()),
            Request::Services(namespace) => Reply::Services(
                self.services(|name| namespace.as_ref().is_none_or(|namespace| name.namespace == *namespace)),
            ),
            Request::Service(name) => {
                self.service(&name).map_or_else(|error| Reply::Failed(error.to_string()), Reply::Services)
            }
            Request::Names => match &self.around.dns {
                Some(dns) => Reply::Names(dns.records()),
                None => Reply::Failed("this agent serves no DNS, because dns.enabled is false".into()),
            },
        }
    }

    pub(super) fn status(&self) -> Status {
        let (tables, fabric) = (self.compiler.tables(), self.fabric.as_ref());
        let mut faults = self.obstacles();
        let ready = faults.is_empty();
        faults.extend(self.faults.others().cloned());
        faults.extend(self.objections().filter(|_| ready));
        faults.extend(self.around.dns.iter().flat_map(|dns| dns.faults()));
        faults.extend(self.around.flows.fault());
        faults.extend(self.guard_fault());
        Status {
            node: self.around.options.node.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            ready,
            faults,
            source: self.source.clone(),
            routing: self.settings.routing,
            uplink: fabric.map(|fabric| fabric.uplink.clone()),
            pod_mtu: fabric.map(|fabric| fabric.pod_mtu),
            pod_ranges: fabric.map(|fabric| fabric.pod_ranges.clone()).unwrap_or_default(),
            pods: self.pods.len(),
            peers: tables.network.peers.len(),
            services: self.settings.services.enabled.then(|| self.compiler.services().len()),
            dns_addresses: tables.network.dns_addresses.clone(),
            policy: self.policy_status(),
            host_ports: self.pods.iter().map(|pod| pod.host_ports.len()).sum(),
            limited_pods: self.pods.iter().filter(|pod| !pod.bandwidth.is_unlimited()).count(),
            layer2: self.layer2_reports(),
            bgp: self.session_reports(),
            takeover: self.takeover_status(),
            fast_path: self.acceleration.status(),
            repairs: self.repairs.count(),
            latest_repairs: self.repairs.latest(),
            problems: tables.problems.values().flatten().take(MOST_PROBLEMS).cloned().collect(),
        }
    }

    fn routes(&self) -> Vec<RouteReport> {
        let Some(fabric) = &self.fabric else { return Vec::new() };
        fabric
            .routes
            .iter()
            .map(|route| RouteReport { route: route.clone(), device: self.device_of(route) })
            .collect()
    }

    fn pod_reports(&self) -> Vec<PodReport> {
        let mut pods = self.pods.clone();
        pods.sort_by(|a, b| (&a.pod, &a.link).cmp(&(&b.pod, &b.link)));
        let fast = |pod: &_| self.acceleration.path().is_some_and(|path| path.carries(pod));
        pods.into_iter().map(|attachment| PodReport { fast_path: fast(&attachment), attachment }).collect()
    }

    fn services(&self, wanted: impl Fn(&ObjectName) -> bool) -> Vec<ServiceReport> {
        let tables = self.compiler.tables();
        // A Service that was refused whole is known only by its problems.
        let refused =
            tables.problems.keys().filter(|object| object.kind == Kind::Service).map(|object| &object.name);
        let mut frontends: BTreeMap<_, Vec<_>> = self
            .compiler
            .services()
            .chain(refused)
            .filter(|name| wanted(name))
            .map(|name| (name, Vec::new()))
            .collect();
        for (&key, frontend) in tables.frontends.iter().filter(|(_, frontend)| wanted(&frontend.service)) {
            frontends.entry(&frontend.service).or_default().push(FrontendReport {
                key,
                kind: frontend.kind,
                port_name: frontend.port_name.clone(),
                affinity_seconds: frontend.affinity,
                wanted: Handling::from(&**frontend),
                kernel: None,
            });
        }
        let report = |(name, mut frontends): (&ObjectName, Vec<FrontendReport>)| {
            frontends.sort_by_key(|frontend| (frontend.kind, frontend.key));
            let problems = tables.problems.get(&ObjectRef { kind: Kind::Service, name: name.clone() });
            ServiceReport { name: name.clone(), frontends, problems: problems.cloned().unwrap_or_default() }
        };
        frontends.into_iter().map(report).collect()
    }

    fn service(&mut self, name: &ObjectName) -> podwire_kernel::Result<Vec<ServiceReport>> {
        let mut reports = self.services(|other| other == name);
        for frontend in reports.iter_mut().flat_map(|report| &mut report.frontends) {
            frontend.kernel = Some(self.rules.read_back(frontend.key)?);
        }
        Ok(reports)
    }
}
