//! Runs a user's command inside a host, with that host's name and resolver.
//!
//! All such commands share one PID namespace, so that none outlives the lab, however it detaches.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};

use anyhow::{Context, Result, anyhow};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use parking_lot::Mutex;
use podwire_kernel::netns::Netns;
use podwire_model::Printable;
use serde::{Deserialize, Serialize};

use crate::Host;
use crate::scratch::{mount_memory, own_mounts, path_of};

const NONE: Option<&str> = None;

/// The PID namespace. It ends, with all that is in it, when its first process does.
pub(super) struct Processes {
    first: Mutex<Child>,
}

impl Processes {
    pub fn start(binary: &Path) -> Result<Processes> {
        let mut command = Command::new(binary);
        command.arg0("podwire").args(["lab", "hold"]).stdin(Stdio::piped());
        let starting = std::thread::spawn(move || -> io::Result<Child> {
            unshare(CloneFlags::CLONE_NEWPID)?;
            command.spawn()
        });
        let first = starting.join().map_err(|_| anyhow!("cannot start a process"))?;
        Ok(Processes { first: Mutex::new(first.context("cannot create a PID namespace")?) })
    }

    pub fn end(&self) {
        let mut first = self.first.lock();
        let _ = first.kill().and_then(|()| first.wait());
    }
}

/// The body of `podwire lab hold`, that first process: reaps orphans until the supervisor's pipe closes.
pub fn hold_processes() -> Result<()> {
    let child_ended = SigSet::from(Signal::SIGCHLD);
    child_ended.thread_block()?;
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0)
    });
    loop {
        child_ended.wait()?;
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {
        }
    }
}

/// All that it takes to enter a host from another process.
#[derive(Serialize, Deserialize)]
pub struct Place {
    network: PathBuf,
    processes: PathBuf,
    hostname: String,
    resolv_conf: String,
    hosts: String,
}

impl Place {
    /// The last of `names` is the host name.
    pub(super) fn new(host: &Host, names: &[String], processes: &Processes) -> Place {
        let own: String =
            host.addresses.iter().map(|address| format!("{address} {}\n", names.join(" "))).collect();
        Place {
            network: path_of(host.netns()),
            processes: format!("/proc/{}/ns/pid", processes.first.lock().id()).into(),
            hostname: names.last().map(|name| format!("{name:.63}")).unwrap_or_default(),
            resolv_conf: host.resolv_conf(),
            hosts: format!("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n{own}"),
        }
    }

    /// Moves the calling thread in for good, runs the command, and gives its exit status as a shell would.
    #[allow(unsafe_code)]
    pub fn run(&self, program: &OsString, arguments: &[OsString]) -> Result<u8> {
        self.enter()?;
        let mut command = Command::new(program);
        command.args(arguments).env("HOSTNAME", &self.hostname);
        // The machine's proxy cannot be reached from a lab.
        for name in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(name).env_remove(name.to_ascii_uppercase());
        }
        let prepare = || {
            set_pdeathsig(Signal::SIGTERM)?;
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            Ok(mount(Some(c"proc"), c"/proc", Some(c"proc"), flags, NONE)?)
        };
        // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
        let mut child = match unsafe { command.pre_exec(prepare) }.spawn() {
            Ok(child) => child,
            Err(cause) => {
                let program = program.to_string_lossy();
                eprintln!(
                    "podwire: cannot run {}: {cause}; pods use this machine's programs",
                    Printable(&program)
                );
                return Ok(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
            }
        };
        // The terminal sends these to the command too, and it decides what they mean.
        (Signal::SIGINT | Signal::SIGQUIT).thread_block()?;
        let status = child.wait()?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    fn enter(&self) -> Result<()> {
        let processes = File::open(&self.processes).context("cannot find the lab's processes")?;
        Netns::open(&self.network)?.enter()?;
        unshare(CloneFlags::CLONE_NEWUTS).context("cannot create a UTS namespace")?;
        nix::unistd::sethostname(&self.hostname)?;
        own_mounts()?;
        self.cover_files()?;
        // /sys/class/net shows the network of whoever mounted it.
        mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::MS_RDONLY, NONE).context("cannot mount /sys")?;
        setns(processes, CloneFlags::CLONE_NEWPID).context("cannot join the lab's processes")
    }

    fn cover_files(&self) -> Result<()> {
        // Lookups must go to the pod's DNS server, and not to the machine's resolved, Avahi or nscd.
        let switch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
        let kept = switch.lines().filter(|line| !line.starts_with("hosts:"));
        let switch = kept.chain(["hosts: files dns\n"]).collect::<Vec<_>>().join("\n");
        if Path::new("/var/run/nscd").is_dir() {
            mount_memory("/var/run/nscd")?;
        }
        mount_memory("/sys")?;
        let hostname = format!("{}\n", self.hostname);
        for (name, text) in [
            ("resolv.conf", &self.resolv_conf),
            ("hosts", &self.hosts),
            ("hostname", &hostname),
            ("nsswitch.conf", &switch),
        ] {
            let (ours, theirs) = (Path::new("/sys").join(name), Path::new("/etc").join(name));
            fs::write(&ours, text)?;
            if theirs.exists() {
                mount(Some(&ours), &theirs, NONE, MsFlags::MS_BIND, NONE)
                    .with_context(|| format!("cannot cover {}", theirs.display()))?;
            } else if name == "resolv.conf" {
                eprintln!(
                    "podwire: names will not resolve, as there is no /etc/resolv.conf to cover; create one"
                );
            }
        }
        Ok(umount2("/sys", MntFlags::MNT_DETACH)?)
    }
}
