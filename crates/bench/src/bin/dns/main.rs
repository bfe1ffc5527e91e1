//! Queries per CPU second of the agent and of CoreDNS, on one node of a real cluster, under dnsperf.

mod load;
mod servers;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use podwire_bench::{Scorecard, Setup, median};
use podwire_e2e::{Cluster, Options};

use crate::load::{Pace, Workload};
use crate::servers::Server;

const TARGET: f64 = 3.0;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// How many Services there are, and how many different names of each kind are asked for
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=5000))]
    names: u16,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

#[allow(clippy::print_stdout)]
fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let options = Options {
        nodes: 1,
        control_plane_only: true,
        tools: Some(args.setup.tools.clone()),
        ..Options::default()
    };
    let cluster = Cluster::up("dns", options)?;
    let servers = servers::start(&cluster, &args.setup.podwire, args.names)?;
    let workloads = Workload::all(cluster.directory(), args.names)?;

    let version = cluster.exec(servers::NODE, &["coredns", "-version"])?;
    println!(
        "Queries per CPU second beside {}, median of {} rounds\n",
        version.lines().next().unwrap_or_default(),
        args.rounds
    );
    println!("{:<22}{:<12}{:>9}{:>9}{:>7}", "names", "load", "podwire", "CoreDNS", "ratio");
    let (mut score, mut least) = (Scorecard::default(), f64::INFINITY);
    for pace in [Pace::Full, Pace::Steady] {
        for workload in &workloads {
            let [ours, theirs, ratio] = compare(&cluster, &servers, workload, pace, args.rounds)?;
            // At a steady pace each query wakes the server, and the kernel's share of the cost is the larger.
            if pace == Pace::Full {
                score.at_least(format!("{}, to CoreDNS", workload.name), ratio, TARGET);
                least = least.min(ratio);
            }
            println!("{:<22}{:<12}{ours:>9.0}{theirs:>9.0}{ratio:>7.1}", workload.name, pace.to_string());
        }
    }
    let [ours, theirs] = [servers[0].peak_mebibytes()?, servers[1].peak_mebibytes()?];
    println!("\nPeak memory: {ours:.0} MiB for the whole agent, {theirs:.0} MiB for CoreDNS");
    score.chart("DNS queries per CPU second", "CoreDNS", least);
    score.finish(&args.setup)
}

/// The median rate of each server, and the median of the rounds' ratios. The servers take turns at
/// going first, so that a machine whose speed drifts favours neither.
fn compare(
    cluster: &Cluster,
    servers: &[Server; 2],
    workload: &Workload,
    pace: Pace,
    rounds: u16,
) -> Result<[f64; 3]> {
    let mut samples = [Vec::new(), Vec::new(), Vec::new()];
    for round in 0..usize::from(rounds) {
        for index in [round % 2, 1 - round % 2] {
            samples[index].push(workload.measure(cluster, &servers[index], pace)?);
        }
        let ratio = samples[0][round] / samples[1][round];
        samples[2].push(ratio);
    }
    Ok(samples.map(|mut samples| median(&mut samples)))
}
