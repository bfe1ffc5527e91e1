//! What a flood of drops costs the agent, beside what it costs the pod that sends it.

use std::net::{IpAddr, UdpSocket};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use podwire_bench::{Scorecard, Setup, memory_mib};
use podwire_lab::Lab;
use podwire_model::Family;

/// Of one core.
const MOST_CPU: f64 = 0.10;
const MOST_GROWTH_MIB: f64 = 16.0;
const MANIFESTS: &str = "
{kind: Pod, metadata: {name: scanner}}
---
{kind: Service, metadata: {name: web}, spec: {ipFamilyPolicy: RequireDualStack, ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: stay-in}, spec: {podSelector: {}, policyTypes: [Egress]}}
";

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// For each load
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

#[allow(clippy::print_stdout)]
fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let binary = &args.setup.podwire;
    let lab = Lab::builder(binary).nodes(1).families(&Family::BOTH).manifests(MANIFESTS).start()?;
    let agent = lab.agent_pid(0).context("the agent has ended")?;
    let agent_clock = ClockId::pid_cpu_clock_id(Pid::from_raw(agent as i32))?;
    let mut targets = Vec::new();
    for (family, nowhere) in Family::BOTH.into_iter().zip(["10.96.200.200", "fd00:10:96::c8c8"]) {
        let service = family.first(&lab.cluster_ips("web")).context("the Service has no address")?;
        for address in [lab.outside().address(family), service, nowhere.parse::<IpAddr>()?] {
            targets.push((lab.pod("scanner").run(|| UdpSocket::bind((family.unspecified(), 0)))?, address));
        }
    }
    let mut follow = Command::new(binary);
    follow.args(["flows", "--socket"]).arg(lab.agent_socket(0)).stdout(Stdio::null()).stderr(Stdio::null());

    println!("{:<38}{:>11}{:>11}{:>13}{:>11}", "load", "packets/s", "agent CPU", "sender CPU", "agent MiB");
    let resident_mib = || memory_mib(format!("/proc/{agent}"), "VmRSS");
    let (mut most_cpu, mut most_growth, at_first) = (0.0_f64, 0.0_f64, resident_mib()?);
    for (load, targets, ports, followed) in [
        ("none", &targets[..0], 1, false),
        ("one flow", &targets[..1], 1, false),
        ("a port scan", &targets[..1], 60_000, false),
        ("six scans, each with its own allowance", &targets[..], 60_000, false),
        ("the same, with a reader", &targets[..], 60_000, true),
    ] {
        let follower = followed.then(|| follow.spawn()).transpose()?;
        let clocks = || [agent_clock, ClockId::CLOCK_THREAD_CPUTIME_ID].map(clock_gettime);
        let (began, before, mut sent) = (Instant::now(), clocks(), 0_u64);
        for port in (1000..1000 + ports).cycle().take_while(|_| began.elapsed().as_secs() < args.seconds) {
            sent += targets.iter().filter(|(socket, to)| socket.send_to(b"?", (*to, port)).is_ok()).count()
                as u64;
            if targets.is_empty() {
                std::thread::sleep(Duration::from_secs(1));
            }
        }
        let (after, seconds, memory) = (clocks(), began.elapsed().as_secs_f64(), resident_mib()?);
        let share =
            |index: usize| anyhow::Ok(Duration::from(after[index]? - before[index]?).as_secs_f64() / seconds);
        let (rate, cpu, sender) = (sent as f64 / seconds, share(0)?, share(1)?);
        println!("{load:<38}{rate:>11.0}{:>10.1}%{:>12.0}%{memory:>11.1}", cpu * 100.0, sender * 100.0);
        (most_cpu, most_growth) = (most_cpu.max(cpu), most_growth.max(memory - at_first));
        follower.map(|mut follower| follower.kill().and_then(|()| follower.wait())).transpose()?;
    }
    let mut score = Scorecard::default();
    score.at_most("the agent's share of a core", most_cpu, MOST_CPU);
    score.at_most("MiB more than at first", most_growth, MOST_GROWTH_MIB);
    score.finish(&args.setup)
}
