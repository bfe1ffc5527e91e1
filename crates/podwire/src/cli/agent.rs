//! `podwire agent`

use std::path::PathBuf;
use std::process::ExitCode;

use podwire_model::control::{DEFAULT_RUN_DIR, DEFAULT_STATE_DIR};
use podwire_node::{Options, Source};
use tracing_subscriber::filter::LevelFilter;

#[derive(clap::Args)]
pub struct Args {
    /// The name of this machine's Node object
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// Settings as YAML or JSON, with the keys of the chart's values
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The API server's own address, to be used with the pod's service account
    #[arg(long, value_name = "HOST:PORT")]
    api_server: Option<String>,
    /// Reach the API server with this kubeconfig
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Read the cluster from a lab's file, not from an API server
    #[arg(long, value_name = "FILE", conflicts_with_all = ["api_server", "kubeconfig"])]
    snapshot: Option<PathBuf>,
    /// Holds the agent's socket; the runtime must see it at the same path
    #[arg(long, value_name = "DIR", default_value = DEFAULT_RUN_DIR)]
    run_dir: PathBuf,
    /// Holds the address records; the runtime must see it at the same path
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
    /// Where the runtime looks for CNI plugins
    #[arg(long, value_name = "DIR", default_value = "/opt/cni/bin")]
    cni_bin_dir: PathBuf,
    /// Where the runtime looks for CNI configurations
    #[arg(long, value_name = "DIR", default_value = "/etc/cni/net.d")]
    cni_conf_dir: PathBuf,
    /// The node's own path of --cni-bin-dir, for what `doctor` prints
    #[arg(long, value_name = "DIR")]
    cni_bin_dir_on_host: Option<PathBuf>,
    /// The node's own path of --cni-conf-dir, for what `doctor` prints
    #[arg(long, value_name = "DIR")]
    cni_conf_dir_on_host: Option<PathBuf>,
    /// A writable view of /proc/sys/net
    #[arg(long, value_name = "DIR", default_value = "/proc/sys/net")]
    sysctl_dir: PathBuf,
    /// Names the upstream DNS servers, unless the settings do
    #[arg(long, value_name = "FILE", default_value = "/etc/resolv.conf")]
    resolv_conf: PathBuf,
    /// Where the runtime keeps the pods' network namespaces, for probes from inside them
    #[arg(long, value_name = "DIR", default_value = "/var/run/netns")]
    netns_dir: PathBuf,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "PODWIRE_LOG", default_value = "info")]
    log: LevelFilter,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::start_log(args.log);
    let api = Source::Api { server: args.api_server, kubeconfig: args.kubeconfig };
    podwire_node::run(Options {
        node: args.node.into(),
        config: args.config,
        source: args.snapshot.map_or(api, Source::Snapshot),
        run_dir: args.run_dir,
        state_dir: args.state_dir,
        cni_bin_dir: args.cni_bin_dir,
        cni_conf_dir: args.cni_conf_dir,
        cni_bin_dir_on_host: args.cni_bin_dir_on_host,
        cni_conf_dir_on_host: args.cni_conf_dir_on_host,
        sysctl_dir: args.sysctl_dir,
        resolv_conf: args.resolv_conf,
        netns_dir: args.netns_dir,
    })?;
    Ok(ExitCode::SUCCESS)
}
