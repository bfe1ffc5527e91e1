//! A real BGP router in a network namespace.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::mkdtemp;
use serde_json::Value;

use crate::{Netns, eventually, output};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Make {
    Bird,
    Frr,
}

/// Process 1 of the router's own PID and mount namespaces, so that all of it ends together and it touches
/// no file of the machine's. `$0` is its directory.
const BIRD: &str = r#"exec bird -d -c "$0/config" -s "$0/bird.ctl""#;
const FRR: &str = r#"
    mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /var/tmp && install -d -o frr /run/frr || exit
    /usr/lib/frr/zebra -P 0 --vty_socket "$0" -f /dev/null --log stdout &
    until [ -S /run/frr/zserv.api ]; do sleep 0.02; done
    /usr/lib/frr/bgpd -P 0 --vty_socket "$0" -f "$0/config" --log stdout"#;

/// It is killed when it is dropped, and when the thread that started it ends.
pub struct Router {
    pub make: Make,
    _process: Process,
    directory: Scratch,
}

impl Router {
    /// Returns once it has read `config`.
    pub fn start(make: Make, network: &Netns, config: &str) -> Result<Router> {
        let (program, package, script) = match make {
            Make::Bird => ("/usr/sbin/bird", "bird2", BIRD),
            Make::Frr => ("/usr/lib/frr/bgpd", "frr", FRR),
        };
        ensure!(Path::new(program).exists(), "{program} is missing; install the package {package}");
        let directory = Scratch::create()?;
        // FRR's daemons run as a user of their own.
        fs::set_permissions(&directory.0, fs::Permissions::from_mode(0o777))?;
        fs::write(directory.0.join("config"), config)?;
        let mut command = network.command("unshare");
        command.args(["--mount", "--pid", "--kill-child", "sh", "-c", script]).arg(&directory.0);
        let process = Process::start(&mut command, &directory.0.join("log"))?;
        let router = Router { make, directory, _process: process };
        let (question, answer) = match make {
            Make::Bird => ("show status", "up and running"),
            Make::Frr => ("show running-config", "router bgp"),
        };
        router.expect(question, &[answer])?;
        Ok(router)
    }

    /// Gives a command to `birdc` or `vtysh`.
    pub fn ask(&self, command: &str) -> Result<String> {
        let directory = &self.directory.0;
        match self.make {
            Make::Bird => {
                output(Command::new("birdc").arg("-s").arg(directory.join("bird.ctl")).arg(command))
            }
            Make::Frr => output(
                Command::new("vtysh").arg("--vty_socket").arg(directory).args(["-d", "bgpd", "-c", command]),
            ),
        }
    }

    /// Waits until the answer to `command` has all of `words`.
    pub fn expect(&self, command: &str, words: &[&str]) -> Result<()> {
        let answered = eventually(60, &format!("{:?} to say {words:?}", self.make), || {
            let answer = self.ask(command)?;
            ensure!(words.iter().all(|word| answer.contains(word)), "it says:\n{answer}");
            Ok(())
        });
        answered.with_context(|| self.log())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.0.join("log")).unwrap_or_else(|error| error.to_string())
    }
}

struct Scratch(PathBuf);

impl Scratch {
    fn create() -> Result<Scratch> {
        Ok(Scratch(mkdtemp(&std::env::temp_dir().join("podwire-router-XXXXXX"))?))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

struct Process(Child);

impl Process {
    fn start(command: &mut Command, log: &Path) -> Result<Process> {
        let log = File::create(log)?;
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        child.map(Process).with_context(|| format!("cannot run {command:?}"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Netns {
    /// The gateways of the kernel's route for exactly `prefix`, sorted.
    pub fn next_hops(&self, prefix: &str) -> Result<Vec<IpAddr>> {
        let family = if prefix.contains(':') { "-6" } else { "-4" };
        let routes: Vec<Value> =
            serde_json::from_str(&self.ip(&format!("-j {family} route show exact {prefix}"))?)?;
        let paths =
            routes.iter().flat_map(|route| route["nexthops"].as_array().into_iter().flatten().chain([route]));
        let mut gateways: Vec<IpAddr> =
            paths.filter_map(|path| path["gateway"].as_str()?.parse().ok()).collect();
        gateways.sort();
        Ok(gateways)
    }

    pub fn expect_next_hops(&self, prefix: &str, gateways: &[IpAddr]) -> Result<()> {
        eventually(60, &format!("{prefix} to lead to {gateways:?}"), || {
            let found = self.next_hops(prefix)?;
            ensure!(found == gateways, "it leads to {found:?}");
            Ok(())
        })
    }

    /// Every route that is added, replaced or deleted while `event` goes on, as `ip monitor` prints it.
    pub fn route_changes(&self, event: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
        let directory = Scratch::create()?;
        let log = directory.0.join("log");
        let _monitor = Process::start(self.command("ip").args(["-oneline", "monitor", "route"]), &log)?;
        // A route in a table that nothing uses shows that the monitor listens, and that it has caught up.
        let caught_up = |table: u32| {
            eventually(60, "ip monitor", || {
                self.ip(&format!("route add blackhole default table {table}\nroute flush table {table}"))?;
                let text = fs::read_to_string(&log)?;
                ensure!(text.contains(&format!("table {table}")), "it prints {text:?}");
                Ok(text)
            })
        };
        caught_up(7001)?;
        event()?;
        Ok(caught_up(7002)?.lines().filter(|line| !line.contains("table 700")).map(Into::into).collect())
    }
}
