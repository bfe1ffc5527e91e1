//! The CPU cost of traffic between pods on two nodes, through a ClusterIP, beside two plain hosts and
//! beside the reference bridge plugin with kube-proxy.
//!
//! A veth delivers in the sender's own system call, so one pinned thread that plays both ends pays for
//! the whole path. All paths exist side by side and take turns in slices of a few milliseconds, and the
//! median of the rounds' ratios counts: a machine's noise then hits all paths alike.
#![allow(clippy::print_stdout)]

mod paths;
mod work;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use podwire_bench::median;
use podwire_model::settings::Routing;

use crate::work::{Ends, Work};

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
    let mut ends = paths.iter().map(Ends::connect).collect::<Result<Vec<_>>>()?;
    let mut here = CpuSet::new();
    here.set(sched_getcpu()?)?;
    sched_setaffinity(Pid::from_raw(0), &here)?;

    // By kind of work, path and round: seconds for one operation.
    let mut costs = Work::ALL.map(|_| vec![Vec::new(); paths.len()]);
    for (work, costs) in Work::ALL.into_iter().zip(&mut costs) {
        for round in 0..rounds {
            // No path always follows the same one.
            for turn in 0..paths.len() {
                let path = if round % 2 == 0 {
                    (round + turn) % paths.len()
                } else {
                    (round + paths.len() - turn) % paths.len()
                };
                costs[path].push(ends[path].time(work)?);
            }
        }
    }
    for path in &paths {
        ensure!(
            path.took_the_intended_way()?,
            "{}: the fast path's counters say that it measured something else",
            path.name
        );
    }

    let ratio = |work: Work, of: usize, to: usize| {
        let costs = &costs[work as usize];
        median(&mut costs[of].iter().zip(&costs[to]).map(|(of, to)| of / to).collect::<Vec<_>>())
    };
    println!("Cost as a multiple of two plain hosts' (lower is better), median of {rounds} rounds\n");
    println!("{:<52}{:>19}{:>19}{:>19}", "path", Work::ALL[0], Work::ALL[1], Work::ALL[2]);
    for (index, path) in paths.iter().enumerate() {
        print!("{:<52}", path.name);
        for work in Work::ALL {
            let microseconds = median(&mut costs[work as usize][index].clone()) * 1e6;
            print!("{:>19}", format!("{:.2} ({microseconds:.1} µs)", ratio(work, index, PLAIN)));
        }
        println!();
    }
    println!("\nTargets, for the fast path over VXLAN");
    let verdict = |met| if met { "met" } else { "MISSED" };
    for (work, most_cost, least_speed) in
        [(Work::Request, Some(1.5), 1.8), (Work::Connection, None, 1.3), (Work::Write, Some(1.5), 1.8)]
    {
        if let Some(most) = most_cost {
            let cost = ratio(work, FAST_VXLAN, PLAIN);
            println!(
                "  {work}: {cost:.2} times the plain hosts' cost, at most {most}: {}",
                verdict(cost <= most)
            );
        }
        let speed = ratio(work, PEER, FAST_VXLAN);
        println!(
            "  {work}: {speed:.2} times as fast as the peer, at least {least_speed}: {}",
            verdict(speed >= least_speed)
        );
    }
    Ok(())
}
