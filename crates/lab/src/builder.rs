//! How a lab is described and started.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use podwire_kernel::netns::Netns;
use podwire_model::Family;
use podwire_model::settings::Settings;
use podwire_source::manifests::{self, Input};
use podwire_source::simulate::{DEFAULT_MTU, Layout};

use crate::Lab;

pub const MAX_MACHINES: usize = 64;

type Hook<'a> = Box<dyn FnOnce(&Lab) -> Result<()> + 'a>;

pub struct Builder<'a> {
    binary: PathBuf,
    nodes: usize,
    families: Vec<Family>,
    mtus: Vec<(usize, u32)>,
    settings: Settings,
    inputs: Vec<Input>,
    upstream_dns: bool,
    hooks: Vec<Hook<'a>>,
}

impl Lab {
    /// Two IPv4 nodes, unless told otherwise. `binary` is the podwire that their agents run.
    pub fn builder<'a>(binary: impl Into<PathBuf>) -> Builder<'a> {
        Builder {
            binary: binary.into(),
            nodes: 2,
            families: vec![Family::V4],
            mtus: Vec::new(),
            settings: Settings::default(),
            inputs: Vec::new(),
            upstream_dns: true,
            hooks: Vec::new(),
        }
    }
}

impl<'a> Builder<'a> {
    pub fn nodes(self, nodes: usize) -> Self {
        Builder { nodes, ..self }
    }

    /// The primary one first.
    pub fn families(self, families: &[Family]) -> Self {
        Builder { families: families.to_vec(), ..self }
    }

    pub fn settings(self, settings: Settings) -> Self {
        Builder { settings, ..self }
    }

    pub fn node_mtu(mut self, node: usize, mtu: u32) -> Self {
        self.mtus.push((node, mtu));
        self
    }

    /// The agents see these from their start, so this is the place for Nodes and ServiceCIDRs.
    pub fn manifests(mut self, yaml: &str) -> Self {
        self.inputs.push(Input::new("manifests", yaml));
        self
    }

    /// Whether `outside` answers DNS over UDP, with NXDOMAIN for every name.
    pub fn upstream_dns(self, upstream_dns: bool) -> Self {
        Builder { upstream_dns, ..self }
    }

    /// Runs once the hosts are wired.
    pub fn before_agents(mut self, hook: impl FnOnce(&Lab) -> Result<()> + 'a) -> Self {
        self.hooks.push(Box::new(hook));
        self
    }

    /// Returns once every agent is ready and every pod answers.
    pub fn start(self) -> Result<Lab> {
        let lab = self.start_hosts()?;
        lab.start_cluster()?;
        Ok(lab)
    }

    /// Starts no agents, and so no pods. Those follow with the next `apply`.
    pub fn start_hosts(self) -> Result<Lab> {
        ensure!((1..=MAX_MACHINES).contains(&self.nodes), "a lab has 1 to {MAX_MACHINES} nodes");
        let distinct = matches!(self.families[..], [_] | [Family::V4, Family::V6] | [Family::V6, Family::V4]);
        ensure!(distinct, "a lab has IPv4, IPv6 or both");
        let mut layout = Layout { machines: vec![DEFAULT_MTU; self.nodes], families: self.families };
        for (node, mtu) in self.mtus {
            *layout.machines.get_mut(node).with_context(|| format!("the lab has no node {node}"))? = mtu;
        }
        let manifests = manifests::parse(&self.inputs)?;
        check_privileges()?;
        // Every pod holds a few descriptors, and the customary limit is 1024.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

        let lab = Lab::wire(&self.binary, layout, self.settings)?;
        if self.upstream_dns {
            let outside = lab.outside();
            outside.responders.lock().deny_all_names(outside.netns())?;
        }
        lab.accept(&manifests)?;
        self.hooks.into_iter().try_for_each(|hook| hook(&lab))?;
        Ok(lab)
    }
}

/// Says what to do when this process may not build a lab.
pub fn check_privileges() -> Result<()> {
    let advice = match nix::unistd::geteuid().is_root() {
        true => "this root may not create networks; in a container, start it with --privileged",
        false => "a lab needs root, for its network namespaces; run the same command with sudo",
    };
    match Netns::create() {
        Err(error) if error.is(nix::libc::EPERM) => anyhow::bail!(advice),
        outcome => Ok(outcome.map(drop)?),
    }
}
