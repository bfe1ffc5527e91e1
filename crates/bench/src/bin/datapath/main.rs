//! The CPU cost of traffic between pods on two nodes, through a ClusterIP, beside two plain hosts and
//! beside the reference bridge plugin with kube-proxy.
#![allow(clippy::print_stdout)]

mod paths;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use podwire_bench::work::{self, Ends, Work};
use podwire_bench::{Scorecard, Setup};
use podwire_model::settings::Routing;

const PLAIN: usize = 0;
const PEER: usize = 1;
const FAST_VXLAN: usize = 2;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    setup: Setup,
    #[arg(long, default_value_t = 300)]
    rounds: usize,
    /// kube-proxy's mode
    #[arg(long, default_value = "iptables")]
    proxy: String,
}

fn main() -> Result<ExitCode> {
    let Arguments { setup, rounds, proxy } = Arguments::parse();
    let Setup { podwire, tools, .. } = &setup;
    let paths = [
        paths::plain()?,
        paths::reference(tools, &proxy)?,
        paths::podwire(podwire, Routing::Vxlan, true)?,
        paths::podwire(podwire, Routing::Direct, true)?,
        paths::podwire(podwire, Routing::Vxlan, false)?,
        paths::podwire(podwire, Routing::Direct, false)?,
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
    let mut score = Scorecard::default();
    for (work, most_cost, least_speed) in
        [(Work::Request, 1.5, 1.8), (Work::Connection, 1.8, 1.3), (Work::Write, 1.5, 1.8)]
    {
        let (cost, speed) = (costs.ratio(work, FAST_VXLAN, PLAIN), costs.ratio(work, PEER, FAST_VXLAN));
        score.at_most(format!("{work} over VXLAN, times the plain hosts' cost"), cost, most_cost);
        score.at_least(format!("{work} over VXLAN, times as fast as the peer"), speed, least_speed);
        score.chart(format!("Across nodes: {work}"), "bridge and kube-proxy", speed);
    }
    score.finish(&setup)
}
