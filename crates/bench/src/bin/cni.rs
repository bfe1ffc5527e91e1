//! ADD and DEL as a runtime sees them, beside the reference chain, its drop-ins and the kernel's own link calls.
#![allow(clippy::print_stdout)]

use std::collections::BTreeSet;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode, Stdio};
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use podwire_bench::{Scorecard, Setup, median, memory_mib, quantile};
use podwire_kernel::netns::Netns;
use podwire_kernel::route::{LinkSpec, Rtnl};
use podwire_lab::{Host, Lab};
use podwire_model::Family;
use serde_json::{Value, json};

const TARGET_SPEEDUP: f64 = 3.0;
const TARGET_DROP_IN_SPEEDUP: f64 = 2.0;
const TARGET_RESIDENT_MIB: f64 = 25.0;
/// Lets the kernel and the agent finish what one call left them, so that it is not charged to the next.
const REST: Duration = Duration::from_millis(60);

/// Times CNI ADD and DEL, and measures an idle agent's memory.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    setup: Setup,
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Pods that stay on each node throughout.
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u8).range(..=250))]
    pods: u8,
    /// ADDs that start at once on an empty node.
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u8).range(1..=250))]
    parallel: u8,
}

struct Pod {
    id: String,
    netns: Netns,
}

/// Called on a thread in its node's namespace.
trait Contender: Sync {
    fn add(&self, pod: &Pod) -> Result<Value>;
    fn delete(&self, pod: &Pod, added: &Value) -> Result<()>;
}

/// A configuration list, run as libcni runs it. The pod has no bandwidth limit.
struct Chain {
    bin_dir: PathBuf,
    plugins: Vec<Value>,
}

impl Chain {
    fn podwire(node_dir: &Path, disk: &Path) -> Result<Chain> {
        let list: Value = serde_json::from_slice(&fs::read(node_dir.join("cni-conf/00-podwire.conflist"))?)?;
        let mut plugin = list["plugins"][0].clone();
        // The lab keeps its files in memory, and a node does not.
        plugin["stateDir"] = json!(disk.join("podwire"));
        Ok(Chain { bin_dir: node_dir.join("cni-bin"), plugins: vec![plugin] })
    }

