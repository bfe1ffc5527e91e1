//! Finds the files and turns their bytes into text.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Error, Errors, Origin};

/// Of all inputs together.
pub const MAX_BYTES: u64 = 64 << 20;
/// The same for diagnosis, which may be given a whole cluster.
pub const MAX_DUMP_BYTES: u64 = 1 << 30;
/// What a zero byte in decoded text means.
pub const NOT_TEXT: &str = "is UTF-32, UTF-16 without a byte order mark, or no text at all; save it as UTF-8";
const MAX_FOLDER_ENTRIES: usize = 50_000;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// The text of one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub text: String,
    /// Asked for by name. A folder may also hold YAML that is no manifest, such as a chart's values.
    pub named: bool,
}

impl Input {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Input {
        Input { name: name.into(), text: text.into(), named: true }
    }
}

/// Loads files, folders with all that is below them, and `-` for standard input.
pub fn load(paths: &[impl AsRef<Path>]) -> Result<Vec<Input>, Errors> {
    load_up_to(paths, MAX_BYTES)
}

pub fn load_up_to(paths: &[impl AsRef<Path>], limit: u64) -> Result<Vec<Input>, Errors> {
    let mut errors = Errors::default();
    let mut inputs = Vec::new();
    let mut room = limit;
    for path in paths.iter().map(AsRef::as_ref) {
        let named = !path.is_dir();
        let files = if named { Ok(vec![path.to_owned()]) } else { files_below(path) };
        for file in errors.keep(files).unwrap_or_default() {
            let text = errors.keep(text_of(&file, &mut room, limit));
            inputs.extend(text.map(|text| Input { name: name_of(&file), text, named }));
            if room == 0 {
                return errors.or(inputs);
            }
        }
    }
    errors.or(inputs)
}

fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

fn error(path: &Path, cause: impl std::fmt::Display) -> Error {
    Origin { file: name_of(path).into(), line: None }.error(cause)
}

fn text_of(path: &Path, room: &mut u64, limit: u64) -> Result<String, Error> {
    let unreadable = |cause| error(path, format_args!("cannot read it: {cause}"));
    let reader: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
    let mut bytes = Vec::new();
    if path != "-" && path.metadata().is_ok_and(|file| file.len() >= *room) {
        *room = 0;
    }
    *room -= reader.take(*room).read_to_end(&mut bytes).map_err(unreadable)? as u64;
    if *room == 0 {
        let limit = limit >> 20;
        return Err(error(
            path,
            format_args!("the manifests reach the limit of {limit} MiB; give fewer at a time"),
        ));
    }
    Ok(decode(&bytes))
}

/// Follows a byte order mark, as PowerShell writes it. A stray byte in a comment does no harm, and one in a
/// name is refused where the name is checked.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// In the order of their names. Hidden entries are left out, and links are followed once.
fn files_below(top: &Path) -> Result<Vec<PathBuf>, Error> {
    let (mut files, mut folders, mut visited) = (Vec::new(), vec![top.to_owned()], HashSet::new());
    let mut entries = 0;
    while let Some(folder) = folders.pop() {
        let unreadable = |cause| error(&folder, format_args!("cannot list it: {cause}"));
        if !visited.insert(folder.canonicalize().map_err(unreadable)?) {
            continue;
        }
        for entry in fs::read_dir(&folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            entries += 1;
            if entries > MAX_FOLDER_ENTRIES {
                let cause =
                    format!("it holds over {MAX_FOLDER_ENTRIES} files; name the folder of the manifests");
                return Err(error(top, cause));
            }
            let path = entry.path();
            let extension = path.extension().unwrap_or_default();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if path.is_dir() {
                folders.push(path);
            } else if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
                // A pipe would block for ever. A dangling link is kept, to be reported.
                files.extend((path.is_file() || !path.exists()).then_some(path));
            }
        }
    }
    if files.is_empty() {
        return Err(error(top, "this folder has no .yaml, .yml or .json file"));
    }
    files.sort();
    Ok(files)
}
