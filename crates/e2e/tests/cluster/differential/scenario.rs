//! Random Services, with slices that point at real pods and hosts.

use anyhow::Result;
use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use serde_json::{Value, json};

use crate::dns;
use crate::objects::{self, Service, items};
use crate::probe::{Host, PORTS, Protocol};
use crate::world::{World, start_pods};

pub const NAMESPACE: &str = "random";
/// A Service with this ending has session affinity, and is otherwise like the one without the ending.
pub const STICKY_SUFFIX: &str = "-sticky";
const SERVICES: usize = 48;
const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];
const ZONES: [(&str, &str); 3] = [("node1", "east"), ("node2", "west"), ("node3", "east")];
/// The external addresses of family 0 and 1 begin like this. `outside` sends them to node1.
const EXTERNAL: [&str; 2] = ["198.51.100.", "2001:db8::"];

pub struct Scenario {
    /// As the API server has them.
    pub services: Vec<Service>,
    pub slices: Vec<Value>,
    /// A second backend on node1.
    pub spare: Host,
    /// Written after all else, so that whoever serves it has seen all else.
    last: Service,
}

impl Scenario {
    pub fn create(world: &World, seed: u64) -> Result<Scenario> {
        let cluster = &world.cluster;
        objects::create_namespace(cluster, NAMESPACE)?;
        label_zones(cluster, "")?;
        for (family, range) in
            [(0, "198.51.100.0/24"), (0, "10.96.0.0/12"), (1, "2001:db8::/64"), (1, "fd00:10:96::/112")]
        {
            cluster.exec(
                "outside",
                &["ip", "route", "add", range, "via", &world.nodes[0].addresses[family].to_string()],
            )?;
        }
        let spare = start_pods(cluster, &[objects::pod("spare", "node1", "spare")])?.remove(0);

        // node2 stands for a pod on the host's network.
        let backends = world.web.iter().chain([&spare, &world.nodes[1]]).collect();
        let mut dice = Dice {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            backends,
            services: vec![],
            slices: vec![],
        };
        (0..SERVICES).for_each(|number| dice.proxied(number));
        (0..10).for_each(|number| dice.headless(number));
        // The target in the cluster has both families: where it lacks one, podwire means to differ.
        for (number, target) in
            ["www.example", "last.e2e.svc.cluster.local", "nowhere.invalid"].iter().enumerate()
        {
            let spec = json!({"type": "ExternalName", "externalName": target});
            dice.services.push(objects::service(NAMESPACE, &format!("alias{number}"), spec));
        }
        let Dice { services, slices, .. } = dice;
        cluster.apply(&[&services[..], &slices].concat())?;
        let balancers: Vec<Value> =
            services.into_iter().filter(|service| service.get("status").is_some()).collect();
        cluster.kubectl_on(&balancers, &["apply", "--server-side", "--subresource=status"])?;
        let services =
            items(&cluster.get(&["-n", NAMESPACE, "services"])?["items"]).cloned().map(Service).collect();

        let last = world.expose(
            "last",
            json!({"selector": {"app": "spare"}, "ports": [objects::port(Protocol::Tcp, 80)]}),
        )?;
        Ok(Scenario { services, slices, spare, last })
    }

    pub fn wait_until_served(&self, world: &World) -> Result<()> {
        for pod in &world.web {
            for address in self.last.cluster_ips() {
                pod.expect(Protocol::Tcp, (address, 80), &["spare"])?;
            }
            dns::await_addresses(pod, "last.e2e.svc.cluster.local", &self.last.cluster_ips())?;
        }
        Ok(())
    }

    pub fn slices_of<'a>(&'a self, service: &'a str) -> impl Iterator<Item = &'a Value> {
        self.slices
            .iter()
            .filter(move |slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == service)
    }

    /// What matters of a Service and its slices, for a report.
    pub fn objects_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Value> {
        let service = self.services.iter().filter(move |service| service.name() == name);
        let service = service.map(move |Service(it)| json!({name: it["spec"], "status": it["status"]}));
        service
            .chain(self.slices_of(name).map(|it| json!({"ports": it["ports"], "endpoints": it["endpoints"]})))
    }
}

struct Dice<'a> {
    random: Xoshiro256PlusPlus,
    backends: Vec<&'a Host>,
    services: Vec<Value>,
    slices: Vec<Value>,
}

