//! Reads the node's files within bounds, and names them as the node does.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use podwire_model::inspection::{BinaryFolder, Seen};

const MOST_BYTES: u64 = 1 << 20;
/// Room for the records of a /16.
const MOST_ENTRIES: usize = 70_000;
const MOST_LINKS: usize = 40;

#[derive(Debug, Clone)]
pub struct Place {
    /// Where the node's `/` is, if all of its files are in view.
    root: Option<PathBuf>,
    here: PathBuf,
    on_host: PathBuf,
}

impl Place {
    pub fn under(root: &Path, on_host: impl Into<PathBuf>) -> Place {
        let on_host = on_host.into();
        Place { root: Some(root.into()), here: resolve(root, &on_host), on_host }
    }

    pub fn mounted(here: &Path, on_host: &Path) -> Place {
        Place { root: None, here: here.into(), on_host: on_host.into() }
    }

    pub fn join(&self, name: &str) -> Place {
        match &self.root {
            Some(root) => Place::under(root, self.on_host.join(name)),
            None => Place::mounted(&self.here.join(name), &self.on_host.join(name)),
        }
    }

    pub fn is(&self, other: &Place) -> bool {
        self.here == other.here
    }

    pub fn here(&self) -> &Path {
        &self.here
    }

    pub fn name(&self) -> String {
        self.on_host.to_string_lossy().into()
    }

    /// The names in a folder, sorted. One that does not exist has none.
    pub fn list(&self) -> Seen<Vec<String>> {
        let entries = match fs::read_dir(&self.here) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| self.unreadable(&error))?,
        };
        let entries = entries.flatten().take(MOST_ENTRIES + 1);
        let mut names: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
        if names.len() > MOST_ENTRIES {
            return Err(format!("{} has more than {MOST_ENTRIES} entries", self.name()));
        }
        names.sort();
        Ok(names)
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        // Opening a FIFO would otherwise never return.
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(&self.here)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        match file.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 {
            0..=MOST_BYTES => Ok(bytes),
            _ => Err(io::Error::other("it is larger than 1 MiB")),
        }
    }

    pub fn unreadable(&self, error: &io::Error) -> String {
        format!("cannot read {}: {error}", self.name())
    }
}

/// Follows symbolic links as the node would, for which an absolute one starts at `root`.
fn resolve(root: &Path, path: &Path) -> PathBuf {
    let (mut done, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return root.join(done) };
        let mut next = parts.as_path().to_owned();
        match part {
            Component::RootDir => done.clear(),
            Component::ParentDir => _ = done.pop(),
            Component::Normal(name) => match fs::read_link(root.join(&done).join(name)) {
                Ok(target) if links < MOST_LINKS => (next, links) = (target.join(next), links + 1),
                _ => done.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = next;
    }
}

pub fn binaries(folder: &Place) -> BinaryFolder {
    let with_mode = |name: String| {
        let place = folder.join(&name);
        match fs::metadata(place.here()) {
            Ok(file) => file.is_file().then(|| (name, file.permissions().mode() & 0o111 != 0)),
            // A link may lead out of what a container has mounted.
            Err(_) => place.root.is_none().then_some((name, true)),
        }
    };
    let files = folder.list().map(|names| names.into_iter().filter_map(with_mode).collect());
    BinaryFolder { path: folder.name(), files }
}
