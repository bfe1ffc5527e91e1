//! The plugin of type `bridge`: a veth from the pod to a bridge, with addresses from an IPAM plugin.

mod addresses;
mod check;
mod ipam;
mod links;
mod options;

use ipnet::IpNet;
use podwire_kernel::reference::{Backend, Owner, masquerade, spoofing};
use podwire_kernel::route::Rtnl;
use podwire_model::Family;

use self::links::Links;
pub use self::options::Options;
use super::{PodCidrs, host_local, owner};
use crate::protocol::{Code, Config, Plugin, Report, Result, Sandbox, Target, Version, warn};

pub const TYPE: &str = "bridge";
/// In the result's interfaces, after the bridge and the host's end.
const POD_INTERFACE: i64 = 2;

pub struct Bridge {
    /// For `host-local`.
    pub pod_cidrs: PodCidrs,
}

/// What an ADD has set out to make besides the veth. The rest under the attachment's names may be a living pod's.
#[derive(Default)]
struct Begun {
    addresses: bool,
    spoofing: bool,
    masquerading: Vec<(Backend, IpNet)>,
}

impl Plugin for Bridge {
    fn oldest_version(&self) -> Version {
        Version::V0_1_0
    }

    /// A failure leaves nothing behind but the bridge, and takes nothing that was there before.
    fn add(&self, config: &Config, target: &Target) -> Result<Report> {
        let (options, network) = (Options::read(config)?, config.network()?);
        let (owner, mac, ipam) =
            (owner(&network, target), options.mac()?, ipam::find(config, self.pod_cidrs)?);
        let (mut host, mut pod) = (Rtnl::open()?, target.open()?);
        // From here on, a link that bears the attachment's names is this call's to undo.
        if pod.rtnl.find_link(&target.interface)?.is_some() || host.find_link(&owner.veth())?.is_some() {
            let Target { container_id, interface, .. } = target;
            return Code::AlreadyAttached
                .fail(format_args!("the interface {interface} of container {container_id} already exists"));
        }
        // host-local refuses a duplicate, and keeps nothing when it fails. Any other is owed a DEL even then.
        let fails_cleanly = options::ipam(config)?.is_some_and(|name| name == host_local::TYPE);
        let mut begun = Begun::default();
        let mut attach = || {
            let links = Links::create(&mut host, &mut pod, &options, owner, mac)?;
            let given = ipam.as_ref().map(|ipam| ipam.add(config, target)).transpose();
            begun.addresses = given.is_ok() || !fails_cleanly;
            let report =
                given?.map(|given| addresses::completed(given, &options)).transpose()?.unwrap_or_default();
            connect(&mut host, &mut pod, &options, owner, &links, &report, &mut begun)?;
            describe(report, &mut host, &options, &links, target)
        };
        attach().inspect_err(|_| self.undo(&begun, config, owner, target).unwrap_or_else(warn))
    }

    fn check(&self, config: &Config, target: &Target) -> Result<()> {
        let options = Options::read(config)?;
        self.tell_ipam(config, |ipam| ipam.check(config, target))?;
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
        if options::ipam(config).is_ok() {
            self.tell_ipam(config, |ipam| ipam.delete(config, target))?;
        }
        Ok(masquerading.and(spoofing)?)
    }

    fn status(&self, config: &Config) -> Result<()> {
        self.tell_ipam(config, |ipam| ipam.status(config))
    }
}

impl Bridge {
    fn undo(&self, begun: &Begun, config: &Config, owner: Owner, target: &Target) -> Result<()> {
        links::remove(owner, target)?;
        let spoofing = if begun.spoofing { spoofing::remove(owner) } else { Ok(()) };
        let withdraw = |&(backend, address)| masquerade::withdraw(backend, owner, address);
        let rules = begun.masquerading.iter().map(withdraw).fold(spoofing, |all, one| all.and(one));
        if begun.addresses {
            self.tell_ipam(config, |ipam| ipam.delete(config, target))?;
        }
        Ok(rules?)
    }

    fn tell_ipam(&self, config: &Config, call: impl FnOnce(&dyn Plugin) -> Result<()>) -> Result<()> {
        ipam::find(config, self.pod_cidrs)?.as_deref().map_or(Ok(()), call)
    }
}

fn connect(
    host: &mut Rtnl,
    pod: &mut Sandbox,
    options: &Options,
    owner: Owner,
    links: &Links,
    report: &Report,
    begun: &mut Begun,
) -> Result<()> {
    if let (true, Some(mac)) = (options.check_mac, links.inner.mac) {
        spoofing::forbid(owner, links.outer.index, mac)?;
        begun.spoofing = true;
    }
    if !report.ips.is_empty() {
        addresses::prepare(pod, &links.inner, options, report)?;
    }
    if !options.pod_end_stays_down {
        links.raise(host, pod)?;
    }
    addresses::configure(pod, &links.inner, report)?;
    if options.gateway && !report.ips.is_empty() {
        let vlan_gateway = links.vlan_gateway(host, options)?;
        addresses::serve_as_gateway(host, vlan_gateway.as_ref().unwrap_or(&links.bridge), options, report)?;
    }
    for ip in report.ips.iter().filter(|_| options.masquerade) {
        let backend = options.masquerade_backend(Family::of_range(ip.address))?;
        begun.masquerading.push((backend, ip.address));
        masquerade::add(backend, owner, ip.address)?;
    }
    Ok(())
}

fn describe(
    mut report: Report,
    host: &mut Rtnl,
    options: &Options,
    links: &Links,
    target: &Target,
) -> Result<Report> {
    // A bridge that another made without a MAC address of its own may have taken the new port's.
    report.add_link(&host.link(&options.bridge)?, "");
    report.add_link(&links.outer, "");
    report.add_link(&links.inner, &target.netns_path);
    if options.gateway && !report.ips.is_empty() {
        links.vlan_gateway(host, options)?.iter().for_each(|gateway| report.add_link(gateway, ""));
    }
    report.dns = options.dns.clone().unwrap_or(report.dns);
    Ok(report)
}
