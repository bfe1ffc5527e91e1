//! The plugins `kubernetes`, `cache`, `hosts` and `rewrite`.

use std::net::IpAddr;

use podwire_model::dns::{CacheSettings, PodRecords, Rewrite, RewriteKind};

use super::syntax::Directive;
use super::{Importer, parse_zone, spelled};
use crate::config::{MAX_CACHE_SIZE, MAX_TTL};
use crate::error::Error;
use crate::rewrite::Rewrites;
use crate::wire::Domain;

/// CoreDNS's defaults, where they are not ours.
const RECORD_TTL: u32 = 5;
const CACHE_TTL: u32 = 3600;

fn is_reverse(zone: &str) -> bool {
    zone.contains('/')
        || ["in-addr.arpa", "ip6.arpa"].iter().any(|end| zone.trim_end_matches('.').ends_with(end))
}

impl Importer<'_> {
    pub(super) fn kubernetes(&mut self, directive: &Directive, names: &[&str], zones: &[Domain]) {
        let names = match names {
            [] => zones.iter().map(spelled).collect(),
            _ => names.iter().map(ToString::to_string).collect::<Vec<_>>(),
        };
        let mut domains = names.iter().filter(|name| !is_reverse(name));
        match domains.next().and_then(|name| name.parse::<Domain>().ok()) {
            Some(domain) => self.settings.domain = spelled(&domain),
            None => self.remark(directive, "this names no usable cluster domain; check dns.domain"),
        }
        for name in domains {
            self.remark(directive, format!("`{name:.80}` is left out: there is one cluster domain; a suffix rewrite can stand in for another"));
        }
        self.settings.ttl = RECORD_TTL;
        self.settings.pod_records = PodRecords::Disabled;
        for option in directive.children() {
            match option.words().as_slice() {
                ["pods", "disabled"] => self.settings.pod_records = PodRecords::Disabled,
                ["pods", "insecure"] => self.settings.pod_records = PodRecords::Insecure,
                ["pods", "verified"] => self.settings.pod_records = PodRecords::Verified,
                ["ttl", word] => self.settings.ttl = self.number(option, word, MAX_TTL).unwrap_or(RECORD_TTL),
                ["fallthrough", zones @ ..]
                    if !zones.is_empty() && zones.iter().all(|zone| is_reverse(zone)) => {}
                ["fallthrough", ..] => self
                    .skip(option, "missing cluster names are never forwarded; unknown addresses always are"),
                // CoreDNS has ignored these since 1.5.
                ["upstream" | "resyncperiod", ..] => {}
                _ => self.skip(option, "podwire has no such option"),
            }
        }
    }

    pub(super) fn cache(&mut self, directive: &Directive, arguments: &[&str]) -> CacheSettings {
        let mut cache = CacheSettings { ttl: CACHE_TTL, ..CacheSettings::default() };
        let mut zones = arguments;
        if let [word, rest @ ..] = arguments
            && word.bytes().all(|byte| byte.is_ascii_digit())
        {
            cache.ttl = self.number(directive, word, MAX_TTL).unwrap_or(cache.ttl);
            zones = rest;
        }
        if !matches!(zones, [] | ["."]) {
            self.remark(directive, "the cache's zones are left out: all outside names are cached");
        }
        for option in directive.children() {
            match option.words().as_slice() {
                ["success", size, rest @ ..] => {
                    cache.size = self.number(option, size, MAX_CACHE_SIZE).unwrap_or(cache.size);
                    cache.ttl =
                        rest.first().and_then(|ttl| self.number(option, ttl, MAX_TTL)).unwrap_or(cache.ttl);
                    if rest.len() > 1 {
                        self.remark(option, "the least TTL is left out: it is always 5 seconds");
                    }
                }
                ["denial", ..] => self.skip(option, "negative answers share dns.cache with the others"),
                // Cluster names are never cached.
                ["disable", _, zone]
                    if parse_zone(zone).is_some_and(|zone| spelled(&zone) == self.settings.domain) => {}
                _ => self.skip(option, "podwire has no such option"),
            }
        }
        cache
    }

    pub(super) fn hosts(&mut self, directive: &Directive, arguments: &[&str], zones: &[Domain]) {
        // Zones after the file's name narrow those of the block.
        let own_zones: Vec<Domain> = arguments.iter().skip(1).filter_map(|zone| parse_zone(zone)).collect();
        let is_served = |name: &Domain| {
            let is_in = |zones: &[Domain]| zones.iter().any(|zone| name.offset_of(zone).is_some());
            is_in(zones) && (arguments.len() < 2 || is_in(&own_zones))
        };
        if let Some(file) = arguments.first().filter(|&&file| file != "/etc/hosts") {
            self.remark(
                directive,
                format!("the file `{file:.80}` is not read: list its names under dns.hosts"),
            );
        }
        if !directive.children().iter().any(|option| option.words[0] == "fallthrough") {
            self.remark(
                directive,
                "there is no `fallthrough`, but podwire always looks further for other names",
            );
        }
        let has_entries = directive.children().iter().any(|option| option.words[0].parse::<IpAddr>().is_ok());
        for option in directive.children() {
            match option.words().as_slice() {
                ["fallthrough" | "reload", ..] => {}
                ["ttl", _] if has_entries => self.skip(option, "hosts have the TTL dns.ttl"),
                ["ttl", _] => {}
                ["no_reverse"] => self.skip(option, "hosts always have PTR records"),
                [address, names @ ..]
                    if !names.is_empty()
                        && let Ok(address) = address.parse() =>
                {
                    names.iter().for_each(|name| self.host(option, address, name, is_served));
                }
                _ => self.skip(option, "expected an address and then its names"),
            }
        }
    }

    fn host(
        &mut self,
        directive: &Directive,
        address: IpAddr,
        name: &str,
        is_served: impl Fn(&Domain) -> bool,
    ) {
        match name.parse::<Domain>() {
            Ok(domain) if !is_served(&domain) => {
                let reason = "it is outside the zones of its block, so CoreDNS does not serve it either";
                self.remark(directive, format!("`{name:.80}` is left out: {reason}"));
            }
            Ok(name) => self.settings.hosts.entry(spelled(&name)).or_default().push(address),
            Err(rule) => self.remark(directive, format!("`{name:.80}` is left out: {rule}")),
        }
    }

    pub(super) fn rewrite(&mut self, directive: &Directive) {
        // A block only spreads the same words over lines.
        let lines = [directive].into_iter().chain(directive.children());
        let words: Vec<&str> = lines.flat_map(Directive::words).skip(1).collect();
        let (rule, answer) =
            words.split_at(words.iter().position(|&word| word == "answer").unwrap_or(words.len()));
        let (kind, from, to) =
            match rule.strip_prefix(&["stop"]).or(rule.strip_prefix(&["continue"])).unwrap_or(rule) {
                ["name", from, to] | ["name", "exact", from, to] => (RewriteKind::Exact, from, to),
                ["name", "prefix", from, to] => (RewriteKind::Prefix, from, to),
                ["name", "suffix", from, to] => (RewriteKind::Suffix, from, to),
                ["name", "substring", from, to] => (RewriteKind::Substring, from, to),
                ["name", "regex", from, to] => (RewriteKind::Regex, from, to),
                _ => {
                    return self.skip(
                        directive,
                        "only rules of the form `rewrite name [MATCH] FROM TO` can be carried over",
                    );
                }
            };
        let rewrite = Rewrite { kind, from: from.to_string(), to: to.to_string() };
        if let Err(Error::Setting { problem, .. }) = Rewrites::new(std::slice::from_ref(&rewrite)) {
            return self.skip(directive, &problem);
        }
        self.settings.rewrites.push(rewrite);
        if rule[0] == "continue" {
            self.remark(directive, "`continue` is left out: only the first rule that matches applies");
        }
        if answer.contains(&"value") {
            self.remark(directive, "`answer value` is left out: only the names of answers are changed back");
        }
    }
}
