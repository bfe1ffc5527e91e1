//! The address plan in the configuration of kubeadm, kind or OpenShift's installer.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::plan::{AddressPlan, Given, Installer, Range, Role};

use crate::manifests::{self, Errors, Field, Input, Manifest, Result};

/// OpenShift's is the one configuration without a kind.
const INSTALL_CONFIG: &str = "InstallConfig";
const INSTALL_CONFIG_FIELDS: [&str; 4] =
    ["baseDomain", "networking.clusterNetwork", "networking.serviceNetwork", "networking.machineNetwork"];
/// Of kubeadm and kind together. A misspelt subnet would otherwise pass for the default.
const NETWORKING_FIELDS: [&str; 9] = [
    "podSubnet",
    "serviceSubnet",
    "dnsDomain",
    "dnsSearch",
    "ipFamily",
    "apiServerAddress",
    "apiServerPort",
    "disableDefaultCNI",
    "kubeProxyMode",
];
/// The keys under which a running cluster keeps these configurations in ConfigMaps.
const STORED_AS: [&str; 3] = ["ClusterConfiguration", "kubelet", "install-config"];
const MASK_FLAG: &str = "node-cidr-mask-size";

/// Nothing if the inputs hold no such configuration.
pub fn read(inputs: &[Input]) -> Result<Option<AddressPlan>, Errors> {
    let mut reader = Reader::default();
    let mut errors = Errors::default();
    for manifest in manifests::parse_implying(inputs, Some(INSTALL_CONFIG))? {
        errors.keep(reader.document(&manifest));
    }
    errors.or(reader.finish())
}

#[derive(Default)]
struct Reader {
    plan: AddressPlan,
    /// Where the configuration of the whole cluster is.
    main: Option<manifests::Origin>,
    /// Without a family, it is for the cluster's only one.
    masks: Vec<(Option<Family>, Given<u8>)>,
}

impl Reader {
    fn document(&mut self, manifest: &Manifest) -> Result<()> {
        let root = manifest.root();
        match (manifest.kind.as_str(), manifest.group.as_deref()) {
            ("ClusterConfiguration", None | Some("kubeadm.k8s.io")) => {
                self.claim(Installer::Kubeadm, &root)?;
                self.kubeadm(&root)
            }
            ("Cluster", Some("kind.x-k8s.io")) => self.kind(&root),
            (INSTALL_CONFIG, _) if INSTALL_CONFIG_FIELDS.iter().any(|path| root.has(path)) => {
                self.openshift(&root)
            }
            ("ConfigMap", _) => {
                for key in STORED_AS {
                    embedded(&root.get("data")?.get(key)?)?
                        .iter()
                        .try_for_each(|stored| self.document(stored))?;
                }
                Ok(())
            }
            _ => self.node(manifest),
        }
    }

    fn claim(&mut self, installer: Installer, root: &Field) -> Result<()> {
        self.plan.installer = Some(installer);
        match self.main.replace(root.origin()) {
            Some(first) => {
                Err(root.error(format_args!("another cluster is configured at {first}; give one at a time")))
            }
            None => Ok(()),
        }
    }

    /// A whole ClusterConfiguration, or one of kind's patches to it.
    fn kubeadm(&mut self, root: &Field) -> Result<()> {
        self.subnets(root)?;
        for (flag, field) in arguments(&root.get("controllerManager.extraArgs")?)? {
            let family = match flag.strip_prefix(MASK_FLAG) {
                Some("") => None,
                Some("-ipv4") => Some(Family::V4),
                Some("-ipv6") => Some(Family::V6),
                _ => continue,
            };
            let origin = format!("{} {flag}", field.origin());
            self.masks.extend(field.number("", 0..=128)?.map(|mask| (family, Given::new(mask, origin))));
        }
        Ok(())
    }

