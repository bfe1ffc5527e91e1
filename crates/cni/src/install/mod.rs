//! Puts the plugin where a runtime looks for it. Binaries go first: a configuration without them is broken.

mod aside;
mod installed;

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;
use serde_json::{Map, Value, json};

pub use self::aside::{ASIDE, put_back, set_aside};
pub use self::installed::{Directories, Installed, LOCK_FILE};
use crate::protocol::{Error, Result, warn};
use crate::{files, loopback, native};

/// Runtimes take the first file by name.
pub const CONFIGURATION_FILE: &str = "00-podwire.conflist";
/// Still this program when its file has been replaced or removed.
const THIS_PROGRAM: &str = "/proc/self/exe";
const COMPARED_BYTES: usize = 64 * 1024;

/// Installs this program as `podwire`, and as `loopback` unless another's is there. Says whether it wrote.
pub fn binaries(bin_dir: impl AsRef<Path>) -> Result<bool> {
    let bin_dir = bin_dir.as_ref();
    let _lock = files::lock_directory(bin_dir)?;
    let (plugin, loopback) = (bin_dir.join(native::TYPE), bin_dir.join(loopback::TYPE));
    let outdated = !is_this_program(&plugin).unwrap_or(false);
    let loopback_due = match fs::read_link(&loopback) {
        Ok(target) => target == Path::new(native::TYPE),
        Err(error) if error.kind() == io::ErrorKind::NotFound => true,
        Err(_) => outdated && have_same_content(&loopback, &plugin).unwrap_or(false),
    };
    // First, since only the old `podwire` shows that it is ours. Never a link: other installers copy
    // their `loopback` into the file that is there, which would overwrite `podwire` too.
    if loopback_due {
        files::replace(&loopback, copy_this_program)?;
    }
    if outdated {
        files::replace(&plugin, link_or_copy_this_program)?;
    }
    Ok(outdated || loopback_due)
}

fn link_or_copy_this_program(path: &Path) -> io::Result<()> {
    linkat(AT_FDCWD, THIS_PROGRAM, AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)
        .or_else(|_| copy_this_program(path))
}

pub(crate) fn copy_this_program(path: &Path) -> io::Result<()> {
    let mut copy = File::create_new(path)?;
    io::copy(&mut File::open(THIS_PROGRAM)?, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(0o755))?;
    copy.sync_all()
}

/// Changes when a file is replaced or written to.
#[derive(PartialEq)]
struct Stamp {
    device: u64,
    inode: u64,
    modified: SystemTime,
    length: u64,
}

impl Stamp {
    fn of(file: &Metadata) -> io::Result<Stamp> {
        Ok(Stamp { device: file.dev(), inode: file.ino(), modified: file.modified()?, length: file.len() })
    }
}

/// The agent asks every few seconds, so a file that was found equal is read again only once it changes.
pub(crate) fn is_this_program(path: &Path) -> io::Result<bool> {
    static VERIFIED: Mutex<BTreeMap<PathBuf, Stamp>> = Mutex::new(BTreeMap::new());
    let file = fs::metadata(path)?;
    if file.mode() & 0o100 == 0 {
        return Ok(false);
    }
    let stamp = Stamp::of(&file)?;
    let mut verified = VERIFIED.lock().unwrap_or_else(PoisonError::into_inner);
    let equal = verified.get(path) == Some(&stamp) || have_same_content(Path::new(THIS_PROGRAM), path)?;
    if equal {
        verified.insert(path.into(), stamp);
    }
    Ok(equal)
}

pub(crate) fn have_same_content(ours: &Path, theirs: &Path) -> io::Result<bool> {
    let (mut ours, mut theirs) = (File::open(ours)?, File::open(theirs)?);
    let (own, other) = (ours.metadata()?, theirs.metadata()?);
    if (own.dev(), own.ino()) == (other.dev(), other.ino()) {
        return Ok(true);
    }
    if own.len() != other.len() {
        return Ok(false);
    }
    let (mut expected, mut actual) = (vec![0; COMPARED_BYTES], vec![0; COMPARED_BYTES]);
    loop {
        let count = ours.read(&mut expected)?;
        theirs.read_exact(&mut actual[..count])?;
        if count == 0 || expected[..count] != actual[..count] {
            return Ok(count == 0);
        }
    }
}

/// Writes the configuration list, and says whether it had to. `run_dir` and `state_dir` are as the
/// runtime sees them. Plugins and keys that others added to the file stay.
pub fn configuration(
    conf_dir: impl AsRef<Path>,
    run_dir: impl AsRef<Path>,
    state_dir: impl AsRef<Path>,
) -> Result<bool> {
    let _lock = files::lock_directory(conf_dir.as_ref())?;
    let path = conf_dir.as_ref().join(CONFIGURATION_FILE);
    let present = read_list(&path)?;
    let absolute = |dir: &Path| std::path::absolute(dir).map_err(Error::file("resolve", dir));
    let wanted = completed(present.clone(), &absolute(run_dir.as_ref())?, &absolute(state_dir.as_ref())?);
    if wanted == present {
        return Ok(false);
    }
    files::replace(&path, |draft| {
        let mut file = File::create_new(draft)?;
        file.write_all(format!("{:#}\n", Value::from(wanted)).as_bytes())?;
        file.sync_all()
    })?;
    Ok(true)
}

/// Empty if there is no file. A broken one is copied first, because it is about to be replaced.
fn read_list(path: &Path) -> Result<Map<String, Value>> {
    let Some(bytes) = files::read(path)? else { return Ok(Map::new()) };
    crate::json::object(&bytes).or_else(|cause| {
        let aside = path.with_added_extension("unreadable");
        fs::write(&aside, &bytes).map_err(Error::file("write", &aside))?;
        warn(format_args!("cannot use {}: {cause}; kept it as {}", path.display(), aside.display()));
        Ok(Map::new())
    })
}

fn completed(mut list: Map<String, Value>, run_dir: &Path, state_dir: &Path) -> Map<String, Value> {
    list.entry("name").or_insert(json!(native::TYPE));
    // containerd 1.x reads only the first key, and knows no later version.
    list.entry("cniVersion").or_insert(json!("1.0.0"));
    list.entry("cniVersions").or_insert(json!(["1.0.0", "1.1.0"]));
    let mut plugins = list.get("plugins").and_then(Value::as_array).cloned().unwrap_or_default();
    let position = plugins.iter().position(|plugin| plugin["type"] == native::TYPE);
    let mut own = match position.map(|position| plugins.remove(position)) {
        Some(Value::Object(own)) => own,
        _ => Map::from_iter([("type".into(), native::TYPE.into())]),
    };
    own.insert("runDir".into(), run_dir.to_string_lossy().into());
    own.insert("stateDir".into(), state_dir.to_string_lossy().into());
    native::chain::divide_work(&mut own, &plugins);
    plugins.insert(position.unwrap_or(0), own.into());
    list.insert("plugins".into(), plugins.into());
    list
}

/// The file that a runtime takes in place of ours, if there is one.
pub fn shadowing_configuration(conf_dir: impl AsRef<Path>) -> Option<PathBuf> {
    let paths = fs::read_dir(conf_dir).ok()?.flatten().map(|entry| entry.path());
    let is_read = |path: &PathBuf| {
        path.extension().is_some_and(|end| end == "conf" || end == "conflist" || end == "json")
    };
    paths
        .filter(is_read)
        .min()
        .filter(|first| first.file_name().is_some_and(|name| name < CONFIGURATION_FILE))
}
