//! `podwire doctor` on a large cluster's real API server, beside kubectl fetching the same objects.
//!
//! Nodes and pods exist only in the API, so there are no agents to ask.

#![allow(clippy::print_stdout)]

use std::net::Ipv4Addr;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use ipnet::Ipv4Net;
use podwire_bench::load::{Store, wait_until_idle};
use podwire_bench::{Scorecard, Setup, median, objects};
use podwire_e2e::{Cluster, Options};
use serde_json::{Value, json};

const TARGET_SECONDS: f64 = 10.0;
const NAMESPACES: u32 = 100;
const PODS_PER_NODE: u32 = 100;
/// One Service in so many has a slip in its selector, which `doctor` must find.
const SLIPS: u32 = 100;
const ROUNDS: usize = 3;
const LISTS: [&str; 3] = ["/api/v1/pods", "/api/v1/services", "/apis/discovery.k8s.io/v1/endpointslices"];

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=100_000))]
    services: u32,
    /// Spread evenly over the Services, each of which needs one at least.
    #[arg(long, default_value_t = 50_000, value_parser = value_parser!(u32).range(1..=500_000))]
    pods: u32,
}

fn after(first: [u8; 4], steps: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(u32::from_be_bytes(first) + steps)
}

fn namespace(service: u32) -> String {
    format!("team{}", service % NAMESPACES)
}

/// A pod's name, node and address.
fn placed(pod: u32) -> (String, String, Ipv4Addr) {
    let node = pod / PODS_PER_NODE;
    (format!("pod-{pod}"), format!("worker{node}"), after([10, 128, 0, 2], node * 256 + pod % PODS_PER_NODE))
}

/// A Service, its address, its slice and its pods; and for one in ten, a policy.
fn application(args: &Args, number: u32) -> Vec<Value> {
    let (app, namespace, ip) =
        (format!("app{number}-server"), namespace(number), after([10, 97, 0, 1], number));
    let pods: Vec<_> = (number..args.pods).step_by(args.services as usize).map(placed).collect();
    let slips = number.is_multiple_of(SLIPS);
    let endpoints = pods.iter().filter(|_| !slips).map(|(name, node, address)| {
        json!({"addresses": [address], "nodeName": node, "conditions": {"ready": true, "serving": true, "terminating": false},
               "targetRef": {"kind": "Pod", "namespace": namespace, "name": name}})
    });
    let managed = json!({"kubernetes.io/service-name": app, "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    let mut all = vec![
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "IPAddress",
               "metadata": {"name": ip, "labels": {"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}},
               "spec": {"parentRef": {"group": "", "resource": "services", "namespace": namespace, "name": app}}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app, "namespace": namespace},
               "spec": {"clusterIP": ip, "clusterIPs": [ip], "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack",
                        "selector": {"app": if slips { app.replace("server", "sevrer") } else { app.clone() }},
                        "ports": [{"name": "http", "port": 80, "targetPort": "http"}]}}),
        json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
               "metadata": {"name": app, "namespace": namespace, "labels": managed},
               "ports": [{"name": "http", "port": 8080}], "endpoints": endpoints.collect::<Vec<_>>()}),
    ];
    all.extend((number % 10 == 1).then(|| {
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": app, "namespace": namespace},
               "spec": {"podSelector": {"matchLabels": {"app": app}}, "policyTypes": ["Ingress"],
                        "ingress": [{"from": [{"podSelector": {}}], "ports": [{"port": "http"}]}]}})
    }));
    all.extend(
        pods.iter().map(|(name, node, address)| objects::pod(&namespace, &app, name, node, Some(*address))),
    );
    all
}

fn load(cluster: &Cluster, args: &Args) -> Result<()> {
    let node = |number| {
        let range = Ipv4Net::new_assert(after([10, 128, 0, 0], number * 256), 24);
        objects::node(&format!("worker{number}"), after([172, 16, 0, 1], number), range)
    };
    let namespaces = (0..NAMESPACES).map(|number| objects::namespace(&namespace(number), json!({})));
    let applications = (0..args.services).flat_map(|number| application(args, number));
    // `doctor` passes over objects that are only seconds old, and here it must look at all.
    let aged = |mut object: Value| {
        object["metadata"]["creationTimestamp"] = json!("2025-01-31T12:00:00Z");
        object
    };
    let all = namespaces.chain((0..args.pods.div_ceil(PODS_PER_NODE)).map(node)).chain(applications);
    Store::connect(cluster)?.put(all.map(aged))?;
    wait_until_idle(cluster)
}

fn time_doctor(cluster: &Cluster, args: &Args) -> Result<f64> {
    let mut doctor = Command::new(&args.setup.podwire);
    doctor
        .args(["doctor", "-o=json", "--timeout=600", "--kubeconfig"])
        .arg(cluster.kubeconfig())
        .env("NO_PROXY", "*");
    let started = Instant::now();
    let output = doctor.output()?;
    let seconds = started.elapsed().as_secs_f64();
    let report: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
    let findings = report["findings"].as_array().context("the report has no findings")?;
    let (slips, others): (Vec<_>, Vec<_>) =
        findings.iter().partition(|finding| finding["id"] == "selects-nothing");
    let named = slips.iter().filter(|finding| finding["severity"] == "error").count();
    ensure!(named == args.services.div_ceil(SLIPS) as usize, "doctor names {named} slips");
    ensure!(others.is_empty(), "a false alarm: {:#}", others[0]);
    Ok(seconds)
}

fn time_kubectl(cluster: &Cluster) -> Result<f64> {
    let started = Instant::now();
    for list in LISTS {
        let mut kubectl = cluster.command(&["kubectl", "get", "--raw", &format!("{list}?resourceVersion=0")]);
        ensure!(kubectl.stdout(Stdio::null()).status()?.success(), "kubectl cannot list {list}");
    }
    Ok(started.elapsed().as_secs_f64())
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    ensure!(args.pods >= args.services, "--pods must be at least --services");
    let options = Options {
        nodes: 1,
        control_plane_only: true,
        tools: Some(args.setup.tools.clone()),
        ..Options::default()
    };
    let cluster = Cluster::up("doctor", options)?;
    // They would only take CPU, and find the nodes dead.
    for daemon in ["kube-controller-manager", "kube-scheduler"] {
        cluster.stop("control", daemon, "KILL")?;
    }
    cluster.kubectl(&["delete", "node", "node1"])?;
    let started = Instant::now();
    load(&cluster, &args)?;
    eprintln!("loaded {} Services and {} pods in {:.0?}", args.services, args.pods, started.elapsed());

    cluster.network_of("control")?.enter()?;
    let rounds = (0..ROUNDS).map(|_| Ok((time_doctor(&cluster, &args)?, time_kubectl(&cluster)?)));
    let (mut ours, mut theirs): (Vec<f64>, Vec<f64>) =
        rounds.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let (ours, theirs) = (median(&mut ours), median(&mut theirs));
    println!("{} Services, {} pods; the median of {ROUNDS} runs", args.services, args.pods);
    println!("  podwire doctor                                   {ours:6.2} s");
    println!("  kubectl get --raw of pods, Services and slices   {theirs:6.2} s");
    println!("  ratio                                            {:6.2}", ours / theirs);
    let mut score = Scorecard::default();
    score.at_most("seconds", ours, TARGET_SECONDS);
    score.finish(&args.setup)
}
