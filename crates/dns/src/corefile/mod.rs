//! Turns a Corefile into settings, and says what they cannot express.

mod forward;
mod plugins;
mod syntax;

use std::collections::HashMap;
use std::fmt;

use podwire_model::Printable;
use podwire_model::dns::{CacheSettings, DnsSettings};

use self::syntax::Directive;
use crate::wire::Domain;

/// A zone counts once for its block, and once for each plugin that looks at it.
const MAX_ZONES: usize = 4096;
/// Of what snippets add. It also ends a snippet that imports itself.
const MAX_EXPANDED_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Imported {
    pub settings: DnsSettings,
    /// What is not carried over, or not exactly, in order of lines.
    pub remarks: Vec<Remark>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub struct Remark {
    pub line: usize,
    text: String,
}

impl Remark {
    fn at(line: usize, text: impl Into<String>) -> Remark {
        Remark { line, text: text.into() }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, Printable(&self.text))
    }
}

/// Fails only if the text is no Corefile, or is beyond a limit.
pub fn import(text: &str) -> Result<Imported, Remark> {
    let file = syntax::parse(text)?;
    if let Some(stray) = file.iter().find(|server| server.block.is_none() && server.words[0] != "import") {
        let text = format!("expected a server block such as `.:53 {{`, but found `{}`", quote(stray));
        return Err(Remark::at(stray.line, text));
    }
    let (snippets, servers): (Vec<_>, Vec<_>) =
        file.iter().partition(|server| server.words[0].starts_with('('));
    let first_line = servers.first().map(|server| server.line);
    let first_line =
        first_line.ok_or_else(|| Remark::at(1, "there is no server block; is this the right file?"))?;
    let mut importer = Importer {
        snippets: snippets.iter().map(|s| (s.words[0].trim_matches(['(', ')']), s.children())).collect(),
        ..Importer::default()
    };

    // Where CoreDNS runs unprivileged, the Service's port 53 leads to another.
    let ports =
        || servers.iter().filter(|s| s.block.is_some()).flat_map(|s| keys(s)).map(|key| split_key(key).1);
    let port = ports().find(|&port| port == "53").or(ports().next()).unwrap_or("53");
    let mut blocks = Vec::new();
    for server in &servers {
        match server.block {
            Some(_) => {
                importer.count_zones(server, keys(server).count())?;
                blocks.push((importer.zones(server, port), server));
            }
            None => importer.skip(server, FILES_ARE_NOT_READ),
        }
    }
    // The root's settings hold for all, so the others are compared with them.
    blocks.sort_by_key(|(zones, _)| !zones.contains(&Domain::root()));
    for (zones, server) in blocks.iter().filter(|(zones, _)| !zones.is_empty()) {
        importer.server(zones, server)?;
    }
    importer.finish(first_line)
}

const FILES_ARE_NOT_READ: &str = "other files are not read; paste their text here and import again";

#[derive(Default)]
struct Importer<'a> {
    settings: DnsSettings,
    remarks: Vec<Remark>,
    snippets: HashMap<&'a str, &'a [Directive]>,
    expanded_bytes: usize,
    counted_zones: usize,
    /// The line of each stub domain.
    stub_lines: HashMap<String, usize>,
    /// The first block's, which holds for all.
    cache: Option<CacheSettings>,
    has_default_upstream: bool,
}

impl<'a> Importer<'a> {
    fn zones(&mut self, server: &Directive, served_port: &str) -> Vec<Domain> {
        let mut zones = Vec::new();
        for key in keys(server) {
            match split_key(key) {
                (zone, port) if port == served_port && let Some(zone) = parse_zone(zone) => zones.push(zone),
                _ => self.remark(server, format!("the block for `{key:.80}` is left out: podwire serves domains by plain DNS, on one port")),
            }
        }
        zones
    }

