//! The environment variables that say which interface of which container a call is about.

use std::env;

use podwire_kernel::netns::Netns;
use podwire_kernel::route::Rtnl;

use super::{Code, Error, Result, is_identifier};

const MAX_INTERFACE_BYTES: usize = 15;

#[derive(Debug)]
pub struct Target {
    pub container_id: String,
    pub interface: String,
    /// Empty only for DEL.
    pub netns_path: String,
}

/// A pod's network namespace, opened.
#[derive(Debug)]
pub struct Sandbox {
    pub netns: Netns,
    pub rtnl: Rtnl,
}

impl Target {
    /// After [`require`] has found the variables that the verb needs.
    pub(super) fn from_environment() -> Result<Target> {
        let (container_id, interface) = (variable("CNI_CONTAINERID"), variable("CNI_IFNAME"));
        if !is_identifier(&container_id) {
            return Code::Environment.fail(format_args!(
                "CNI_CONTAINERID {container_id:?} must start with a letter or digit and go on with those, '_', '.' and '-'"
            ));
        }
        if !is_interface_name(&interface) {
            return Code::Environment.fail(format_args!(
                "CNI_IFNAME {interface:?} must have 1 to {MAX_INTERFACE_BYTES} bytes, none of them '/', ':' or white space, \
                 and be neither '.' nor '..'"
            ));
        }
        Ok(Target { container_id, interface, netns_path: variable("CNI_NETNS") })
    }

    pub fn open(&self) -> Result<Sandbox> {
        let path = &self.netns_path;
        let bad =
            |cause| Error::new(Code::BadNamespace, format_args!("CNI_NETNS {path:?} is of no use: {cause}"));
        let netns = Netns::open(path).map_err(bad)?;
        self.refuse_if_own(&netns)?;
        Ok(Sandbox { rtnl: Rtnl::open_in(&netns).map_err(bad)?, netns })
    }

    /// For a plugin that never enters the namespace, and so takes any other path.
    pub fn refuse_own_namespace(&self) -> Result<()> {
        Netns::open(&self.netns_path).map_or(Ok(()), |netns| self.refuse_if_own(&netns))
    }

    fn refuse_if_own(&self, netns: &Netns) -> Result<()> {
        let path = &self.netns_path;
        if netns.is_same(&Netns::current()?)? && !is_true(&variable("CNI_NETNS_OVERRIDE")) {
            return Code::BadNamespace
                .fail(format_args!("CNI_NETNS {path:?} is the plugin's own namespace, not a pod's"));
        }
        Ok(())
    }
}

pub fn is_interface_name(name: &str) -> bool {
    (1..=MAX_INTERFACE_BYTES).contains(&name.len())
        && !matches!(name, "." | "..")
        && !name.contains(|c: char| matches!(c, '/' | ':' | '\0') || c.is_whitespace())
}

/// `CNI_ARGS`.
#[derive(Debug)]
pub struct Arguments(Vec<(String, String)>);

impl Arguments {
    pub fn from_environment(known: &[&str]) -> Result<Arguments> {
        Arguments::parse(&variable("CNI_ARGS"), known)
    }

    /// Refuses a key that is not among `known`, unless `IgnoreUnknown` is set.
    pub fn parse(text: &str, known: &[&str]) -> Result<Arguments> {
        let pairs = text.split(';').filter(|pair| !pair.is_empty()).map(|pair| match pair.split_once('=') {
            Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
            None => Code::Environment.fail(format_args!("CNI_ARGS holds {pair:?}, which is not KEY=VALUE")),
        });
        let arguments = Arguments(pairs.collect::<Result<_>>()?);
        let unknown =
            arguments.0.iter().find(|(key, _)| key != "IgnoreUnknown" && !known.contains(&key.as_str()));
        match unknown {
            Some((key, _)) if !arguments.get("IgnoreUnknown").is_some_and(is_true) => Code::Environment
                .fail(format_args!("CNI_ARGS holds the unknown key {key:?}; add IgnoreUnknown=1")),
            _ => Ok(arguments),
        }
    }

    /// An empty value counts as absent.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .rfind(|(name, _)| name == key)
            .map(|(_, value)| value.as_str())
            .filter(|value| !value.is_empty())
    }
}

/// Empty if it is not set.
pub(super) fn variable(name: &str) -> String {
    env::var_os(name).unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn require(names: &[&str]) -> Result<()> {
    let missing: Vec<_> = names.iter().copied().filter(|name| variable(name).is_empty()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Code::Environment.fail(format_args!("required environment variables are missing: {}", missing.join(", ")))
}

fn is_true(value: &str) -> bool {
    value == "1" || value.eq_ignore_ascii_case("true")
}
