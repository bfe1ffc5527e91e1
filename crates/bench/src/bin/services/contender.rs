//! Starts one proxy and measures it.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fmt, fs, thread};

use anyhow::{Context, Result, ensure};
use podwire_bench::load::peak_mib;
use podwire_bench::median;
use podwire_e2e::{Cluster, DNS_ADDRESS, Netns};

use crate::api::{self, Api, cluster_ip};
use crate::wire::Backends;

const DAEMON: &str = "proxy";
/// Changes stop early after this long, so that a slow peer cannot hold the run up.
const TIME_FOR_CHANGES: Duration = Duration::from_secs(40);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Podwire,
    KubeProxy(&'static str),
}

impl Contender {
    pub fn cold_starts(self) -> usize {
        if self == Contender::Podwire { 3 } else { 1 }
    }

    /// How many changes at most, and the rest before each. kube-proxy syncs at most once a second,
    /// and is given that second, so that its limit is not counted against it.
    fn changes(self) -> (u32, Duration) {
        match self {
            Contender::Podwire => (500, Duration::from_millis(10)),
            Contender::KubeProxy(_) => (20, Duration::from_millis(1200)),
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Contender::Podwire => f.pad("podwire"),
            Contender::KubeProxy(mode) => f.pad(&format!("kube-proxy {mode}")),
        }
    }
}

/// Times are in seconds.
pub struct Figures {
    pub contender: Contender,
    pub services: u32,
    /// The median, or the time after which it was given up.
    pub cold_start: f64,
    /// Absent when the cold start was given up.
    pub running: Option<Running>,
    pub peak_mib: f64,
}

pub struct Running {
    /// From the API server's answer to the first connection that reaches the new endpoint.
    pub changes: Vec<f64>,
    /// The same, from the sending of the request.
    pub changes_with_request: Vec<f64>,
    /// The median handshake through a ClusterIP.
    pub first_packet: f64,
    /// That, as a multiple of a handshake with no Service. The two take turns, which cancels noise.
    pub first_packet_ratio: f64,
}

pub struct Bench<'a> {
    pub cluster: &'a Cluster,
    pub api: Api,
    pub backends: Backends,
    pub podwire: PathBuf,
    pub patience: u64,
    pub unused_nodes: Vec<String>,
}

