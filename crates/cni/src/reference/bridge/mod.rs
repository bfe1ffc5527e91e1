//! The plugin of type `bridge`: a veth from the pod to a bridge, with addresses from an IPAM plugin.

mod addresses;
mod check;
mod links;
mod options;

use podwire_kernel::reference::{Owner, masquerade, spoofing};
use podwire_kernel::route::Rtnl;
use podwire_model::Family;

use self::links::Links;
pub use self::options::Options;
use super::owner;
use crate::protocol::{Code, Config, Delegate, Plugin, Report, Result, Sandbox, Target, Version, warn};

pub const TYPE: &str = "bridge";
/// In the result's interfaces, after the bridge and the host's end.
const POD_INTERFACE: i64 = 2;

pub struct Bridge;

impl Plugin for Bridge {
    fn oldest_version(&self) -> Version {
        Version::V0_1_0
    }

    /// A failure leaves nothing behind but the bridge.
    fn add(&self, config: &Config, target: &Target) -> Result<Report> {
        let (options, network) = (Options::read(config)?, config.network()?);
        let (owner, mac, ipam) = (owner(&network, target), options.mac()?, delegate(config)?);
        let (mut host, mut pod) = (Rtnl::open()?, target.open()?);
        // From here on, whatever bears the attachment's names is this call's to undo.
        if pod.rtnl.find_link(&target.interface)?.is_some() || host.find_link(&owner.veth())?.is_some() {
            let Target { container_id, interface, .. } = target;
            return Code::AlreadyAttached
                .fail(format_args!("the interface {interface} of container {container_id} already exists"));
        }
        let links = Links::create(&mut host, &mut pod, &options, owner, mac);
        let report =
            links.and_then(|links| attach(&mut host, &mut pod, &options, owner, &links, ipam, target));
        report.inspect_err(|_| self.delete(config, target).unwrap_or_else(warn))
    }

    fn check(&self, config: &Config, target: &Target) -> Result<()> {
        let options = Options::read(config)?;
        forward(config, "CHECK")?;
        check::check(config, &options, target)
    }

    /// The address is freed only once no link has it. The bridge stays.
    fn delete(&self, config: &Config, target: &Target) -> Result<()> {
        let network = config.network()?;
        let owner = owner(&network, target);
        links::remove(owner, target)?;
        // A key that cannot be read has let no ADD succeed.
        let is_set = |key| config.root().flag(key).unwrap_or(false);
        let masquerading = if is_set("ipMasq") { masquerade::remove(owner) } else { Ok(()) };
        let spoofing = if is_set("macspoofchk") { spoofing::remove(owner) } else { Ok(()) };
        let released = if options::ipam(config).is_ok() { forward(config, "DEL") } else { Ok(()) };
        released.and(masquerading.and(spoofing).map_err(Into::into))
    }

    fn status(&self, config: &Config) -> Result<()> {
        forward(config, "STATUS")
    }
}

fn delegate(config: &Config) -> Result<Option<Delegate<'_>>> {
    options::ipam(config)?.map(|name| Delegate::find(&name, config)).transpose()
}

fn forward(config: &Config, verb: &str) -> Result<()> {
    delegate(config)?.map_or(Ok(()), |ipam| ipam.call(verb).map(drop))
}

fn attach(
    host: &mut Rtnl,
    pod: &mut Sandbox,
    options: &Options,
    owner: Owner,
    links: &Links,
    ipam: Option<Delegate>,
    target: &Target,
) -> Result<Report> {
    if let (true, Some(mac)) = (options.check_mac, links.inner.mac) {
        spoofing::forbid(owner, links.outer.index, mac)?;
    }
    let (mut report, mut vlan_gateway) = (Report::default(), None);
    if let Some(ipam) = ipam {
        report = addresses::lease(&ipam, options)?;
        addresses::prepare(pod, &links.inner, options, &report)?;
    }
    if !options.pod_end_stays_down {
        links.raise(host, pod)?;
    }
    addresses::configure(pod, &links.inner, &report)?;
    if options.gateway && !report.ips.is_empty() {
        vlan_gateway = links.vlan_gateway(host, options)?;
        addresses::serve_as_gateway(host, vlan_gateway.as_ref().unwrap_or(&links.bridge), options, &report)?;
    }
    for ip in report.ips.iter().filter(|_| options.masquerade) {
        masquerade::add(options.masquerade_backend(Family::of_range(ip.address))?, owner, ip.address)?;
    }

    // A bridge that another made without a MAC address of its own may have taken the new port's.
    report.add_link(&host.link(&options.bridge)?, "");
    report.add_link(&links.outer, "");
    report.add_link(&links.inner, &target.netns_path);
    vlan_gateway.iter().for_each(|gateway| report.add_link(gateway, ""));
    report.dns = options.dns.clone().unwrap_or(report.dns);
    Ok(report)
}
