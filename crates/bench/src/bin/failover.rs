//! The outage that a client sees when the link of the node that answers for a balancer address is cut.

#![allow(clippy::print_stdout)]

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, value_parser};
use podwire_bench::{Scorecard, Setup, median, quantile};
use podwire_e2e::{Cluster, Netns, Options, eventually, in_repository};
use podwire_model::Family;

const TARGET_SECONDS: f64 = 2.0;
const ADDRESSES: [&str; 2] = ["192.168.77.200", "fd00:77::200"];
/// How long the client waits for one connection, and so how finely it sees.
const ATTEMPT: Duration = Duration::from_millis(20);
const GIVE_UP: Duration = Duration::from_secs(30);
/// The announcements of the last move are over by then, and help the next one in no way.
const QUIET: Duration = Duration::from_secs(5);
/// Trials cut at even steps through the standbys' period of asking.
const ASKING_PERIOD: Duration = Duration::from_millis(200);

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..=1000))]
    trials: u32,
}

/// A server on each node, behind a Local policy: a dead node's pods stay in the Service for a while.
fn deploy(cluster: &Cluster) -> Result<()> {
    cluster.load_podwire()?;
    cluster
        .helm_podwire("install", &[&format!("--set=loadBalancer.addresses={{{}}}", ADDRESSES.join(","))])?;
    cluster.kubectl(&["apply", "-f", &in_repository("testbed/manifests/web.yaml").to_string_lossy()])?;
    cluster.kubectl(&["rollout", "status", "daemonset/smoke-web", "--timeout=120s"])?;
    let balanced = r#"{"spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}}"#;
    cluster.kubectl(&["patch", "service", "smoke-web", "-p", balanced]).map(drop)
}

/// The one node that answers for both addresses.
fn holder(cluster: &Cluster) -> Result<String> {
    let mut holders = Vec::new();
    for node in cluster.nodes() {
        match cluster.network_of(&node)?.ip("neighbour show proxy")?.lines().count() {
            0 => {}
            2 => holders.push(node),
            _ => bail!("{node} answers for one address only"),
        }
    }
    ensure!(holders.len() == 1, "these answer: {holders:?}");
    Ok(holders.remove(0))
}

/// Seconds from `cut` until a new connection opens again.
fn outage(client: &Netns, address: IpAddr, cut: Instant) -> Result<f64> {
    client.run(|| {
        while TcpStream::connect_timeout(&SocketAddr::new(address, 80), ATTEMPT).is_err() {
            ensure!(cut.elapsed() < GIVE_UP, "{address} did not answer within {GIVE_UP:?}");
            thread::sleep(Duration::from_millis(1));
        }
        Ok(cut.elapsed().as_secs_f64())
    })
}

fn outages(client: &Netns, cut: Instant) -> Result<Vec<f64>> {
    thread::scope(|scope| {
        let clients = ADDRESSES.map(|address| scope.spawn(move || outage(client, address.parse()?, cut)));
        clients.into_iter().map(|client| client.join().ok().context("a client panicked")?).collect()
    })
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let options =
        Options { nodes: 3, dual_stack: true, tools: Some(args.setup.tools.clone()), ..Options::default() };
    let cluster = Cluster::up("failover", options)?;
    deploy(&cluster).with_context(|| cluster.agent_logs())?;
    let (client, switch) = (cluster.network_of("outside")?, cluster.network_of("lan")?);
    outages(&client, Instant::now()).with_context(|| cluster.agent_logs())?;

    let mut seconds = [Vec::new(), Vec::new()];
    for trial in 0..args.trials {
        eventually(60, "one node to answer", || holder(&cluster))?;
        thread::sleep(QUIET + ASKING_PERIOD * trial / args.trials);
        let node = eventually(60, "one node to answer", || holder(&cluster))?;
        outages(&client, Instant::now())?;
        let cut = Instant::now();
        switch.ip(&format!("link set {node} down"))?;
        for (all, outage) in seconds.iter_mut().zip(outages(&client, cut)?) {
            all.push(outage);
        }
        switch.ip(&format!("link set {node} up"))?;
    }

    println!("seconds from the cut to a client's next connection, over {} trials", args.trials);
    println!("          least  median    most");
    for (family, all) in Family::BOTH.into_iter().zip(&mut seconds) {
        println!("  {family} {:8.2}{:8.2}{:8.2}", quantile(all, 0.0), median(all), quantile(all, 1.0));
    }
    let mut score = Scorecard::default();
    score.at_most("the longest outage, seconds", quantile(&mut seconds.concat(), 1.0), TARGET_SECONDS);
    score.finish(&args.setup)
}
