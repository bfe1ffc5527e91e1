//! Policy in a large cluster, on a real API server: how soon a change holds, what the agent needs, and
//! what traffic costs beside agents that enforce no policy.
//!
//! Four agents run as plain processes. The other nodes and their pods exist only in the API.

#![allow(clippy::print_stdout)]

mod changes;
mod nodes;
mod scenario;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{Parser, value_parser};
use podwire_bench::load::{Store, wait_until_idle};
use podwire_bench::work::Work;
use podwire_bench::{Scorecard, Setup, quantile};
use podwire_e2e::{Cluster, Options};

use crate::changes::{Change, Latency};
use crate::nodes::{Nodes, PATHS};
use crate::scenario::Size;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// In the cluster.
    #[arg(long, default_value_t = 50_000, value_parser = value_parser!(u32).range(1000..=500_000))]
    pods: u32,
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u32).range(40..=20_000))]
    policies: u32,
    /// On each of the two nodes that enforce policy.
    #[arg(long, default_value_t = 110, value_parser = value_parser!(u32).range(4..=250))]
    local_pods: u32,
    /// Of each kind.
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(2..))]
    changes: u32,
    /// For the cost of traffic.
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let size = Size { pods: args.pods, policies: args.policies, local_pods: args.local_pods };
    let started = Instant::now();
    let progress = |step: &str| eprintln!("{:4.0} s  {step}", started.elapsed().as_secs_f64());
    let options = Options {
        nodes: 4,
        control_plane_only: true,
        tools: Some(args.setup.tools.clone()),
        ..Options::default()
    };
    let cluster = Cluster::up("policy", options)?;
    // The nodes have their ranges. These two would only take CPU, and remove pods that have no owner.
    for daemon in ["kube-controller-manager", "kube-scheduler"] {
        cluster.stop("control", daemon, "KILL")?;
    }
    let store = Store::connect(&cluster)?;
    progress("loading the cluster");
    store.put(size.objects())?;
    wait_until_idle(&cluster)?;

    progress("starting agents and pods");
    let mut nodes = Nodes::new(&cluster, args.setup.podwire.clone());
    nodes.start_agents(true)?;
    nodes.add_pods(&store, size)?;
    wait_until_idle(&cluster)?;
    progress("measuring changes");
    let latencies = Change::ALL.map(|change| changes::measure(&store, &nodes, change, args.changes));
    let latencies = latencies.into_iter().collect::<Result<Vec<_>>>()?;
    progress("measuring traffic");
    let fast = nodes.costs(args.rounds as usize)?;
    let peak_mib = nodes.peak_mib()?;
    nodes.start_agents(false)?;
    wait_until_idle(&cluster)?;
    let slow = nodes.costs(args.rounds as usize)?;
    let peak_mib = peak_mib.max(nodes.peak_mib()?);
    progress("done");

    println!(
        "\n{} pods and {} policies, with {} pods on the node",
        size.pods, size.policies, size.local_pods
    );
    let (slowest, stopped) = print_latencies(latencies);
    println!(
        "\n{:36}{:>19}{:>19}{:>19}",
        "cost, × that with no policy",
        Work::ALL[0],
        Work::ALL[1],
        Work::ALL[2]
    );
    for (way, costs) in [("fast path", &fast), ("nftables alone", &slow)] {
        for (path, [request, connection, write]) in PATHS.iter().zip(costs) {
            println!("{:36}{request:>19.3}{connection:>19.3}{write:>19.3}", format!("{way}, {path}"));
        }
    }
    let worst = |works: &[Work]| {
        fast.iter().flat_map(|costs| works.iter().map(|&work| costs[work as usize])).fold(0.0, f64::max)
    };
    let mut score = Scorecard::default();
    score.at_most("a change at p99, ms", slowest, 50.0);
    score.at_most("an open flow is stopped at p99, ms", stopped, 1000.0);
    score.at_most("the agent's peak, MiB", peak_mib, 100.0);
    score.at_most("an established connection, fast path", worst(&[Work::Request, Work::Write]), 1.03);
    score.at_most("a new connection, fast path", worst(&[Work::Connection]), 1.1);
    score.finish(&args.setup)
}

/// Gives the worst p99 for new flows, and that for an open one.
fn print_latencies(latencies: Vec<Latency>) -> (f64, f64) {
    println!(
        "\n{:36}{:>26}{:>26}",
        "ms until packets show a change", "from the API's answer", "from the request"
    );
    println!("{:36}{:>13}{:>13}{:>13}{:>13}", "", "p50", "p99", "p50", "p99");
    let (mut slowest, mut stopped) = (0.0_f64, 0.0_f64);
    for (change, Latency { mut after_answer, mut after_request }) in Change::ALL.into_iter().zip(latencies) {
        let [[p50, p99], [whole_p50, whole_p99]] = [&mut after_answer, &mut after_request]
            .map(|samples| [0.5, 0.99].map(|fraction| quantile(samples, fraction) * 1e3));
        println!("{change:36}{p50:>13.2}{p99:>13.2}{whole_p50:>13.2}{whole_p99:>13.2}");
        let worst = if change == Change::OpenFlow { &mut stopped } else { &mut slowest };
        *worst = worst.max(p99);
    }
    (slowest, stopped)
}