    /// What kubeadm's other documents say of one node.
    fn node(&mut self, manifest: &Manifest) -> Result<()> {
        let root = manifest.root();
        let mut settings = match manifest.kind.as_str() {
            "KubeletConfiguration" => vec![("max-pods".into(), root.get("maxPods")?)],
            "InitConfiguration" | "JoinConfiguration" => {
                let mut all = arguments(&root.get("nodeRegistration.kubeletExtraArgs")?)?;
                all.push(("node-ip".into(), root.get("localAPIEndpoint.advertiseAddress")?));
                all
            }
            _ => Vec::new(),
        };
        settings.retain(|(_, field)| !field.is_absent());
        for (flag, field) in settings {
            if flag == "max-pods" {
                // Zero stands for the default.
                let limit = field.number("", 0..=u32::MAX)?.filter(|&limit| limit > 0);
                let limit = limit.map(|limit| Given::new(limit, field.origin()));
                self.plan.max_pods = limit.or(self.plan.max_pods.take());
            } else if flag == "node-ip" {
                let addresses = field.parsed("", "an address, or one of each family", list::<IpAddr>)?;
                for address in addresses.into_iter().flatten().filter(|address| !address.is_unspecified()) {
                    let range = Range::new(Role::Nodes, address.into(), origin(&field));
                    if !self.plan.of(Role::Nodes).any(|known| known.range == range.range) {
                        self.plan.ranges.push(Range { observed: true, ..range });
                    }
                }
            }
        }
        Ok(())
    }

    fn kind(&mut self, root: &Field) -> Result<()> {
        self.claim(Installer::Kind, root)?;
        let (pods, services) = match root.one_of("networking.ipFamily", &["ipv4", "ipv6", "dual"])? {
            Some("ipv6") => ("fd00:10:244::/56", "fd00:10:96::/112"),
            Some("dual") => ("10.244.0.0/16,fd00:10:244::/56", "10.96.0.0/16,fd00:10:96::/112"),
            _ => ("10.244.0.0/16", "10.96.0.0/16"),
        };
        self.subnets(root)?;
        let nodes = root.items("nodes")?;
        self.plan.wanted.nodes =
            given(&root.get("nodes")?, (!nodes.is_empty()).then_some(nodes.len() as u32));
        for holder in std::iter::once(root).chain(&nodes) {
            for patch in holder.items("kubeadmConfigPatches")? {
                for patch in embedded(&patch)? {
                    match patch.kind.as_str() {
                        "ClusterConfiguration" => self.kubeadm(&patch.root())?,
                        _ => self.node(&patch)?,
                    }
                }
            }
        }
        self.assume_if_none(Role::Pods, pods, "kind's default");
        self.assume_if_none(Role::Services, services, "kind's default");
        Ok(())
    }

    fn openshift(&mut self, root: &Field) -> Result<()> {
        const DEFAULT: &str = "OpenShift's default";
        self.claim(Installer::OpenShift, root)?;
        for entry in root.items("networking.clusterNetwork")? {
            let field = entry.get("hostPrefix")?;
            let node_prefix = given(&field, field.number("", 0..=128)?);
            let ranges = ranges(Role::Pods, &entry.get("cidr")?, true)?;
            self.plan.ranges.extend(ranges.map(|range| Range { node_prefix: node_prefix.clone(), ..range }));
        }
        for entry in root.items("networking.serviceNetwork")? {
            self.plan.ranges.extend(ranges(Role::Services, &entry, true)?);
        }
        for entry in root.items("networking.machineNetwork")? {
            self.plan.ranges.extend(ranges(Role::Nodes, &entry.get("cidr")?, true)?);
        }
        // The older spelling.
        self.plan.ranges.extend(ranges(Role::Nodes, &root.get("networking.machineCIDR")?, false)?);
        self.assume_if_none(Role::Pods, "10.128.0.0/14", DEFAULT);
        self.assume_if_none(Role::Services, "172.30.0.0/16", DEFAULT);
        self.assume_if_none(Role::Nodes, "10.0.0.0/16", DEFAULT);
        self.plan.node_prefixes.push((Family::V4, Given::new(23, DEFAULT)));
        self.plan.max_pods.get_or_insert(Given::new(250, DEFAULT));

        if root
            .text("networking.networkType")?
            .is_none_or(|plugin| plugin.eq_ignore_ascii_case("OVNKubernetes"))
        {
            let join = root.get("networking.ovnKubernetesConfig.ipv4.internalJoinSubnet")?;
            self.plan.ranges.extend(ranges(Role::Avoid, &join, false)?);
            self.assume_if_none(Role::Avoid, "100.64.0.0/16", "OVN-Kubernetes' join subnet");
            self.assume(Role::Avoid, "100.88.0.0/16", "OVN-Kubernetes' transit subnet");
            if self.plan.ranges.iter().any(|range| range.family() == Family::V6) {
                self.assume(Role::Avoid, "fd98::/64", "OVN-Kubernetes' join subnet");
                self.assume(Role::Avoid, "fd97::/64", "OVN-Kubernetes' transit subnet");
            }
        }

        let mut pools = root.items("compute")?;
        pools.push(root.get("controlPlane")?);
        let replicas = pools.iter().map(|pool| pool.number("replicas", 0..=100_000_u32));
        let counts: Vec<u32> = replicas.filter_map(Result::transpose).collect::<Result<_>>()?;
        let total = counts.into_iter().reduce(u32::saturating_add);
        self.plan.wanted.nodes =
            total.map(|total| Given::new(total, format_args!("the replicas in {}", root.origin().file)));
        Ok(())
    }

