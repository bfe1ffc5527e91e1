//! The CPU cost of traffic between pods on two nodes, through a ClusterIP, beside two plain hosts and
//! beside the reference bridge plugin with kube-proxy.
#![allow(clippy::print_stdout)]

mod paths;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use podwire_bench::work::{self, Ends, Work};
use podwire_model::settings::Routing;

const PLAIN: usize = 0;
const PEER: usize = 1;
const FAST_VXLAN: usize = 2;

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    podwire: PathBuf,
    /// Where Kubernetes and the reference plugins are installed
    #[arg(long)]
    tools: PathBuf,
    #[arg(long, default_value_t = 300)]
    rounds: usize,
    /// kube-proxy's mode
    #[arg(long, default_value = "iptables")]
    proxy: String,
}

fn main() -> Result<()> {
    let Arguments { podwire, tools, rounds, proxy } = Arguments::parse();
    let paths = [
        paths::plain()?,
        paths::reference(&tools, &proxy)?,
        paths::podwire(&podwire, Routing::Vxlan, true)?,
        paths::podwire(&podwire, Routing::Direct, true)?,
        paths::podwire(&podwire, Routing::Vxlan, false)?,
        paths::podwire(&podwire, Routing::Direct, false)?,
    ];
    let ends = paths.iter().map(|path| Ends::connect(&path.name, &path.client, &path.server, path.dialled));
    let costs = work::take_turns(&mut ends.collect::<Result<Vec<_>>>()?, rounds)?;
    for path in &paths {
        ensure!(
            path.took_the_intended_way()?,
            "{}: the fast path's counters say that it measured something else",
            path.name
        );
    }

    println!("Cost as a multiple of two plain hosts' (lower is better), median of {rounds} rounds\n");
    println!("{:<52}{:>19}{:>19}{:>19}", "path", Work::ALL[0], Work::ALL[1], Work::ALL[2]);
    for (index, path) in paths.iter().enumerate() {
        print!("{:<52}", path.name);
        for work in Work::ALL {
            let microseconds = costs.seconds(work, index) * 1e6;
            print!("{:>19}", format!("{:.2} ({microseconds:.1} µs)", costs.ratio(work, index, PLAIN)));
        }
        println!();
    }
    println!("\nTargets, for the fast path over VXLAN");
    let verdict = |met| if met { "met" } else { "MISSED" };
    for (work, most_cost, least_speed) in
        [(Work::Request, Some(1.5), 1.8), (Work::Connection, None, 1.3), (Work::Write, Some(1.5), 1.8)]
    {
        if let Some(most) = most_cost {
            let cost = costs.ratio(work, FAST_VXLAN, PLAIN);
            println!(
                "  {work}: {cost:.2} times the plain hosts' cost, at most {most}: {}",
                verdict(cost <= most)
            );
        }
        let speed = costs.ratio(work, PEER, FAST_VXLAN);
        println!(
            "  {work}: {speed:.2} times as fast as the peer, at least {least_speed}: {}",
            verdict(speed >= least_speed)
        );
    }
    Ok(())
}