    /// `bin_dir` holds the originals or the drop-ins.
    fn reference(bin_dir: &Path, data_dir: PathBuf) -> Chain {
        let ipam = json!({ "type": "host-local", "subnet": "10.245.0.0/24", "dataDir": data_dir });
        let plugins = vec![
            json!({ "type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "ipam": ipam }),
            json!({ "type": "portmap", "capabilities": { "portMappings": true } }),
            json!({ "type": "bandwidth", "capabilities": { "bandwidth": true } }),
        ];
        Chain { bin_dir: bin_dir.into(), plugins }
    }

    /// Has a reference chain write rules: it masquerades the pod, and gives it a host port.
    fn with_rules(mut self) -> Chain {
        self.plugins[0]["ipMasq"] = true.into();
        let port = json!({ "hostPort": 8080, "containerPort": 80, "protocol": "tcp" });
        self.plugins[1]["runtimeConfig"] = json!({ "portMappings": [port] });
        self
    }

    fn call(&self, verb: &str, plugin: &Value, pod: &Pod, previous: &Value) -> Result<Vec<u8>> {
        let mut config = plugin.clone();
        config["name"] = "bench".into();
        config["cniVersion"] = "1.0.0".into();
        config["prevResult"] = previous.clone();
        let program = self.bin_dir.join(plugin["type"].as_str().context("a plugin has no type")?);
        let mut child = Command::new(&program)
            .envs([("CNI_COMMAND", verb), ("CNI_CONTAINERID", &pod.id), ("CNI_IFNAME", "eth0")])
            .env("CNI_NETNS", format!("/proc/{}/fd/{}", process::id(), pod.netns.as_fd().as_raw_fd()))
            .env("CNI_ARGS", format!("IgnoreUnknown=1;K8S_POD_NAMESPACE=bench;K8S_POD_NAME={}", pod.id))
            .env("CNI_PATH", &self.bin_dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        child.stdin.take().context("no standard input")?.write_all(config.to_string().as_bytes())?;
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "{verb} by {} failed: {output:?}", program.display());
        Ok(output.stdout)
    }
}

impl Contender for Chain {
    fn add(&self, pod: &Pod) -> Result<Value> {
        let add = |previous, plugin| Ok(serde_json::from_slice(&self.call("ADD", plugin, pod, &previous)?)?);
        self.plugins.iter().try_fold(Value::Null, add)
    }

    fn delete(&self, pod: &Pod, added: &Value) -> Result<()> {
        self.plugins.iter().rev().try_for_each(|plugin| self.call("DEL", plugin, pod, added).map(drop))
    }
}

/// Only creates and deletes a veth pair: no process, no address, no route.
struct LinkCalls;

impl Contender for LinkCalls {
    fn add(&self, pod: &Pod) -> Result<Value> {
        Rtnl::open()?.add_veth(LinkSpec::named(&pod.id), LinkSpec::named("eth0").inside(&pod.netns))?;
        Ok(Value::Null)
    }

    fn delete(&self, pod: &Pod, _: &Value) -> Result<()> {
        let mut rtnl = Rtnl::open()?;
        let link = rtnl.link(&pod.id)?;
        Ok(rtnl.delete_link(link.index)?)
    }
}

struct Lane {
    name: &'static str,
    node: Host,
    contender: Box<dyn Contender>,
    /// ADD and DEL of each round, in milliseconds.
    times: Vec<[f64; 2]>,
}

impl Lane {
    fn new(name: &'static str, node: Host, contender: impl Contender + 'static) -> Lane {
        Lane { name, node, contender: Box::new(contender), times: Vec::new() }
    }

    /// The median of the rounds' ratios, for ADD (0) or DEL (1).
    fn speedup(&self, peer: &Lane, verb: usize) -> f64 {
        let rounds = peer.times.iter().zip(&self.times);
        median(&mut rounds.map(|(theirs, ours)| theirs[verb] / ours[verb]).collect::<Vec<_>>())
    }

    fn add_resident(&self, number: u8) -> Result<Pod> {
        let pod = Pod { id: format!("resident{number}"), netns: Netns::create()? };
        self.node.run(|| self.contender.add(&pod))?;
        Ok(pod)
    }

    /// Returns the pod, because the end of its namespace would disturb later rounds.
    fn play(&mut self, round: u16) -> Result<Pod> {
        let pod = Pod { id: format!("round{round}"), netns: Netns::create()? };
        let mut inside = Rtnl::open_in(&pod.netns)?;
        let times = self.node.run(|| {
            let (added, add) = timed(|| self.contender.add(&pod))?;
            ensure!(inside.find_link("eth0")?.is_some(), "ADD by {} made no link", self.name);
            let ((), delete) = timed(|| self.contender.delete(&pod, &added))?;
            ensure!(inside.find_link("eth0")?.is_none(), "DEL by {} left the link", self.name);
            Ok([add, delete])
        })?;
        self.times.push(times);
        Ok(pod)
    }
}

/// How many addresses `count` ADDs give that start at once, and in how many milliseconds.
fn rush(node: &Host, chain: &Chain, count: u8) -> Result<(usize, f64)> {
    let pods =
        (0..count).map(|number| anyhow::Ok(Pod { id: format!("rush{number}"), netns: Netns::create()? }));
    let (pods, start) = (pods.collect::<Result<Vec<_>>>()?, Barrier::new(usize::from(count)));
    let add = |pod| -> Result<String> {
        start.wait();
        Ok(chain.add(pod)?["ips"][0]["address"].as_str().context("a result has no address")?.to_owned())
    };
    let add_all = || {
        thread::scope(|scope| {
            let threads: Vec<_> = pods.iter().map(|pod| scope.spawn(|| add(pod))).collect();
            let outcomes = threads.into_iter().map(|thread| thread.join().ok().context("an ADD panicked")?);
            outcomes.collect::<Result<BTreeSet<_>>>()
        })
    };
    node.run(|| timed(add_all)).map(|(addresses, time)| (addresses.len(), time))
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    thread::sleep(REST);
    let start = Instant::now();
    work().map(|outcome| (outcome, start.elapsed().as_secs_f64() * 1e3))
}

/// From the package's record, because these builds of the plugins do not know their own version.
fn reference_release(tools: &Path) -> String {
    let records = fs::read_dir(tools.join("conda-meta")).into_iter().flatten().flatten();
    let mut names = records.filter_map(|record| record.file_name().into_string().ok());
    let version =
        names.find_map(|name| Some(name.strip_prefix("cni-plugins-")?.split('-').next()?.to_owned()));
    format!("cni-plugins {}", version.as_deref().unwrap_or("of unknown version"))
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let disk = tempfile::tempdir_in("/var/tmp")?;
    let lab = Lab::builder(&options.setup.podwire).nodes(1).families(&[Family::V4]).start()?;
    let (originals, drop_ins) = (options.setup.tools.join("lib/cni"), disk.path().join("bin"));
    let installed = Command::new(&options.setup.podwire).args(["cni", "install"]).arg(&drop_ins).output()?;
    ensure!(installed.status.success(), "cannot install the drop-ins: {installed:?}");
    let chain = |bin_dir, host| Chain::reference(bin_dir, disk.path().join(host));
    let mut lanes = [
        Lane::new("podwire", lab.node(0), Chain::podwire(lab.node_dir(0), disk.path())?),
        Lane::new("reference chain", lab.add_host("reference")?, chain(&originals, "reference")),
        Lane::new("drop-in chain", lab.add_host("drop-in")?, chain(&drop_ins, "drop-in")),
        Lane::new("reference, rules", lab.add_host("rules")?, chain(&originals, "rules").with_rules()),
        Lane::new("drop-in, rules", lab.add_host("our-rules")?, chain(&drop_ins, "our-rules").with_rules()),
        Lane::new("link calls alone", lab.add_host("bare")?, LinkCalls),
    ];
    let mut pods = Vec::new();
    for number in 0..options.pods {
        for lane in &lanes {
            pods.push(lane.add_resident(number)?);
        }
    }
    for round in 0..options.rounds {
        for turn in 0..lanes.len() {
            pods.push(lanes[(usize::from(round) + turn) % lanes.len()].play(round)?);
        }
    }
    thread::sleep(Duration::from_secs(2));
    let resident =
        memory_mib(format!("/proc/{}", lab.agent_pid(0).context("the agent has ended")?), "VmRSS")?;

    println!("{} rounds on nodes with {} pods, IPv4, in milliseconds", options.rounds, options.pods);
    println!(
        "reference chain: bridge, host-local, portmap, bandwidth ({})",
        reference_release(&options.setup.tools)
    );
    println!("rules: with ipMasq and one host port, in iptables\n");
    let mut score = print_results(&lanes);
    score.at_most("an idle agent, MiB resident", resident, TARGET_RESIDENT_MIB);

    let count = options.parallel;
    let (_, theirs) = rush(&lab.add_host("rush")?, &chain(&originals, "rush"), count)?;
    let (distinct, ours) = rush(&lab.add_host("our-rush")?, &chain(&drop_ins, "our-rush"), count)?;
    println!(
        "{count} parallel ADDs of the drop-in chain: {distinct} distinct addresses, in {ours:.0} ms (reference chain {theirs:.0} ms)"
    );
    ensure!(distinct == usize::from(count), "an address was given twice");
    score.finish(&options.setup)
}

fn print_results(lanes: &[Lane; 6]) -> Scorecard {
    println!("{:<18}{:>12}{:>10}{:>12}{:>10}", "", "ADD median", "p90", "DEL median", "p90");
    for lane in lanes {
        print!("{:<18}", lane.name);
        for verb in 0..2 {
            let mut times: Vec<_> = lane.times.iter().map(|round| round[verb]).collect();
            print!("{:>12.2}{:>10.2}", median(&mut times), quantile(&mut times, 0.9));
        }
        println!();
    }
    println!();
    let [podwire, reference, drop_in, reference_rules, drop_in_rules, _] = lanes;
    let mut score = Scorecard::default();
    for (lane, peer, targets) in [
        (podwire, reference, [Some(TARGET_SPEEDUP); 2]),
        (drop_in, reference, [Some(TARGET_DROP_IN_SPEEDUP), None]),
        (drop_in_rules, reference_rules, [Some(TARGET_DROP_IN_SPEEDUP), None]),
    ] {
        for (verb, name) in ["ADD", "DEL"].into_iter().enumerate() {
            let what = format!("{}: {name}, times as fast as the originals", lane.name);
            match targets[verb] {
                Some(target) => score.at_least(what, lane.speedup(peer, verb), target),
                None => println!("{what}: {:.1}", lane.speedup(peer, verb)),
            }
        }
    }
    score.chart("Starting a pod's network", "reference plugins", podwire.speedup(reference, 0));
    score.chart("Ending it", "reference plugins", podwire.speedup(reference, 1));
    score
}
