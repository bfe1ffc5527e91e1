//! The questions, and dnsperf to ask them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use podwire_e2e::{Cluster, output};

use crate::servers::{NODE, Server};

const STEADY_RATE: &str = "5000";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// As fast as the server answers, with dnsperf's 100 queries outstanding.
    Full,
    Steady,
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pace::Full => f.write_str("full speed"),
            Pace::Steady => write!(f, "{STEADY_RATE}/s"),
        }
    }
}

pub struct Workload {
    pub name: &'static str,
    file: PathBuf,
    /// The response code that every reply must have.
    expected: &'static str,
}

impl Workload {
    pub fn all(directory: &Path, names: u16) -> Result<[Workload; 3]> {
        let workload = |name, pattern: &str, expected| -> Result<Workload> {
            let file = directory.join(name);
            fs::write(
                &file,
                (0..names).map(|n| pattern.replace('#', &n.to_string()) + " A\n").collect::<String>(),
            )?;
            Ok(Workload { name, file, expected })
        };
        Ok([
            workload("cluster names", "service-#.default.svc.cluster.local", "NOERROR")?,
            // The first step of a pod's search path.
            workload("missing names", "site-#.example.default.svc.cluster.local", "NXDOMAIN")?,
            workload("cached outside names", "site-#.example", "NOERROR")?,
        ])
    }

    /// Queries per CPU second of the server, with its cache filled first.
    pub fn measure(&self, cluster: &Cluster, server: &Server, pace: Pace) -> Result<f64> {
        self.ask(cluster, server, &["-n", "1"])?;
        let limits: &[&str] = match pace {
            Pace::Full => &["-l", "1"],
            Pace::Steady => &["-l", "0.4", "-Q", STEADY_RATE],
        };
        let (seconds, answered) = server.cpu_during(|| self.ask(cluster, server, limits))?;
        Ok(answered / seconds)
    }

    /// How many queries were answered, all of them as expected.
    fn ask(&self, cluster: &Cluster, server: &Server, limits: &[&str]) -> Result<f64> {
        let mut dnsperf = Command::new("dnsperf");
        dnsperf
            .args(["-s", &server.address.to_string(), "-c", "8", "-t", "1"])
            .args(limits)
            .arg("-d")
            .arg(&self.file);
        let report = cluster.network_of(NODE)?.run(|| output(&mut dnsperf))?;
        let number = |label: &str| -> Result<f64> {
            let word = report.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
            Ok(word
                .with_context(|| format!("no \"{label}\" in dnsperf's report on {}:\n{report}", server.name))?
                .parse()?)
        };
        let (sent, answered) = (number("Queries sent:")?, number("Queries completed:")?);
        let sound = number(self.expected)? == answered && answered >= 0.99 * sent;
        ensure!(sound, "{} lost or failed queries for {}:\n{report}", server.name, self.name);
        Ok(answered)
    }
}
