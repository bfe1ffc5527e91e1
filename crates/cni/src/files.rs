//! Files that several processes share, and that a kill must not leave half written.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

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
    let draft = path.with_added_extension("new");
    // A draft that a killed process left may be a hard link, which must not be written through.
    _ = fs::remove_file(&draft);
    create(&draft).and_then(|()| fs::rename(&draft, path)).map_err(|cause| {
        _ = fs::remove_file(&draft);
        Error::file("write", path)(cause)
    })
}