    fn server(&mut self, zones: &[Domain], server: &'a Directive) -> Result<(), Remark> {
        let mut cache = CacheSettings { size: 0, ..CacheSettings::default() };
        let mut forwarded = Vec::new();
        let stubs_before = self.stub_lines.len();
        let mut rest: Vec<&Directive> = server.children().iter().rev().collect();
        while let Some(directive) = rest.pop() {
            match directive.words[0].as_str() {
                "forward" | "proxy" | "kubernetes" => self.count_zones(directive, zones.len())?,
                "hosts" => self.count_zones(directive, zones.len() + directive.words.len())?,
                _ => {}
            }
            match directive.words().as_slice() {
                words if words.iter().any(|word| word.contains("{$") || word.contains("{%")) => {
                    self.skip(
                        directive,
                        "the environment variable is not known here; write its value and import again",
                    );
                }
                ["import", name] if let Some(snippet) = self.snippets.get(name) => {
                    self.expanded_bytes += snippet.iter().map(Directive::bytes).sum::<usize>();
                    if self.expanded_bytes > MAX_EXPANDED_BYTES {
                        let text = "snippets add more than the limit of 1 MiB; does a snippet import itself?";
                        return Err(Remark::at(directive.line, text));
                    }
                    rest.extend(snippet.iter().rev());
                }
                ["import", ..] => self.skip(directive, FILES_ARE_NOT_READ),
                ["kubernetes", names @ ..] => self.kubernetes(directive, names, zones),
                ["forward" | "proxy", from, to @ ..] => {
                    self.forward(directive, from, to, zones, &mut forwarded)
                }
                ["cache", arguments @ ..] => cache = self.cache(directive, arguments),
                ["hosts", arguments @ ..] => self.hosts(directive, arguments, zones),
                ["rewrite", ..] if zones.contains(&Domain::root()) => self.rewrite(directive),
                ["rewrite", ..] => self.skip(
                    directive,
                    "a rewrite applies to all names; add it to dns.rewrites if that is safe",
                ),
                ["autopath", .., "@kubernetes"] => self.settings.autopath = true,
                // podwire always does what these do.
                ["errors" | "health" | "ready" | "loop" | "reload", ..]
                | ["loadbalance"]
                | ["loadbalance", "round_robin"] => {}
                ["prometheus", ..] => {
                    self.skip(directive, "the same metrics are among the agent's, at metricsAddress")
                }
                _ => self.skip(directive, "podwire has nothing like it"),
            }
        }
        if *self.cache.get_or_insert(cache) != cache && self.stub_lines.len() > stubs_before {
            self.remark(
                server,
                "this block is cached differently from the main one, but dns.cache holds for all names",
            );
        }
        Ok(())
    }

    fn count_zones(&mut self, directive: &Directive, more: usize) -> Result<(), Remark> {
        self.counted_zones += more;
        let text = || format!("blocks and their plugins have more zones than the limit of {MAX_ZONES}");
        if self.counted_zones > MAX_ZONES { Err(Remark::at(directive.line, text())) } else { Ok(()) }
    }

    fn finish(mut self, first_line: usize) -> Result<Imported, Remark> {
        self.settings.cache = self.cache.unwrap_or_default();
        if self.settings.stub_domains.remove(&self.settings.domain).is_some() {
            let line = self.stub_lines[&self.settings.domain];
            self.remarks
                .push(Remark::at(line, "the cluster domain is not forwarded: podwire answers for it"));
        }
        if !self.has_default_upstream {
            let text =
                "no `forward .` is carried over, so outside names go to the node's resolvers by plain DNS";
            self.remarks.push(Remark::at(first_line, text));
        }
        // What is printed must be fit to install.
        crate::check(&self.settings).map_err(|error| Remark::at(first_line, error.to_string()))?;
        self.remarks.sort();
        self.remarks.dedup();
        Ok(Imported { settings: self.settings, remarks: self.remarks })
    }

    fn remark(&mut self, directive: &Directive, text: impl Into<String>) {
        self.remarks.push(Remark::at(directive.line, text));
    }

    fn skip(&mut self, directive: &Directive, reason: &str) {
        self.remark(directive, format!("`{}` is left out: {reason}", quote(directive)));
    }

    /// A whole number, lowered to `max` if need be.
    fn number(&mut self, directive: &Directive, word: &str, max: usize) -> Option<u32> {
        let number = word.parse::<usize>().ok();
        match number {
            None => self.skip(directive, "expected a whole number"),
            Some(number) if number > max => {
                self.remark(directive, format!("{number} is lowered to the limit of {max}"))
            }
            Some(_) => {}
        }
        number.map(|number| number.min(max) as u32)
    }
}

fn quote(directive: &Directive) -> String {
    format!("{:.80}", directive.words.join(" "))
}

fn keys(server: &Directive) -> impl Iterator<Item = &str> {
    server.words.iter().flat_map(|word| word.split(',')).filter(|key| !key.is_empty())
}

/// The zone and port of a key such as `dns://example.org:53`. Another scheme stays in the zone.
fn split_key(key: &str) -> (&str, &str) {
    let key = key.strip_prefix("dns://").unwrap_or(key);
    key.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).unwrap_or((key, "53"))
}

fn parse_zone(text: &str) -> Option<Domain> {
    match text.split_once('/') {
        None if text == "." || text.is_empty() => Some(Domain::root()),
        None => text.parse().ok(),
        // A range stands for its reverse zone.
        Some((address, bits @ ("8" | "16" | "24"))) => {
            let octets = address.parse::<std::net::Ipv4Addr>().ok()?.octets();
            let labels = octets[..bits.parse::<usize>().ok()? / 8].iter().rev();
            (labels.map(|octet| format!("{octet}.")).collect::<String>() + "in-addr.arpa").parse().ok()
        }
        Some(_) => None,
    }
}

/// As the chart's values have names: without a final dot.
fn spelled(domain: &Domain) -> String {
    domain.to_string().trim_end_matches('.').into()
}
