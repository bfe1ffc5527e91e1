//! The `forward` plugin: upstreams and stub domains.

use podwire_model::dns::{Upstream, UpstreamOrder};

use super::syntax::Directive;
use super::{Importer, parse_zone, spelled};
use crate::config::MAX_CONCURRENT;
use crate::upstream::MAX_UPSTREAMS;
use crate::wire::Domain;

impl Importer<'_> {
    /// `earlier` has the domains that this block forwards already.
    pub(super) fn forward(
        &mut self,
        directive: &Directive,
        from: &str,
        to: &[&str],
        zones: &[Domain],
        earlier: &mut Vec<Domain>,
    ) {
        let Some(from) = parse_zone(from) else {
            return self.skip(directive, "expected a domain after the plugin's name");
        };
        // It takes the names that are both in the block's zones and under `from`.
        let overlap = |zone: &Domain| match zone.offset_of(&from) {
            Some(_) => Some(zone.clone()),
            None => from.offset_of(zone).map(|_| from.clone()),
        };
        let unclaimed = |domain: &Domain| !earlier.iter().any(|other| domain.offset_of(other).is_some());
        let domains: Vec<Domain> = zones.iter().filter_map(overlap).filter(unclaimed).collect();
        earlier.extend(domains.iter().cloned());
        let is_default = domains.contains(&Domain::root());

        let servers = match to {
            _ if domains.is_empty() => Err("no name reaches it in CoreDNS either".into()),
            ["/etc/resolv.conf"] if is_default => Ok(Vec::new()),
            _ => servers(to),
        };
        let servers = match servers {
            Ok(servers) => servers,
            Err(reason) => return self.skip(directive, &reason),
        };
        for domain in domains {
            if domain == Domain::root() {
                self.has_default_upstream = true;
                self.settings.upstreams = servers.clone();
            } else {
                self.stub_lines.insert(spelled(&domain), directive.line);
                self.settings.stub_domains.insert(spelled(&domain), servers.clone());
            }
        }
        for option in directive.children() {
            self.forward_option(option, is_default);
        }
    }

    fn forward_option(&mut self, option: &Directive, is_default: bool) {
        match option.words().as_slice() {
            ["policy", "random"] => {}
            ["force_tcp" | "policy" | "max_concurrent", ..] if !is_default => {
                self.skip(option, "stub domains share the options of `forward .`");
            }
            ["force_tcp"] => self.settings.force_tcp = true,
            ["policy", "sequential"] => self.settings.upstream_order = UpstreamOrder::Sequential,
            ["policy", ..] => self.skip(option, "dns.upstreamOrder is random or sequential"),
            // Zero is no limit to CoreDNS.
            ["max_concurrent", "0"] => self.skip(option, "dns.maxConcurrent always has a value"),
            ["max_concurrent", word] => {
                let limit = self.number(option, word, MAX_CONCURRENT);
                self.settings.max_concurrent = limit.unwrap_or(self.settings.max_concurrent);
            }
            _ => self.skip(option, "podwire has no such option"),
        }
    }
}

fn servers(words: &[&str]) -> Result<Vec<Upstream>, String> {
    if !(1..=MAX_UPSTREAMS).contains(&words.len()) {
        return Err(format!("expected 1 to {MAX_UPSTREAMS} servers"));
    }
    let server = |word: &&str| match word.strip_prefix("dns://").unwrap_or(word) {
        word if word.contains("://") => Err("podwire asks upstreams by plain DNS only".into()),
        word if word.starts_with('/') => {
            Err("this file is not read; list the addresses in it instead".into())
        }
        word => word.parse(),
    };
    words.iter().map(server).collect()
}
