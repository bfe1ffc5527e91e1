//! What the configuration may say to `bridge`.

use std::ops::RangeInclusive;

use podwire_kernel::reference::Backend;
use podwire_model::{Family, Mac};

use super::TYPE;
use crate::protocol::{Code, Config, Dns, Error, Result, Section, is_interface_name};
use crate::reference::{host_local, keys};

const KEYS: [&str; 22] = [
    "bridge",
    "isGateway",
    "isDefaultGateway",
    "forceAddress",
    "ipMasq",
    "ipMasqBackend",
    "mtu",
    "hairpinMode",
    "promiscMode",
    "vlan",
    "vlanTrunk",
    "preserveDefaultVlan",
    "macspoofchk",
    "enabledad",
    "disableContainerInterface",
    "portIsolation",
    "ipam",
    "dns",
    // For host-local's `usePodCidr`.
    "kubernetes",
    "nodename",
    "nodename_file",
    // kubenet writes it. It means nothing to the original either.
    "addIf",
];
const CAPABILITIES: [&str; 3] = ["mac", "ips", "ipRanges"];
/// Those that are known to read no key of ours. Any other gets the whole object too, and may have keys in it.
const PLAIN_IPAMS: [&str; 3] = [host_local::TYPE, "static", "dhcp"];
const LAST_VLAN: u16 = 4094;

pub struct Options<'a> {
    root: Section<'a>,
    pub bridge: String,
    pub ipam: Option<String>,
    pub gateway: bool,
    pub default_route: bool,
    pub force_address: bool,
    pub masquerade: bool,
    masquerade_backend: Option<Backend>,
    pub mtu: Option<u32>,
    pub hairpin: bool,
    pub promiscuous: bool,
    pub isolated: bool,
    pub vlans: Vlans,
    pub check_mac: bool,
    pub detect_duplicates: bool,
    pub pod_end_stays_down: bool,
    pub dns: Option<Dns>,
    mac: Option<Mac>,
}

#[derive(Debug, Default, Clone)]
pub struct Vlans {
    pub native: Option<u16>,
    pub tagged: Vec<RangeInclusive<u16>>,
    pub keep_default: bool,
}

impl Vlans {
    pub fn any(&self) -> bool {
        self.native.is_some() || !self.tagged.is_empty()
    }
}

