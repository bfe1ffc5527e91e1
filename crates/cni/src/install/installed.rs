//! Finds the files that podwire has put on a node.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use podwire_model::blocks::RETURNED_FILE;
use podwire_model::control::SOCKET_FILE;
use podwire_model::takeover::CLAIM;

use super::{CONFIGURATION_FILE, aside};
use crate::protocol::Error;
use crate::{native, records, reference};

/// In the run directory. The agent holds it for as long as it runs.
pub const LOCK_FILE: &str = "agent.lock";

pub struct Directories {
    pub conf: PathBuf,
    pub bin: PathBuf,
    pub state: PathBuf,
    pub run: PathBuf,
    /// host-local's, in which podwire claims addresses while it takes another network over.
    pub host_local: PathBuf,
}

/// Each list is in an order in which it can be removed.
#[derive(Default)]
pub struct Installed {
    pub configuration: Vec<PathBuf>,
    /// The names under which configurations that podwire has set aside are to be put back.
    pub displaced: Vec<PathBuf>,
    /// A directory comes after its files, and only if it holds no others.
    pub state: Vec<PathBuf>,
    /// The names in the directory of programs under which `podwire cni install` has kept an original.
    pub replaced: Vec<&'static str>,
    /// `podwire` itself comes last.
    pub programs: Vec<PathBuf>,
    pub errors: Vec<Error>,
}

impl Installed {
    /// Takes only what has one of podwire's names, so that a wrong directory loses nothing.
    pub fn find(dirs: &Directories) -> Installed {
        let mut found = Installed::default();
        found.configuration = found.named(&dirs.conf, |name| name == CONFIGURATION_FILE);
        // A directory that cannot be listed has just been reported.
        if found.errors.is_empty() {
            found.displaced = found.list(&dirs.conf).iter().filter_map(|it| aside::vacant_name(it)).collect();
        }
        for network in found.list(&dirs.host_local) {
            let claims = found.list(&network).into_iter().filter(|file| is_claim(file));
            found.state.extend(claims);
        }
        found.take_directory(&dirs.state.join(records::WISHES_DIR), |name| {
            name.starts_with("pw") && name.ends_with(".json")
        });
        found.take_directory(&dirs.state, |name| [records::FILE, RETURNED_FILE].contains(&name));
        found.take_directory(&dirs.run, |name| [SOCKET_FILE, LOCK_FILE, native::OUTAGE_FILE].contains(&name));
        found.programs = found.named(&dirs.bin, |name| reference::TYPES.contains(&name));
        found.programs.retain(|program| reference::is_podwire(program));
        for name in reference::TYPES {
            let program = dirs.bin.join(name);
            if found.programs.contains(&program)
                && program.with_added_extension("original").symlink_metadata().is_ok()
            {
                found.programs.retain(|other| *other != program);
                found.replaced.push(name);
            }
        }
        let own = found.named(&dirs.bin, |name| name == native::TYPE);
        found.programs.extend(own.into_iter().rev());
        found
    }

    fn take_directory(&mut self, dir: &Path, is_ours: impl Fn(&str) -> bool) {
        let files = self.named(dir, is_ours);
        self.state.extend(files);
        let is_own_name =
            dir.file_name().is_some_and(|name| name == native::TYPE || name == records::WISHES_DIR);
        let is_emptied =
            |mut all: fs::ReadDir| all.all(|it| it.is_ok_and(|it| self.state.contains(&it.path())));
        if is_own_name && !dir.is_symlink() && fs::read_dir(dir).is_ok_and(is_emptied) {
            self.state.push(dir.into());
        }
    }

    /// With their drafts, and their copies that were set aside.
    fn named(&mut self, dir: &Path, is_ours: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let fits = |name: &str| {
            is_ours(name.strip_suffix(".new").or(name.strip_suffix(".unreadable")).unwrap_or(name))
        };
        let all = self.list(dir).into_iter();
        all.filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(fits)).collect()
    }

    fn list(&mut self, dir: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(dir).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<_> = paths.unwrap_or_else(|error| {
            if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
                self.errors.push(Error::file("list", dir)(error));
            }
            Vec::new()
        });
        paths.sort();
        paths
    }
}

/// host-local's files name a container on their first line.
fn is_claim(file: &Path) -> bool {
    let mut start = String::new();
    file.is_file()
        && File::open(file).and_then(|file| file.take(64).read_to_string(&mut start)).is_ok()
        && start.lines().next() == Some(CLAIM)
}
