//! Runs a user's command inside a host, with that host's name and resolver.
//!
//! All such commands share one PID namespace, so that none outlives the lab, however it detaches.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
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
        let _ = first.kill();
        // Its end waits for others to reap their children in it, and a suspended `lab exec` does not.
        let start = Instant::now();
        crate::poll(|| {
            (!matches!(first.try_wait(), Ok(None)) || start.elapsed().as_secs() >= 5).then_some(())
        });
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
        let status = attend(&mut child)?;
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

/// Waits for the command, and passes on to it the signals that would end this process.
fn attend(child: &mut Child) -> Result<ExitStatus> {
    let awaited = Signal::SIGCHLD | Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM;
    awaited.thread_block()?;
    let signals = SignalFd::new(&awaited)?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // Only what a process sent. What comes from the terminal reaches the command by itself.
        if let Some(sent) = signals.read_signal()?.filter(|signal| signal.ssi_code <= nix::libc::SI_USER) {
            kill(Pid::from_raw(child.id() as i32), Signal::try_from(sent.ssi_signo as i32)?)?;
        }
    }
}
