//! Many Services on a real API server: podwire beside kube-proxy in both its modes.
//!
//! Each contender runs by itself, as a plain process on a node that no proxy has touched.

#![allow(clippy::print_stdout)]

mod api;
mod contender;
mod report;
mod wire;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use podwire_bench::Setup;
use podwire_bench::load::wait_until_idle;
use podwire_e2e::{Cluster, Options};

use crate::api::Api;
use crate::contender::{Bench, Contender};
use crate::wire::Backends;

/// What podwire's time for a change is held against.
const FEW: u32 = 100;
/// The size that the targets are set for.
const MANY: u32 = 10_000;
const PEERS: [Contender; 2] = [Contender::KubeProxy("nftables"), Contender::KubeProxy("iptables")];

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// How many Services, of 5 endpoints each. Above 10000, podwire is also measured at 10000.
    #[arg(long, default_value_t = MANY, value_parser = clap::value_parser!(u32).range(101..=200_000))]
    services: u32,
    /// Leave kube-proxy out.
    #[arg(long)]
    no_peers: bool,
    /// Seconds after which a cold start is given up.
    #[arg(long, default_value_t = 120)]
    patience: u64,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let sizes = if args.services > MANY { vec![FEW, MANY, args.services] } else { vec![FEW, args.services] };
    let peers = if args.no_peers { &[][..] } else { &PEERS };
    let nodes = sizes.len() * Contender::Podwire.cold_starts() + peers.len();
    let options = Options {
        nodes,
        control_plane_only: true,
        tools: Some(args.setup.tools.clone()),
        ..Options::default()
    };
    let cluster = Cluster::up("services", options)?;
    // The nodes have their ranges, and the slices are written here. These two would only take CPU.
    for daemon in ["kube-controller-manager", "kube-scheduler"] {
        cluster.stop("control", daemon, "KILL")?;
    }
    let mut bench = Bench {
        api: Api::connect(&cluster)?,
        backends: Backends::start(&cluster)?,
        podwire: args.setup.podwire.clone(),
        patience: args.patience,
        unused_nodes: cluster.nodes(),
        cluster: &cluster,
    };

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for size in sizes {
        let started = Instant::now();
        bench.api.grow_to(size)?;
        wait_until_idle(&cluster)?;
        eprintln!("loaded {size} Services in {:.0?}", started.elapsed());
        ours.push(bench.measure(Contender::Podwire)?);
    }
    for &peer in peers {
        theirs.push(bench.measure(peer)?);
    }

    report::table(&ours, &theirs);
    if !peers.is_empty() {
        report::about_peers(&cluster)?;
    }
    report::targets(&ours, &theirs)?.finish(&args.setup)
}
