//! Another plugin's program, called with this call's own environment and configuration.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Code, Config, Error, Plugin, Report, Result, Target, target};
use crate::backoff::Backoff;

/// For an installer that is writing the plugin's file.
const BUSY_PATIENCE: Duration = Duration::from_secs(5);

pub struct Delegate {
    program: PathBuf,
}

impl Plugin for Delegate {
    fn add(&self, config: &Config, _: &Target) -> Result<Report> {
        let printed = self.call("ADD", config)?;
        serde_json::from_slice(&printed).and_then(|result| Report::parse(&result)).map_err(|cause| {
            Error::new(Code::Decoding, format_args!("{} gave no CNI result: {cause}", self.program.display()))
        })
    }

    fn check(&self, config: &Config, _: &Target) -> Result<()> {
        self.call("CHECK", config).map(drop)
    }

    fn delete(&self, config: &Config, _: &Target) -> Result<()> {
        self.call("DEL", config).map(drop)
    }

    fn status(&self, config: &Config) -> Result<()> {
        self.call("STATUS", config).map(drop)
    }
}

impl Delegate {
    /// `name` holds no slash.
    pub fn find(name: &str) -> Result<Delegate> {
        target::require(&["CNI_PATH"])?;
        let dirs = target::variable("CNI_PATH");
        let named = env::split_paths(&dirs).filter(|dir| !dir.as_os_str().is_empty());
        match named.map(|dir| dir.join(name)).find(|path| path.is_file()) {
            Some(program) => Ok(Delegate { program }),
            None => Code::Configuration
                .fail(format_args!("failed to find plugin {name:?} in CNI_PATH ({dirs}); install it there")),
        }
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Returns what the plugin printed.
    fn call(&self, verb: &str, config: &Config) -> Result<Vec<u8>> {
        let output = self.run(verb, config).map_err(Error::file("run", &self.program))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let error: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let Some(message) = error["msg"].as_str() else {
            return Code::Internal.fail(format_args!(
                "{} failed ({})",
                self.program.display(),
                output.status
            ));
        };
        let details = error["details"].as_str().filter(|details| !details.is_empty());
        let message = details.map_or_else(|| message.to_owned(), |details| format!("{message}; {details}"));
        Err(Error::relayed(error["code"].as_u64().and_then(|code| code.try_into().ok()), message))
    }

    fn run(&self, verb: &str, config: &Config) -> io::Result<Output> {
        let mut command = Command::new(&self.program);
        command.env("CNI_COMMAND", verb).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut pauses = Backoff::until(Instant::now() + BUSY_PATIENCE, Duration::from_millis(200));
        let mut child = loop {
            match command.spawn() {
                Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy && pauses.pause() => {}
                child => break child?,
            }
        };
        // A plugin reads all before it prints, and one that stops reading says why.
        _ = child.stdin.take().map(|mut stdin| stdin.write_all(config.to_string().as_bytes()));
        child.wait_with_output()
    }
}
