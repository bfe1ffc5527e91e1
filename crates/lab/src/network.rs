//! The wire between the nodes, and the hosts on it.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::IpNet;
use podwire_kernel::netns::Netns;
use podwire_kernel::route::{LinkSpec, Route, Rtnl};
use podwire_kernel::sysctl::Sysctls;
use podwire_model::ObjectName;
use podwire_source::simulate::{DEFAULT_MTU, Layout};
use tokio::runtime::Handle;

use crate::Host;
use crate::resolver::Resolver;

const BRIDGE: &str = "lan";
const UPLINK: &str = "eth0";
pub const OUTSIDE_STEP: usize = 1;

pub struct Network {
    /// Holds the bridge. Each of its ports has the name of the host behind it.
    pub lan: Host,
    layout: Layout,
    runtime: Handle,
}

impl Network {
    pub fn create(layout: &Layout, runtime: &Handle) -> Result<Network> {
        // A plain switch: no addresses of its own, and no firewall on the frames that cross it.
        let netns = fresh_namespace(&[
            ("ipv6/conf/default/disable_ipv6", 1),
            ("bridge/bridge-nf-call-arptables", 0),
            ("bridge/bridge-nf-call-iptables", 0),
            ("bridge/bridge-nf-call-ip6tables", 0),
        ])?;
        let mut rtnl = Rtnl::open_in(&netns)?;
        rtnl.add_bridge(LinkSpec::named(BRIDGE))?;
        let bridge = rtnl.link(BRIDGE)?.index;
        rtnl.set_up(bridge)?;
        let lan = Host::new(&ObjectName::global(BRIDGE), "", netns, Vec::new(), runtime);
        Ok(Network { lan, layout: layout.clone(), runtime: runtime.clone() })
    }

    /// The default gateway and DNS server of every other host. It forwards nothing.
    pub fn add_outside(&self) -> Result<Host> {
        self.add_host("outside", self.layout.lan_addresses(OUTSIDE_STEP), DEFAULT_MTU)
    }

    /// Has `outside` send what is for Ingresses and Gateways to the node with their pod, as a balancer would.
    pub fn lead_to_ingress(&self, outside: &Host) -> Result<()> {
        let mut rtnl = Rtnl::open_in(outside.netns())?;
        let uplink = rtnl.link(UPLINK)?.index;
        for (range, node) in self.layout.ingress_ranges().into_iter().zip(self.layout.node_addresses(0)) {
            rtnl.add_route(&Route::via(range, node, uplink))?;
        }
        Ok(())
    }

    pub fn add_host(&self, name: &str, addresses: Vec<IpAddr>, mtu: u32) -> Result<Host> {
        // A new namespace copies these from the machine, where they could be anything.
        let netns = fresh_namespace(&[
            ("ipv4/ip_forward", 0),
            ("ipv6/conf/all/forwarding", 0),
            ("ipv6/conf/all/accept_dad", 0),
            ("ipv6/conf/default/accept_dad", 0),
        ])?;
        let mut switch = Rtnl::open_in(self.lan.netns())?;
        let end = |name| LinkSpec { mtu: Some(mtu), ..LinkSpec::named(name) };
        switch.add_veth(end(name), end(UPLINK).inside(&netns))?;
        let (port, bridge) = (switch.link(name)?.index, switch.link(BRIDGE)?.index);
        switch.set_master(port, bridge)?;
        switch.set_up(port)?;

        let mut rtnl = Rtnl::open_in(&netns)?;
        let uplink = rtnl.link(UPLINK)?.index;
        rtnl.set_up(uplink)?;
        let gateways = self.layout.lan_addresses(OUTSIDE_STEP);
        for ((&address, &gateway), lan) in addresses.iter().zip(&gateways).zip(self.layout.lan()) {
            rtnl.add_address(uplink, IpNet::new(address, lan.prefix_len())?)?;
            if address != gateway {
                rtnl.add_route(&Route::default_via(gateway, uplink))?;
            }
        }
        // Neither end sends anything until the kernel has noticed its carrier.
        let runs = |rtnl: &mut Rtnl, link| rtnl.nature(link).is_ok_and(|it| it.running);
        crate::poll(|| (runs(&mut switch, port) && runs(&mut rtnl, uplink)).then_some(()))
            .with_context(|| format!("the link of {name} got no carrier"))?;
        let host = Host::new(&ObjectName::global(name), "", netns, addresses, &self.runtime);
        Ok(Host { resolver: Resolver::plain(&gateways[..1]), ..host })
    }
}

/// A setting that this kernel lacks is one that cannot get in the way.
fn fresh_namespace(settings: &[(&str, u8)]) -> Result<Arc<Netns>> {
    let netns = Netns::create()?;
    let dir = Path::new("/proc/sys/net");
    netns.run(|| {
        let mut present = settings.iter().filter(|(key, _)| dir.join(key).exists());
        present.try_for_each(|(key, value)| Sysctls::new(dir).set(key, value).map(drop))
    })??;
    Ok(Arc::new(netns))
}
