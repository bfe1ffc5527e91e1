//! Puts the plugin where a runtime looks for it. Binaries go first: a configuration without them is broken.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;
use serde_json::{Map, Value, json};

use crate::protocol::{Error, Result, warn};
use crate::{files, loopback, native};

/// Runtimes take the first file by name.
pub const CONFIGURATION_FILE: &str = "00-podwire.conflist";
/// Still this program when its file has been replaced or removed.
const THIS_PROGRAM: &str = "/proc/self/exe";
const COMPARED_BYTES: usize = 64 * 1024;

/// Installs this program as `podwire`, and as `loopback` unless there is one. Says whether it wrote.
pub fn binaries(bin_dir: impl AsRef<Path>) -> Result<bool> {
    let bin_dir = bin_dir.as_ref();
    let _lock = files::lock_directory(bin_dir)?;
    let plugin = bin_dir.join(native::TYPE);
    let outdated = !is_this_program(&plugin).unwrap_or(false);
    if outdated {
        files::replace(&plugin, link_or_copy_this_program)?;
    }
    let loopback = bin_dir.join(loopback::TYPE);
    match symlink(native::TYPE, &loopback) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(outdated),
        linked => linked.map(|()| true).map_err(Error::file("create", &loopback)),
    }
}

fn link_or_copy_this_program(path: &Path) -> io::Result<()> {
    if linkat(AT_FDCWD, THIS_PROGRAM, AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW).is_ok() {
        return Ok(());
    }
    let mut copy = File::create_new(path)?;
    io::copy(&mut File::open(THIS_PROGRAM)?, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(0o755))?;
    copy.sync_all()
}

fn is_this_program(path: &Path) -> io::Result<bool> {
    let (mut ours, mut theirs) = (File::open(THIS_PROGRAM)?, File::open(path)?);
    let (own, other) = (ours.metadata()?, theirs.metadata()?);
    if (own.dev(), own.ino()) == (other.dev(), other.ino()) {
        return Ok(true);
    }
    if own.len() != other.len() || other.mode() & 0o100 == 0 {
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
    serde_json::from_slice(&bytes).or_else(|cause| {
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
    let position = plugins.iter().position(|plugin| plugin["type"] == native::TYPE).unwrap_or_else(|| {
        plugins.insert(0, json!({ "type": native::TYPE }));
        0
    });
    plugins[position]["runDir"] = run_dir.to_string_lossy().into();
    plugins[position]["stateDir"] = state_dir.to_string_lossy().into();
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