    /// kubeadm and kind spell these alike. A later one replaces an earlier one.
    fn subnets(&mut self, root: &Field) -> Result<()> {
        let unknown =
            root.entries("networking")?.into_iter().filter(|(key, _)| !NETWORKING_FIELDS.contains(key));
        self.plan.gaps.extend(unknown.map(|(_, field)| field.unknown().to_string()));
        for (role, path) in
            [(Role::Pods, "networking.podSubnet"), (Role::Services, "networking.serviceSubnet")]
        {
            let found: Vec<Range> = ranges(role, &root.get(path)?, false)?.collect();
            self.plan.ranges.retain(|range| range.role != role || found.is_empty());
            self.plan.ranges.extend(found);
        }
        Ok(())
    }

    fn assume_if_none(&mut self, role: Role, ranges: &str, origin: &str) {
        if self.plan.of(role).next().is_none() {
            self.assume(role, ranges, origin);
        }
    }

    fn assume(&mut self, role: Role, ranges: &str, origin: &str) {
        self.plan
            .ranges
            .extend(list(ranges).into_iter().flatten().map(|range| Range::new(role, range, origin)));
    }

    fn finish(mut self) -> Option<AddressPlan> {
        // An InitConfiguration alone means a cluster of kubeadm's defaults.
        if self.plan.installer.is_none() && self.plan.of(Role::Nodes).next().is_some() {
            self.plan.installer = Some(Installer::Kubeadm);
        }
        if self.plan.installer? == Installer::Kubeadm {
            self.assume_if_none(Role::Services, "10.96.0.0/12", "kubeadm's default");
        }
        let only = self.plan.of(Role::Pods).next().map_or(Family::V4, Range::family);
        let masks = self.masks.into_iter().rev().map(|(family, mask)| (family.unwrap_or(only), mask));
        self.plan.node_prefixes.extend(masks);
        Some(self.plan)
    }
}

/// The field's name is enough to find it by. Its line is never quoted, since it may hold a secret too.
fn origin(field: &Field) -> String {
    let name = field.path().rsplit('.').find(|&name| name != "value" && name != "cidr").unwrap_or_default();
    format!("{} {name}", field.origin())
}

fn given<T>(field: &Field, value: Option<T>) -> Option<Given<T>> {
    value.map(|value| Given::new(value, origin(field)))
}

fn list<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.split(',').map(|item| item.trim().parse().ok()).collect()
}

fn ranges(role: Role, field: &Field, required: bool) -> Result<impl Iterator<Item = Range> + use<>> {
    const WANTED: &str = "a range such as 10.244.0.0/16, or several with commas between";
    let found = field.parsed("", WANTED, list::<IpNet>)?;
    if required && found.is_none() {
        return Err(field.expected(WANTED));
    }
    let origin = origin(field);
    Ok(found.into_iter().flatten().map(move |range| Range::new(role, range, &origin)))
}

/// `extraArgs` are a map up to kubeadm's v1beta3, and a list of names and values from v1beta4.
fn arguments<'a>(field: &Field<'a>) -> Result<Vec<(String, Field<'a>)>> {
    if let Ok(entries) = field.entries("") {
        return Ok(entries.into_iter().map(|(name, value)| (name.into(), value)).collect());
    }
    field
        .items("")?
        .iter()
        .map(|item| Ok((item.text("name")?.unwrap_or_default(), item.get("value")?)))
        .collect()
}

/// The documents in a field that holds YAML as text. Their lines count from that field.
fn embedded(field: &Field) -> Result<Vec<Manifest>> {
    let Some(text) = field.text("")? else { return Ok(Vec::new()) };
    let input = Input::new(format!("{}, in {}", field.origin(), field.path()), text);
    let first = |Errors(errors): Errors| errors.into_iter().next().unwrap_or_else(|| field.expected("YAML"));
    manifests::parse_implying(&[input], Some(INSTALL_CONFIG)).map_err(first)
}
