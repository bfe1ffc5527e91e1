//! The CNI protocol: environment and standard input in, one JSON document out. Knows no plugin.

mod config;
mod delegate;
mod error;
mod ports;
mod report;
mod section;
mod target;
mod version;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use podwire_model::Printable;
use serde_json::{Value, json};

pub use self::config::Config;
pub use self::delegate::Delegate;
pub use self::error::{Code, Error, Result, ensure, found};
pub use self::ports::host_port;
pub use self::report::{Dns, Report, ReportedRoute};
pub use self::section::Section;
pub use self::target::{Arguments, Sandbox, Target, is_interface_name};
use self::target::{require, variable};
pub use self::version::Version;

/// Called once the version, the network's name and the environment have been found valid.
pub trait Plugin {
    fn oldest_version(&self) -> Version {
        Version::V0_3_0
    }

    fn add(&self, config: &Config, target: &Target) -> Result<Report>;
    fn check(&self, config: &Config, target: &Target) -> Result<()>;
    /// Succeeds also when there is nothing, or nothing of ours, to remove.
    fn delete(&self, config: &Config, target: &Target) -> Result<()>;

    fn status(&self, _: &Config) -> Result<()> {
        Ok(())
    }

    fn collect_garbage(&self, _: &Config) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
enum Verb {
    Add,
    Check,
    Delete,
    Status,
    CollectGarbage,
}

pub fn serve(name: &str, plugin: &dyn Plugin) -> ExitCode {
    let mut version = Version::LATEST;
    let outcome = match variable("CNI_COMMAND").as_str() {
        "" => {
            warn(format_args!(
                "CNI plugin {name} {}, for CNI {}",
                env!("CARGO_PKG_VERSION"),
                plugin.oldest_version().list()
            ));
            Ok(None)
        }
        "VERSION" => Ok(Some(versions(plugin.oldest_version()))),
        command => call(plugin, command, &mut version),
    };
    let (document, status) = match outcome {
        Ok(document) => (document, ExitCode::SUCCESS),
        Err(error) => (Some(render_error(&error, version)), ExitCode::FAILURE),
    };
    match document.map(|document| writeln!(io::stdout(), "{document}")) {
        Some(Err(_)) => ExitCode::FAILURE,
        _ => status,
    }
}

/// Leaves the request's version in `version` as soon as it is known, for the sake of errors.
fn call(plugin: &dyn Plugin, command: &str, version: &mut Version) -> Result<Option<Value>> {
    const ATTACHMENT: &[&str] = &["CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS"];
    let (verb, since, variables) = match command {
        "ADD" => (Verb::Add, Version::V0_1_0, ATTACHMENT),
        "DEL" => (Verb::Delete, Version::V0_1_0, &ATTACHMENT[..2]),
        "CHECK" => (Verb::Check, Version::V0_4_0, ATTACHMENT),
        "STATUS" => (Verb::Status, Version::V1_1_0, &[][..]),
        "GC" => (Verb::CollectGarbage, Version::V1_1_0, &["CNI_PATH"][..]),
        _ => {
            let known = "ADD, DEL, CHECK, STATUS, GC and VERSION";
            return Code::Environment.fail(format_args!("CNI_COMMAND {command:?} is none of {known}"));
        }
    };
    let (config, oldest) = (Config::read(io::stdin()), plugin.oldest_version());
    *version = config.as_ref().ok().and_then(|config| config.version(oldest).ok()).unwrap_or(*version);
    require(variables)?;
    let config = config?;
    config.network()?;
    if config.version(oldest)? < since {
        return Code::IncompatibleVersion
            .fail(format_args!("{command} needs cniVersion {} or later", since.as_str()));
    }
    match verb {
        Verb::Add => return Ok(Some(plugin.add(&config, &Target::from_environment()?)?.render(*version))),
        Verb::Check => plugin.check(&config, &Target::from_environment()?)?,
        Verb::Delete => plugin.delete(&config, &Target::from_environment()?)?,
        Verb::Status => plugin.status(&config)?,
        Verb::CollectGarbage => plugin.collect_garbage(&config)?,
    }
    Ok(None)
}

fn versions(oldest: Version) -> Value {
    let config = (!io::stdin().is_terminal()).then(|| Config::read(io::stdin()));
    let asked = config.and_then(|config| config.and_then(|config| config.version(oldest)).ok());
    json!({
        "cniVersion": asked.unwrap_or(Version::LATEST).as_str(),
        "supportedVersions": oldest.onwards().map(Version::as_str).collect::<Vec<_>>(),
    })
}

fn render_error(error: &Error, version: Version) -> Value {
    // containerd takes a failed DEL for a success if the message holds these words.
    let message = Printable(&error.to_string()).to_string().replace("not found", "missing");
    json!({ "cniVersion": version.as_str(), "code": error.number(), "msg": message, "details": "" })
}

/// To standard error, which the runtime or the agent logs. A closed one is no reason to stop.
pub fn warn(message: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "podwire: {}", Printable(&message.to_string()));
}

/// The rule for container ids and network names.
fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'))
}