impl Bench<'_> {
    pub fn measure(&mut self, contender: Contender) -> Result<Figures> {
        eprintln!("measuring {contender} at {} Services", self.api.services);
        let (mut cold_starts, mut running, mut peak_mib) = (Vec::new(), None, 0.0_f64);
        for round in 0..contender.cold_starts() {
            let node = self.unused_nodes.pop().context("no node is left")?;
            let network = self.cluster.network_of(&node)?;
            let log = |bench: &Self| bench.cluster.log(&node, DAEMON).unwrap_or_default();
            let cold_start = self.cold_start(contender, &node, &network).with_context(|| log(self))?;
            ensure!(
                cold_start.is_some() || contender != Contender::Podwire,
                "podwire did not start:\n{}",
                log(self)
            );
            cold_starts.push(cold_start.unwrap_or(self.patience as f64));
            if round == 0 && cold_start.is_some() {
                if contender == Contender::Podwire {
                    self.check_dns(&node)?;
                }
                running = Some(self.run(contender, &network)?);
            }
            peak_mib = peak_mib.max(self.finish(&node)?);
        }
        Ok(Figures {
            contender,
            services: self.api.services,
            cold_start: median(&mut cold_starts),
            running,
            peak_mib,
        })
    }

    fn command(&self, contender: Contender, node: &str) -> Result<Vec<String>> {
        let kubeconfig = format!("--kubeconfig={}", self.cluster.kubeconfig().display());
        Ok(match contender {
            Contender::Podwire => {
                let settings = self.cluster.directory().join("settings.yaml");
                fs::write(&settings, format!("dns: {{address: {DNS_ADDRESS}}}\n"))?;
                let (program, settings) =
                    (self.podwire.display().to_string(), format!("--config={}", settings.display()));
                vec![program, "agent".into(), format!("--node={node}"), kubeconfig, settings]
            }
            Contender::KubeProxy(mode) => {
                // The last two keep it from settings that are the whole machine's.
                let fixed = [
                    "kube-proxy",
                    "--cluster-cidr=10.244.0.0/16",
                    "--conntrack-max-per-core=0",
                    "--oom-score-adj=0",
                ];
                fixed
                    .map(String::from)
                    .into_iter()
                    .chain([format!("--proxy-mode={mode}"), kubeconfig])
                    .collect()
            }
        })
    }

    /// From the start of the process until Services from all over the list answer, none of them failing.
    fn cold_start(&self, contender: Contender, node: &str, network: &Netns) -> Result<Option<f64>> {
        let (stamp, command) =
            (self.cluster.directory().join(format!("{node}.started")), self.command(contender, node)?);
        let mut program = vec![
            "sh",
            "-c",
            r#"date +%s.%N >"$0"; exec "$@""#,
            stamp.to_str().context("a path is not text")?,
        ];
        program.extend(command.iter().map(String::as_str));
        let (cluster, waiting) = (self.cluster, Instant::now());
        network.enter()?;
        let served = thread::scope(|scope| -> Result<_> {
            let starting = scope.spawn(|| cluster.start(node, DAEMON, &program));
            let mut served = None;
            while served.is_none() && waiting.elapsed().as_secs() < self.patience {
                thread::sleep((waiting.elapsed() / 200).max(Duration::from_millis(2)));
                let now = SystemTime::now();
                served = self.all_answer()?.then_some(now);
            }
            starting.join().ok().context("the start panicked")??;
            Ok(served)
        })?;
        let started: f64 = fs::read_to_string(&stamp)?.trim().parse()?;
        served.map(|at| Ok(at.duration_since(UNIX_EPOCH)?.as_secs_f64() - started)).transpose()
    }

    fn all_answer(&self) -> Result<bool> {
        let last = self.api.services - 1;
        for service in (0..100).map(|step| last * step / 99) {
            if self.backends.through(cluster_ip(service))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn check_dns(&self, node: &str) -> Result<()> {
        let service = self.api.services - 1;
        let answer = self
            .cluster
            .exec(node, &["dig", "+short", &format!("@{DNS_ADDRESS}"), &api::dns_name(service)])?;
        ensure!(answer.trim() == cluster_ip(service).to_string(), "DNS is not on: it answers {answer:?}");
        Ok(())
    }

    fn run(&mut self, contender: Contender, network: &Netns) -> Result<Running> {
        // A stride that visits the Services evenly, in no order that could favour anyone.
        let services = self.api.services;
        let nth = |n: u32| n * 7919 % services;

        network.enter()?;
        let (mut handshakes, mut ratios) = (Vec::new(), Vec::new());
        for n in 0..2000 {
            let (through, direct) = (self.backends.through(cluster_ip(nth(n)))?, self.backends.directly()?);
            if let (Some(through), Some(direct)) = (through, direct) {
                handshakes.push(through.handshake.as_secs_f64());
                ratios.push(through.handshake.div_duration_f64(direct.handshake));
            }
        }
        ensure!(handshakes.len() >= 1980, "only {} of 2000 connections were delivered", handshakes.len());

        let (mut changes, mut changes_with_request) = (Vec::new(), Vec::new());
        let ((count, rest), started) = (contender.changes(), Instant::now());
        for service in (0..count).map(nth).take_while(|_| started.elapsed() < TIME_FOR_CHANGES) {
            thread::sleep(rest);
            let asked = Instant::now();
            let backend = self.api.replace_endpoint(service)?;
            let answered = Instant::now();
            network.enter()?;
            // One connection in five goes to the new endpoint. Between bursts, the CPU is the proxy's.
            'waiting: loop {
                for _ in 0..10 {
                    if self.backends.through(cluster_ip(service))?.is_some_and(|it| it.backend == backend) {
                        break 'waiting;
                    }
                }
                ensure!(answered.elapsed().as_secs() < self.patience, "{contender} never applied a change");
                thread::sleep(answered.elapsed() / 50);
            }
            changes.push(answered.elapsed().as_secs_f64());
            changes_with_request.push(asked.elapsed().as_secs_f64());
        }
        Ok(Running {
            changes,
            changes_with_request,
            first_packet: median(&mut handshakes),
            first_packet_ratio: median(&mut ratios),
        })
    }

    /// Ends the proxy, with any `nft` or `iptables-restore` that it runs, and returns its own peak in MiB.
    fn finish(&self, node: &str) -> Result<f64> {
        let (process, peak) = (self.cluster.proc_of(node, DAEMON)?, peak_mib(self.cluster, node, DAEMON)?);
        let kill_group =
            format!("kill -KILL -- -{}", process.file_name().context("no process id")?.display());
        self.cluster.exec(node, &["bash", "-c", &kill_group])?;
        Ok(peak)
    }
}
