//! `usePodCidr`: which Node to ask for, and with whose credentials. The keys are Calico's.

use std::fs;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use podwire_model::Family;

use crate::protocol::{Code, Config, Error, Result, Section};

/// The kubelet's own, as kubeadm and kind, most clouds, k3s and RKE2 place it. It may read its Node.
const KUBELET_KUBECONFIGS: [&str; 4] = [
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
];

#[derive(Debug)]
pub struct NodeQuery {
    pub node: String,
    pub kubeconfig: PathBuf,
    /// In place of the kubeconfig's.
    pub server: Option<String>,
}

/// Asks the API server for a Node's pod CIDRs.
pub type PodCidrs = fn(&NodeQuery) -> std::result::Result<Vec<IpNet>, String>;

/// Asks once, and only if a range needs it.
pub struct Node<'a> {
    root: Section<'a>,
    ask: PodCidrs,
    known: Option<(String, Vec<IpNet>)>,
}

impl<'a> Node<'a> {
    pub fn new(config: &'a Config, ask: PodCidrs) -> Node<'a> {
        Node { root: config.root(), ask, known: None }
    }

    /// `key` is the `subnet` that holds the placeholder.
    pub fn pod_cidr(&mut self, key: &Section, family: Family) -> Result<IpNet> {
        let (node, cidrs) = match self.known.take() {
            Some(known) => known,
            None => self.look_up(key)?,
        };
        let cidr = cidrs.iter().copied().find(|&cidr| Family::of_range(cidr) == family).ok_or_else(|| {
            let fix = "the controller manager gives it one with --allocate-node-cidrs and a --cluster-cidr of that family";
            Error::new(Code::TryLater, format_args!("usePodCidr: the Node {node} has no {family} podCIDR; {fix}"))
        });
        self.known = Some((node, cidrs));
        cidr
    }

    fn look_up(&self, key: &Section) -> Result<(String, Vec<IpNet>)> {
        let kubernetes = self.root.child("kubernetes");
        let kubelets = || KUBELET_KUBECONFIGS.into_iter().map(PathBuf::from).find(|path| path.is_file());
        let kubeconfig =
            kubernetes.text("kubeconfig")?.map(PathBuf::from).or_else(kubelets).ok_or_else(|| {
                let tried = KUBELET_KUBECONFIGS.join(", ");
                key.invalid(format_args!(
                    "usePodCidr needs kubernetes.kubeconfig, since there is none of {tried}"
                ))
            })?;
        let query = NodeQuery { node: self.name()?, kubeconfig, server: kubernetes.text("k8s_api_root")? };
        match (self.ask)(&query) {
            Ok(cidrs) => Ok((query.node, cidrs)),
            Err(cause) => Code::TryLater.fail(format_args!(
                "usePodCidr: cannot read the Node {} (set nodename if it has another name) with {}: {cause}",
                query.node,
                query.kubeconfig.display()
            )),
        }
    }

    fn name(&self) -> Result<String> {
        if let Some(name) = self.root.child("kubernetes").text("node_name")?.or(self.root.text("nodename")?) {
            return Ok(name);
        }
        let file = self.root.text("nodename_file")?;
        let file = Path::new(file.as_deref().unwrap_or("/proc/sys/kernel/hostname"));
        Ok(fs::read_to_string(file)
            .map_err(Error::file("read the Node's name from", file))?
            .trim()
            .to_lowercase())
    }
}