impl Dice<'_> {
    fn percent(&mut self, chance: u32) -> bool {
        self.random.random_ratio(chance, 100)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    /// The families, and a spec with them and with ports.
    fn base(&mut self) -> (&'static [usize], Value) {
        let families = self.pick(&[&[0][..], &[1], &[0, 1], &[1, 0]]);
        let protocols = self.pick(&[&[Protocol::Tcp][..], &[Protocol::Udp], &Protocol::BOTH]);
        let mut ports: Vec<Value> =
            protocols.iter().map(|&protocol| objects::port(protocol, self.pick(&[80, 443]))).collect();
        if ports.len() == 1 && self.percent(40) {
            ports[0]["name"] = "".into();
        }
        let spec = json!({
            "ipFamilyPolicy": if families.len() == 2 { "RequireDualStack" } else { "SingleStack" },
            "ipFamilies": families.iter().map(|&family| FAMILIES[family]).collect::<Vec<_>>(),
            "ports": ports,
        });
        (families, spec)
    }

    fn proxied(&mut self, number: usize) {
        let (families, mut spec) = self.base();
        let kind = self.pick(&["ClusterIP", "NodePort", "LoadBalancer", "LoadBalancer"]);
        let has_external_ips = self.percent(30);
        spec["type"] = kind.into();
        spec["internalTrafficPolicy"] = self.pick(&["Cluster", "Cluster", "Local"]).into();
        if kind != "ClusterIP" || has_external_ips {
            spec["externalTrafficPolicy"] = self.pick(&["Cluster", "Local"]).into();
        }
        if kind == "LoadBalancer" {
            spec["allocateLoadBalancerNodePorts"] = self.percent(70).into();
            // Outside alone, the nodes too, pods, and nobody; not always for both families.
            let ranges = [
                "192.168.77.1/32",
                " 192.168.77.0/24",
                "10.244.0.0/16",
                "192.0.2.0/24",
                "fd00:77::1/128",
                "fd00:77::/64",
            ];
            let count = self.pick(&[0, 0, 1, 2, 3]);
            spec["loadBalancerSourceRanges"] = ranges.sample(&mut self.random, count).copied().collect();
        }
        let mode = self.pick(&["VIP", "VIP", "VIP", "VIP", "Proxy"]);
        let slices = self.slices(families, &spec);

        let suffixes = if self.percent(25) { &["", STICKY_SUFFIX][..] } else { &[""] };
        for (twin, suffix) in suffixes.iter().enumerate() {
            let external = |which| {
                families
                    .iter()
                    .map(move |&family| format!("{}{}", EXTERNAL[family], 1 + number * 4 + twin * 2 + which))
            };
            let mut service = objects::service(NAMESPACE, &format!("s{number}{suffix}"), spec.clone());
            service["spec"]["sessionAffinity"] = ["None", "ClientIP"][twin].into();
            if has_external_ips {
                service["spec"]["externalIPs"] = external(0).collect();
            }
            if kind == "LoadBalancer" {
                service["status"]["loadBalancer"]["ingress"] =
                    external(1).map(|ip| json!({"ip": ip, "ipMode": mode})).collect();
            }
            self.add(service, &slices);
        }
    }

    fn headless(&mut self, number: usize) {
        let (families, mut spec) = self.base();
        spec["clusterIP"] = "None".into();
        let slices = self.slices(families, &spec);
        self.add(objects::service(NAMESPACE, &format!("headless{number}"), spec), &slices);
    }

    fn add(&mut self, service: Value, slices: &[Value]) {
        let name = service["metadata"]["name"].as_str().unwrap_or_default();
        for (number, slice) in slices.iter().enumerate() {
            let mut slice = slice.clone();
            slice["metadata"]["name"] = format!("{name}-{number}").into();
            slice["metadata"]["labels"]["kubernetes.io/service-name"] = name.into();
            self.slices.push(slice);
        }
        self.services.push(service);
    }

    /// One or two for each family, with no backend twice. Their names are left to `add`.
    fn slices(&mut self, families: &[usize], spec: &Value) -> Vec<Value> {
        let mut slices = Vec::new();
        let hints = self.pick(&["", "", "forZones", "forNodes"]);
        // Most Services are healthy, and some are going down.
        let ready = self.pick(&[100, 100, 60, 20]);
        for &family in families {
            let count = self.pick(&[0, 1, 2, 2, 3, 3, 4]);
            let backends: Vec<&Host> = self.backends.sample(&mut self.random, count).copied().collect();
            let endpoints: Vec<Value> =
                backends.iter().map(|backend| self.endpoint(backend, family, ready, hints)).collect();
            for (endpoints, number) in endpoints.chunks(self.pick(&[2, 4])).zip(PORTS) {
                let ports = items(&spec["ports"])
                    .map(|port| json!({"name": port["name"], "protocol": port["protocol"], "port": number}));
                slices.push(objects::slice(
                    NAMESPACE,
                    "",
                    "",
                    FAMILIES[family],
                    &ports.collect::<Vec<_>>(),
                    endpoints,
                ));
            }
        }
        slices
    }

    fn endpoint(&mut self, backend: &Host, family: usize, ready: u32, hints: &str) -> Value {
        let mut endpoint = json!({"addresses": [backend.addresses[family]], "nodeName": backend.node});
        if !self.percent(ready) {
            let (serving, terminating) =
                self.pick(&[(true, true), (true, true), (false, true), (false, false)]);
            endpoint["conditions"] = json!({"ready": false, "serving": serving, "terminating": terminating});
        } else if self.percent(80) {
            endpoint["conditions"] = json!({"ready": true, "serving": true, "terminating": false});
        }
        if self.percent(40) {
            endpoint["hostname"] = backend.name.as_str().into();
        }
        if !hints.is_empty() && self.percent(90) {
            let (node, zone) = self.pick(&ZONES);
            endpoint["hints"]["forZones"] = json!([{"name": zone}]);
            if hints == "forNodes" {
                endpoint["hints"]["forNodes"] = json!([{"name": node}]);
            }
        }
        endpoint
    }
}

pub fn label_zones(cluster: &podwire_e2e::Cluster, suffix: &str) -> Result<()> {
    for (node, zone) in ZONES {
        let label = format!("topology.kubernetes.io/zone={zone}{suffix}");
        cluster.kubectl(&["label", "--overwrite", "node", node, &label])?;
    }
    Ok(())
}
