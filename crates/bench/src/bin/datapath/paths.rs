//! The paths under test. In each, the two hosts are joined by one veth pair and nothing else.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use podwire_bench::work::PORT;
use podwire_e2e::{API_SERVER, Cluster, Options, host_addresses};
use podwire_kernel::netns::Netns;
use podwire_kernel::route::{LinkSpec, Route, Rtnl};
use podwire_lab::Lab;
use podwire_model::settings::{Routing, Settings};
use serde_json::{Value, json};

const SERVICE_PORT: u16 = 80;
const ROUTER: [u8; 4] = [192, 168, 77, 1];

pub struct Path {
    pub name: String,
    pub client: Netns,
    pub server: Netns,
    pub dialled: SocketAddr,
    lab: Option<(Lab, bool)>,
    _cluster: Option<Cluster>,
}

impl Path {
    pub fn took_the_intended_way(&self) -> Result<bool> {
        let Some((lab, fast)) = &self.lab else { return Ok(true) };
        Ok((lab.status(0)?.fast_path.packets.total() > 0) == *fast)
    }
}

/// Gives each host an `eth0` with this address, at either end of one wire.
fn wire(hosts: [(&Netns, IpAddr); 2]) -> Result<()> {
    Rtnl::open_in(hosts[0].0)?
        .add_veth(LinkSpec::named("eth0"), LinkSpec::named("eth0").inside(hosts[1].0))?;
    for (host, address) in hosts {
        let mut rtnl = Rtnl::open_in(host)?;
        let link = rtnl.link("eth0")?.index;
        rtnl.set_up(link)?;
        rtnl.add_address(link, format!("{address}/24").parse()?)?;
        rtnl.add_route(&Route::default_via(ROUTER.into(), link))?;
    }
    Ok(())
}

pub fn plain() -> Result<Path> {
    let (client, server) = (Netns::create()?, Netns::create()?);
    let [near, far] = [[192, 168, 77, 11], [192, 168, 77, 12]].map(IpAddr::from);
    wire([(&client, near), (&server, far)])?;
    Ok(Path {
        name: "two plain hosts".into(),
        client,
        server,
        dialled: (far, PORT).into(),
        lab: None,
        _cluster: None,
    })
}

pub fn podwire(binary: &std::path::Path, routing: Routing, fast_path: bool) -> Result<Path> {
    let manifests = [
        json!({"kind": "Pod", "metadata": {"name": "client"}, "spec": {"nodeName": "node-0"}}),
        json!({"kind": "Pod", "spec": {"nodeName": "node-1"},
               "metadata": {"name": "server", "labels": {"app": "server"}, "annotations": {podwire_lab::SILENT_ANNOTATION: "all"}}}),
        service(json!({"app": "server"})),
    ];
    let lab = Lab::builder(binary)
        .settings(Settings { routing, fast_path, ..Settings::default() })
        .manifests(&manifests.map(|manifest| manifest.to_string()).join("\n---\n"))
        .before_agents(|lab| {
            let nodes = [lab.node(0), lab.node(1)];
            for node in &nodes {
                let mut rtnl = Rtnl::open_in(node.netns())?;
                let link = rtnl.link("eth0")?.index;
                rtnl.delete_link(link)?;
            }
            wire(nodes.each_ref().map(|node| (node.netns(), node.addresses[0])))
        })
        .start()?;
    let way = if routing == Routing::Vxlan { "VXLAN" } else { "direct" };
    Ok(Path {
        name: format!("podwire, {way}, {}", if fast_path { "fast path" } else { "nftables alone" }),
        client: lab.pod("client").netns().try_clone()?,
        server: lab.pod("server").netns().try_clone()?,
        dialled: (lab.cluster_ips("server")[0], SERVICE_PORT).into(),
        lab: Some((lab, fast_path)),
        _cluster: None,
    })
}

fn service(selector: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "server", "namespace": "default"},
           "spec": {"selector": selector, "ports": [{"port": SERVICE_PORT, "targetPort": PORT}]}})
}

/// The bridge plugin and a VXLAN device, laid out as flannel does it, with the real kube-proxy.
pub fn reference(tools: &std::path::Path, proxy: &str) -> Result<Path> {
    let options =
        Options { nodes: 2, control_plane_only: true, tools: Some(tools.into()), ..Options::default() };
    let cluster = Cluster::up("datapath", options)?;
    let nodes = ["node1", "node2"];
    let (api_host, _) = API_SERVER.split_once(':').context("no port")?;
    for (node, number) in nodes.into_iter().zip(101..) {
        // The link to the testbed's switch is kept for the API server alone.
        let script = format!(
            "ip link set eth0 down; ip address flush dev eth0; ip link set eth0 name api up
             ip address add 192.168.77.{number}/32 dev api; ip route add {api_host} dev api src 192.168.77.{number}"
        );
        cluster.exec(node, &["sh", "-ec", &script])?;
    }
    let open = |node, path| anyhow::Ok(Netns::open(cluster.path_on(node, path)?)?);
    let hosts = [open(nodes[0], "/proc/1/ns/net")?, open(nodes[1], "/proc/1/ns/net")?];
    wire([0, 1].map(|index| (&hosts[index], host_addresses(nodes[index])[0])))?;
    cluster.testbed(&["incumbent", "--parts", "cni,proxy", "--backend", "vxlan", "--proxy", proxy])?;

    let add = "ip netns add pod; CNI_PATH=/opt/cni/bin cnitool add incumbent /run/netns/pod";
    cluster.exec(nodes[0], &["sh", "-ec", add])?;
    let result: Value = serde_json::from_str(&cluster.exec(nodes[1], &["sh", "-ec", add])?)?;
    let (address, _) =
        result["ips"][0]["address"].as_str().and_then(|text| text.split_once('/')).context("no address")?;
    let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "server", "namespace": "default", "labels": {"kubernetes.io/service-name": "server"}},
        "ports": [{"name": "", "port": PORT}], "endpoints": [{"addresses": [address]}]});
    cluster.apply(&[service(Value::Null), slice])?;
    let cluster_ip: IpAddr = cluster.get(&["service", "server"])?["spec"]["clusterIP"]
        .as_str()
        .context("no ClusterIP")?
        .parse()?;
    let has_rule = format!("(iptables-save; nft list ruleset) | grep -qF {address}");
    podwire_e2e::eventually(60, "kube-proxy's rules", || cluster.exec(nodes[0], &["sh", "-c", &has_rule]))?;

    let version = cluster.exec(nodes[0], &["kube-proxy", "--version"])?.replace("Kubernetes", "kube-proxy");
    Ok(Path {
        name: format!("bridge, VXLAN, {} ({proxy})", version.trim()),
        client: open(nodes[0], "/run/netns/pod")?,
        server: open(nodes[1], "/run/netns/pod")?,
        dialled: (cluster_ip, SERVICE_PORT).into(),
        lab: None,
        _cluster: Some(cluster),
    })
}
