//! `podwire uninstall`: removes all that podwire put on this node.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use podwire_cni::install::{Directories, Installed, LOCK_FILE};
use podwire_cni::reference::TYPES;
use podwire_cni::reference::install::restore;
use podwire_kernel::sysctl::Sysctls;
use podwire_kernel::uninstall::Uninstaller;
use podwire_model::Family;
use podwire_model::control::{DEFAULT_RUN_DIR, DEFAULT_STATE_DIR};
use podwire_model::http::policy::guard_address;
use serde::Serialize;

use super::page::{self, BAD, DOUBTFUL, FAINT, Format, GOOD, Page, Text, counted};

#[derive(clap::Args)]
#[command(
    after_help = "Run it on the node, as root, once the agent has stopped. Pods that still run there lose their network.\n\
    Exits 1 if it refuses, or if something could not be removed."
)]
pub struct Args {
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Where a container has the node's files; it is put before each directory
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Holds the agent's socket
    #[arg(long, value_name = "DIR", default_value = DEFAULT_RUN_DIR)]
    run_dir: PathBuf,
    /// Holds the address records
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
    /// Where the runtime looks for CNI plugins
    #[arg(long, value_name = "DIR", default_value = "/opt/cni/bin")]
    cni_bin_dir: PathBuf,
    /// Where the runtime looks for CNI configurations
    #[arg(long, value_name = "DIR", default_value = "/etc/cni/net.d")]
    cni_conf_dir: PathBuf,
    /// Where host-local has its records, among which podwire's are during a move
    #[arg(long, value_name = "DIR", default_value = "/var/lib/cni/networks")]
    host_local_dir: PathBuf,
    /// A list for people, or JSON for scripts
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    ok: bool,
    dry_run: bool,
    removed: Vec<String>,
    errors: Vec<String>,
    notes: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "only root can see and remove podwire's rules; run this with sudo"
    );
    ensure!(args.root.is_dir(), "--root {:?} is not a directory", args.root);
    let place = |dir: &Path| dir.strip_prefix("/").map_or(dir.into(), |dir| args.root.join(dir));
    let dirs = Directories {
        conf: place(&args.cni_conf_dir),
        bin: place(&args.cni_bin_dir),
        state: place(&args.state_dir),
        run: place(&args.run_dir),
        host_local: place(&args.host_local_dir),
    };
    let mut kernel = Uninstaller::open()?;
    let mut report = Report { dry_run: args.dry_run, ..Report::default() };
    // Held to the end, so that no agent starts meanwhile.
    let lock = File::open(dirs.run.join(LOCK_FILE)).ok();
    if lock.as_ref().is_some_and(|lock| lock.try_lock().is_err()) || kernel.sees_an_agent()? {
        let advice = "the agent runs on this node, and would put everything back; stop it first, as `helm uninstall` does";
        ensure!(args.dry_run, advice);
        report.notes.push(advice.into());
    }
    if TcpListener::bind(guard_address(Family::V4)).is_err_and(|it| it.kind() == io::ErrorKind::AddrInUse) {
        report.notes.push(
            "`podwire http-guard` seems to run on this node; stop it too, as `helm uninstall` does".into(),
        );
    }
    let _lock = lock.filter(|_| !args.dry_run);
    report.uninstall(&mut kernel, &dirs);
    page::print(&match args.output {
        Format::Json => page::json(&report)?,
        Format::Table => report.render().text().into(),
    })?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Report {
    fn uninstall(&mut self, kernel: &mut Uninstaller, dirs: &Directories) {
        let files = Installed::find(dirs);
        // First, so that the runtime adds no more pods.
        self.remove_files(&files.configuration);
        let (traces, errors) = kernel.survey();
        self.errors.extend(
            files.errors.iter().map(ToString::to_string).chain(errors.iter().map(ToString::to_string)),
        );
        for trace in &traces {
            self.remove(trace, || kernel.remove(trace));
        }
        self.remove_files(&files.state);
        if self.errors.is_empty() {
            for path in &files.displaced {
                let what = format!("the ending .before-podwire from {}", path.display());
                self.remove(what, || podwire_cni::install::put_back(path));
            }
            for name in files.replaced {
                let what = format!("{}, in favour of the original", dirs.bin.join(name).display());
                self.remove(what, || restore(&dirs.bin, name).map(drop));
            }
            self.remove_files(&files.programs);
            let orphans = TYPES.into_iter().filter(|name| files.programs.contains(&dirs.bin.join(name)));
            if let names @ [_, ..] = &orphans.collect::<Vec<_>>()[..] {
                self.notes
                    .push(format!("a network that needs {} must now bring its own", names.join(" or ")));
            }
        } else if !files.programs.is_empty() {
            self.notes
                .push(format!("the programs in {} stay, so that you can run this again", dirs.bin.display()));
        }
        let absent = [
            (files.configuration.is_empty(), &dirs.conf, "--cni-conf-dir"),
            (files.programs.is_empty(), &dirs.bin, "--cni-bin-dir"),
        ];
        for (_, dir, flag) in absent.into_iter().filter(|&(absent, ..)| absent && !traces.is_empty()) {
            self.notes.push(format!(
                "{} has no file of podwire's; if those are elsewhere, pass {flag}",
                dir.display()
            ));
        }
        if !traces.is_empty()
            && Sysctls::default().read("ipv4/conf/all/route_localnet").is_ok_and(|value| value == "1")
        {
            self.notes.push(
                "without podwire's rules, route_localnet opens 127.0.0.1 to this node's neighbours; \
                 unless kube-proxy runs here: sysctl net.ipv4.conf.all.route_localnet=0"
                    .into(),
            );
        }
        self.ok = self.errors.is_empty();
    }

    fn remove_files(&mut self, paths: &[PathBuf]) {
        for path in paths {
            let is_dir = path.is_dir() && !path.is_symlink();
            self.remove(path.display(), || {
                match if is_dir { fs::remove_dir(path) } else { fs::remove_file(path) } {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => {
                        Err(format!("cannot remove {}: {error}", path.display()))
                    }
                    _ => Ok(()),
                }
            });
        }
    }

    fn remove<E: Display>(&mut self, what: impl Display, act: impl FnOnce() -> Result<(), E>) {
        match if self.dry_run { Ok(()) } else { act() } {
            Ok(()) => self.removed.push(what.to_string()),
            Err(error) => self.errors.push(error.to_string()),
        }
    }

    fn render(&self) -> Page {
        let mut page = Page::for_stdout();
        let done = if self.dry_run { "would remove" } else { "removed" };
        let kinds =
            [(FAINT, done, &self.removed), (BAD, "error", &self.errors), (DOUBTFUL, "note", &self.notes)];
        let rows = kinds.into_iter().flat_map(|(style, label, lines)| {
            lines.iter().map(move |line| vec![Text::new(style, label), Text::plain(line)])
        });
        page.rows(&rows.collect::<Vec<_>>());
        page.say(match self {
            Report { ok: false, errors, .. } => Text::new(
                BAD,
                format_args!("{}; mend the cause and run this again.", counted(errors.len(), "error")),
            ),
            Report { removed, .. } if removed.is_empty() => {
                Text::plain("Nothing of podwire's is on this node.")
            }
            Report { dry_run: true, .. } => Text::plain("Nothing was changed."),
            _ => Text::new(GOOD, "podwire is gone from this node. Its sysctls stay until the next boot."),
        });
        page
    }
}