impl<'a> Options<'a> {
    pub fn read(config: &'a Config) -> Result<Options<'a>> {
        let (root, ipam) = (config.root(), ipam(config)?);
        if ipam.as_deref().is_none_or(|ipam| PLAIN_IPAMS.contains(&ipam)) {
            keys::refuse_others(config, TYPE, &KEYS, &CAPABILITIES)?;
        }
        if ipam.is_none() && !root.child("ipam").is_empty() {
            return Err(root.child("ipam").unsupported("it names no type, such as \"host-local\""));
        }
        let name = |name: &str| is_interface_name(name).then(|| name.to_owned());
        let bridge = root.child("bridge").parsed("an interface name of at most 15 bytes", name)?;
        let mac = |holder: Section| holder.child("mac").parsed("a MAC address", parse_mac);
        let options = Options {
            bridge: bridge.unwrap_or_else(|| "cni0".into()),
            ipam,
            gateway: root.flag("isGateway")? | root.flag("isDefaultGateway")?,
            default_route: root.flag("isDefaultGateway")?,
            force_address: root.flag("forceAddress")?,
            masquerade: root.flag("ipMasq")?,
            masquerade_backend: keys::backend(&root.child("ipMasqBackend"))?,
            mtu: root.get("mtu")?.filter(|&mtu| mtu != 0),
            hairpin: root.flag("hairpinMode")?,
            promiscuous: root.flag("promiscMode")?,
            isolated: root.flag("portIsolation")?,
            vlans: vlans(&root)?,
            check_mac: root.flag("macspoofchk")?,
            detect_duplicates: root.flag("enabledad")?,
            pod_end_stays_down: root.flag("disableContainerInterface")?,
            dns: dns(&root.child("dns"))?,
            mac: mac(root.child("runtimeConfig"))?.or(mac(root.child("args").child("cni"))?),
            root,
        };
        options.refuse_contradictions().map(|()| options)
    }

    fn refuse_contradictions(&self) -> Result<()> {
        let (key, cause) = match self {
            Options { hairpin: true, promiscuous: true, .. } => {
                ("promiscMode", "cannot set hairpin mode and promiscuous mode together; remove one")
            }
            Options { pod_end_stays_down: true, ipam: Some(_), .. } => {
                ("disableContainerInterface", "cannot use IPAM on an interface that stays down; remove one")
            }
            Options { mtu: Some(..68 | 65536..), .. } => ("mtu", "must be between 68 and 65535"),
            _ => return Ok(()),
        };
        Err(self.root.child(key).invalid(cause))
    }

    /// The one that was asked for, in the configuration or else in `CNI_ARGS`.
    pub fn mac(&self) -> Result<Option<Mac>> {
        let arguments = keys::arguments()?;
        let from_arguments = arguments.get("MAC").map(|text| {
            let unreadable =
                || Error::new(Code::Environment, format_args!("MAC={text} in CNI_ARGS is not a MAC address"));
            parse_mac(text).ok_or_else(unreadable)
        });
        self.mac.map(Ok).or(from_arguments).transpose()
    }

    pub fn masquerade_backend(&self, family: Family) -> Result<Backend> {
        keys::available(self.masquerade_backend, &self.root.child("ipMasqBackend"), family)
    }

    pub fn without_vlan_filtering(&self) -> Error {
        let key = self.root.child(if self.vlans.native.is_some() { "vlan" } else { "vlanTrunk" });
        key.unsupported("this kernel's bridges do not filter VLANs (CONFIG_BRIDGE_VLAN_FILTERING)")
    }
}

/// The IPAM plugin's name.
pub fn ipam(config: &Config) -> Result<Option<String>> {
    let key = config.root().child("ipam").child("type");
    key.parsed("the name of a file in CNI_PATH", |name| (!name.contains('/')).then(|| name.to_owned()))
}

fn parse_mac(text: &str) -> Option<Mac> {
    let byte = |digits: &str| {
        u8::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 2 && !digits.starts_with('+'))
    };
    text.split([':', '-']).map(byte).collect::<Option<Vec<_>>>()?.try_into().ok().map(Mac)
}

fn dns(section: &Section) -> Result<Option<Dns>> {
    keys::refuse_unknown(section, &["nameservers", "domain", "search", "options"], "dns")?;
    let list = |key| section.get(key).map(Option::unwrap_or_default);
    let dns = Dns {
        nameservers: list("nameservers")?,
        domain: section.text("domain")?.unwrap_or_default(),
        search: list("search")?,
        options: list("options")?,
        ..Dns::default()
    };
    Ok(Some(dns).filter(|dns| *dns != Dns::default()))
}

fn vlans(root: &Section) -> Result<Vlans> {
    let id = |key: Section, least: u16| match key.value::<i64>()? {
        Some(id) if !(least.into()..=LAST_VLAN.into()).contains(&id) => {
            Err(key.invalid(format_args!("invalid VLAN ID {id}; use {least} to {LAST_VLAN}")))
        }
        id => Ok(id.map(|id| id as u16)),
    };
    let mut tagged = Vec::new();
    for entry in root.child("vlanTrunk").items()? {
        keys::refuse_unknown(&entry, &["id", "minID", "maxID"], "a trunk")?;
        tagged.extend(id(entry.child("id"), 1)?.map(|id| id..=id));
        match (id(entry.child("minID"), 1)?, id(entry.child("maxID"), 1)?) {
            (None, None) => {}
            (Some(first), Some(last)) if first <= last => tagged.push(first..=last),
            (Some(_), Some(_)) => return Err(entry.invalid("minID is greater than maxID")),
            _ => return Err(entry.invalid("minID and maxID come together or not at all")),
        }
    }
    let native = id(root.child("vlan"), 0)?.filter(|&id| id != 0);
    Ok(Vlans { native, tagged, keep_default: root.flag("preserveDefaultVlan")? })
}
