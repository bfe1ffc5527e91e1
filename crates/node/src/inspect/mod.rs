//! Looks at the node that this thread runs on, with or without an agent. It only reads.

pub(crate) mod configuration;
mod files;
pub(crate) mod pools;
mod runtime;
mod stack;

use std::path::{Path, PathBuf};

use podwire_kernel::sysctl::Sysctls;
use podwire_model::inspection::{BinaryFolder, Cni, ConfigurationFolder, Inspection};

use self::files::Place;
use crate::Options;

/// Where installers put CNI files, whatever the runtime reads.
const CUSTOMARY_CONFIGURATIONS: [&str; 5] = [
    "/etc/cni/net.d",
    "/etc/kubernetes/cni/net.d",
    "/var/lib/rancher/k3s/agent/etc/cni/net.d",
    "/var/snap/microk8s/current/args/cni-network",
    "/run/multus/cni/net.d",
];
const CUSTOMARY_BINARIES: [&str; 7] = [
    "/opt/cni/bin",
    "/usr/lib/cni",
    "/usr/libexec/cni",
    "/var/lib/cni/bin",
    "/home/kubernetes/bin",
    "/var/lib/rancher/k3s/data/cni",
    "/var/snap/microk8s/current/opt/cni/bin",
];

/// For one who sees all of the node's files, under `root`.
pub fn from_host(root: &Path) -> Inspection {
    let on_host = |path: &str| Place::under(root, path);
    let runtime::Found { runtime, configurations, binaries } = runtime::find(root);
    let unread = |path: &&str| !on_host(path).is(&on_host(&configurations));
    let strays =
        CUSTOMARY_CONFIGURATIONS.into_iter().filter(unread).map(|path| configuration::folder(&on_host(path)));
    let filled = |folder: &ConfigurationFolder| folder.files.as_ref().is_ok_and(|files| !files.is_empty());
    let stray_configurations = strays.filter(filled).collect();
    let unread = |path: &&str| !binaries.iter().any(|used| on_host(path).is(&on_host(used)));
    let strays = CUSTOMARY_BINARIES.into_iter().filter(unread).map(|path| files::binaries(&on_host(path)));
    let filled = |folder: &BinaryFolder| folder.files.as_ref().is_ok_and(|files| !files.is_empty());
    let cni = Cni {
        runtime,
        configurations: configuration::folder(&on_host(&configurations)),
        binaries: binaries.iter().map(|path| files::binaries(&on_host(path))).collect(),
        stray_configurations,
        stray_binaries: strays.filter(filled).collect(),
    };
    let pools = pools::of_host(root, &on_host(&configurations), &cni);
    // Either view shows the reader's own network namespace.
    let mounted = Some(root.join("proc/sys/net")).filter(|dir| dir.is_dir());
    let inspection = stack::complete(cni, pools, &mounted.map(Sysctls::new).unwrap_or_default());
    Inspection { kube_proxy_runs: kube_proxy_runs(&on_host("/proc")), ..inspection }
}

fn kube_proxy_runs(proc: &Place) -> Option<bool> {
    let program = |process: &str| proc.join(process).join("comm").read().ok();
    // Without the first process, this is a part of the node's processes at best.
    program("1")?;
    let processes = proc.list().ok()?.into_iter().filter(|name| name.parse::<u32>().is_ok());
    let is_proxy =
        |name: Vec<u8>| ["kube-proxy", "k3s", "kubelite"].iter().any(|it| name.starts_with(it.as_bytes()));
    Some(processes.filter_map(|process| program(&process)).any(is_proxy))
}

/// For the agent, whose container has only the folders that it installs into.
pub(crate) fn from_agent(options: &Options) -> Inspection {
    let place =
        |here: &PathBuf, on_host: &Option<PathBuf>| Place::mounted(here, on_host.as_ref().unwrap_or(here));
    let cni = Cni {
        runtime: Err("an agent does not see the runtime's configuration".into()),
        configurations: configuration::folder(&place(&options.cni_conf_dir, &options.cni_conf_dir_on_host)),
        binaries: vec![files::binaries(&place(&options.cni_bin_dir, &options.cni_bin_dir_on_host))],
        stray_configurations: Vec::new(),
        stray_binaries: Vec::new(),
    };
    let pools = pools::of_podwire(&place(&options.state_dir, &None));
    stack::complete(cni, pools, &Sysctls::new(&options.sysctl_dir))
}
