//! `podwire dns import`: a Corefile as the chart's values.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use podwire_dns::corefile::{self, Remark};
use podwire_model::Printable;
use podwire_model::dns::DnsSettings;
use podwire_source::manifests::{self, Input};
use serde_json::{Value, json};

/// No ConfigMap is larger.
const MAX_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a Corefile as chart values, and list what cannot be carried over
    #[command(after_help = "Example:\n  \
        kubectl -n kube-system get configmap coredns -o yaml | podwire dns import - > dns.yaml")]
    Import {
        /// A Corefile, or the ConfigMap that holds it; - reads standard input
        file: PathBuf,
    },
}

pub fn run(Args { command: Command::Import { file } }: Args) -> Result<ExitCode> {
    let name = if file == Path::new("-") { "standard input".into() } else { file.to_string_lossy() };
    let name = Printable(&name).to_string();
    let text = read(&file).with_context(|| name.clone())?;
    let embedded = in_manifest(&name, &text)?;

    // Lines are counted in the file itself where the Corefile stands in it as a block.
    let (name, offset) = match embedded.as_ref().map(|_| text.lines().position(starts_block)) {
        None => (name, 0),
        Some(Some(index)) => (name, index + 1),
        Some(None) => (format!("the Corefile in {name}"), 0),
    };
    let locate = |mut remark: Remark| {
        remark.line += offset;
        format!("{name}, {remark}")
    };
    let imported =
        corefile::import(embedded.as_ref().unwrap_or(&text)).map_err(|remark| anyhow!(locate(remark)))?;
    io::stdout().write_all(values(&imported.settings)?.as_bytes())?;
    for remark in imported.remarks {
        eprintln!("{}", locate(remark));
    }
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> Result<String> {
    let input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "is larger than the limit of 1 MiB; is it the right file?");
    Some(manifests::decode(&bytes)).filter(|text| !text.contains('\0')).context(manifests::NOT_TEXT)
}

fn starts_block(line: &str) -> bool {
    line.trim_start().strip_prefix("Corefile:").is_some_and(|rest| rest.trim_start().starts_with('|'))
}

/// The Corefile in a Kubernetes manifest, or nothing if the text is no manifest.
fn in_manifest(name: &str, text: &str) -> Result<Option<String>> {
    let is_key =
        |line: &str| ["apiVersion:", "kind:", "data:"].iter().any(|key| line.trim_start().starts_with(key));
    if !text.lines().any(is_key) && !text.contains("\"apiVersion\"") {
        return Ok(None);
    }
    let documents = manifests::documents(&Input::new(name, text))?;
    let objects = documents
        .iter()
        .flat_map(|object| object["items"].as_array().map_or(std::slice::from_ref(object), Vec::as_slice));
    match objects.filter_map(|object| object["data"]["Corefile"].as_str()).collect::<Vec<_>>()[..] {
        [corefile] => Ok(Some(corefile.into())),
        [] => bail!(
            "{name}: has no ConfigMap with a Corefile; try `kubectl -n kube-system get configmap coredns -o yaml`"
        ),
        _ => bail!("{name}: has several ConfigMaps with a Corefile; give only the one that CoreDNS uses"),
    }
}

/// Only what differs from the chart's defaults.
fn values(settings: &DnsSettings) -> Result<String> {
    let (mut dns, defaults) = (json!(settings), json!(DnsSettings::default()));
    if let Value::Object(fields) = &mut dns {
        fields.retain(|key, value| *value != defaults[key]);
    }
    Ok(serde_saphyr::to_string(&json!({ "dns": dns }))?)
}
