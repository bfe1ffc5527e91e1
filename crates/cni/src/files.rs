//! Files that several processes share, and that a kill must not leave half written.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use crate::backoff::Backoff;
use crate::protocol::{Code, Error, Result};

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// Creates the directory if need be. The lock ends with the handle, or with the process.
pub fn lock_directory(dir: &Path) -> Result<File> {
    let handle = File::open(dir).or_else(|_| fs::create_dir_all(dir).and_then(|()| File::open(dir)));
    let handle = handle.map_err(Error::file("open the directory", dir))?;
    let mut pauses = Backoff::until(Instant::now() + LOCK_PATIENCE, Duration::from_millis(5));
    loop {
        match handle.try_lock() {
            Ok(()) => return Ok(handle),
            Err(TryLockError::WouldBlock) if pauses.pause() => {}
            Err(TryLockError::WouldBlock) => {
                let dir = dir.display();
                return Code::TryLater
                    .fail(format_args!("another process keeps {dir} locked; `lslocks` names it"));
            }
            Err(TryLockError::Error(cause)) => return Err(Error::file("lock", dir)(cause)),
        }
    }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(Error::file("read", path)),
    }
}

/// Has `create` make the file under another name beside `path`, then renames it. Needs the directory's lock.
pub fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    with_draft(path, |draft| create(draft).and_then(|()| fs::rename(draft, path)))
}

/// As safe against a kill as [`replace`], but a power cut may leave the file empty.
///
/// ext4 starts writing to the disk when one file is renamed over another, but not when two are exchanged.
pub fn replace_quickly(path: &Path, bytes: &[u8]) -> Result<()> {
    with_draft(path, |draft| {
        fs::write(draft, bytes)?;
        // Fails if there is no file yet, and on some file systems.
        renameat2(AT_FDCWD, draft, AT_FDCWD, path, RenameFlags::RENAME_EXCHANGE)
            .or_else(|_| fs::rename(draft, path))
    })
}

fn with_draft(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let draft = path.with_added_extension("new");
    // A draft that a killed process left may be a hard link, which must not be written through.
    _ = fs::remove_file(&draft);
    let written = write(&draft);
    _ = fs::remove_file(&draft);
    written.map_err(Error::file("write", path))
}
