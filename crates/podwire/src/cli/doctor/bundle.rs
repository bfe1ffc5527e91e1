//! What `doctor` saw, in one JSON file that it can read back.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use podwire_diagnose::doctor::{Observed, gist};
use podwire_model::Printable;
use podwire_model::facts::Facts;
use podwire_model::http::{Resource, TextMatch, gateway};
use podwire_source::manifests::Input;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// The first key, by which a bundle is told from manifests.
const MARK: &str = "\"podwireBundle\"";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundle<O> {
    podwire_bundle: u32,
    written_by: String,
    /// Absent for a bare node.
    facts: Option<Facts>,
    observed: O,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    podwire_bundle: u32,
}

/// Replaces only an earlier bundle, and only once the new one is whole.
pub fn write(path: &Path, facts: Option<&Facts>, observed: &Observed) -> Result<()> {
    let name = Printable(&path.to_string_lossy()).to_string();
    let is_free =
        path.metadata().map_or(true, |file| file.is_file() && (file.len() == 0 || holds_bundle(path)));
    ensure!(is_free, "{name} exists and is not a bundle; give --bundle another name");
    let written_by = env!("CARGO_PKG_VERSION").into();
    let bundle = Bundle { podwire_bundle: FORMAT, written_by, facts: facts.cloned().map(scrubbed), observed };
    let draft = path.with_added_extension(format!("{}.draft", std::process::id()));
    let save = || -> std::io::Result<()> {
        let mut file = BufWriter::new(File::create_new(&draft)?);
        serde_json::to_writer(&mut file, &bundle)?;
        file.write_all(b"\n")?;
        file.into_inner()?.sync_all()?;
        std::fs::rename(&draft, path)
    };
    save()
        .inspect_err(|_| _ = std::fs::remove_file(&draft))
        .with_context(|| format!("cannot write the bundle {name}"))
}

/// Facts hold no Secret, but a Corefile may hold keys, and some plugins echo their configuration in errors.
fn scrubbed(mut facts: Facts) -> Facts {
    let forwards = |text: String| {
        text.lines().map(str::trim).filter(|line| line.starts_with("forward ")).collect::<Vec<_>>().join("\n")
    };
    facts.corefile = facts.corefile.map(forwards);
    for failure in facts.pods.iter_mut().filter_map(|pod| pod.sandbox_failure.as_mut()) {
        failure.message = gist(&failure.message);
    }
    hide_matched_values(&mut facts.http.resources);
    facts
}

/// A route may match a token. Equal values stay equal, so that the same routes shadow each other.
fn hide_matched_values(resources: &mut [Resource]) {
    let mut numbers = HashMap::new();
    let mut hide = |test: &mut TextMatch| {
        let next = numbers.len();
        let number = *numbers.entry(format!("{test:?}")).or_insert(next);
        *test = TextMatch::Exact(format!("hidden-{number}"));
    };
    for resource in resources {
        match resource {
            Resource::Ingress(ingress) => {
                ingress.annotations.canary.iter_mut().flat_map(|it| &mut it.header_value).for_each(&mut hide);
            }
            Resource::Gateway(gateway::Resource::Route(route, _)) => {
                let matches = route.rules.iter_mut().flat_map(|rule| &mut rule.matches);
                let tests = matches.flat_map(|(_, it)| it.headers.iter_mut().chain(&mut it.query));
                tests.for_each(|(_, test)| hide(test));
            }
            _ => {}
        }
    }
}

fn holds_bundle(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).is_ok()
        && is_bundle(&String::from_utf8_lossy(&start))
}

/// Also one that is cut short, or whose keys a tool has sorted.
fn is_bundle(text: &str) -> bool {
    let Some(fields) = text.trim_start().strip_prefix('{') else { return false };
    fields.trim_start().starts_with(MARK)
        || fields.contains(MARK) && serde_json::from_str::<Version>(text).is_ok()
}

/// Nothing unless one of the inputs is a bundle.
pub fn read(inputs: &[Input]) -> Result<Option<(Option<Facts>, Observed)>> {
    let Some(input) = inputs.iter().find(|input| input.named && is_bundle(&input.text)) else {
        return Ok(None);
    };
    let name = Printable(&input.name).to_string();
    ensure!(inputs.len() == 1, "{name} is a bundle, which cannot be mixed with other files; give it alone");
    parse(&name, input.text.as_bytes()).map(Some)
}

fn parse(name: &str, bytes: &[u8]) -> Result<(Option<Facts>, Observed)> {
    let damaged = |error: serde_json::Error| {
        anyhow::anyhow!(
            "the bundle {name} is damaged: {}; make it anew with --bundle",
            Printable(&error.to_string())
        )
    };
    let Version { podwire_bundle: format } = serde_json::from_slice(bytes).map_err(damaged)?;
    ensure!(
        format == FORMAT,
        "the bundle {name} has format {format}, and this podwire reads {FORMAT}; use the podwire that wrote it"
    );
    let Bundle { facts, observed, .. } = serde_json::from_slice(bytes).map_err(damaged)?;
    Ok((facts, observed))
}
