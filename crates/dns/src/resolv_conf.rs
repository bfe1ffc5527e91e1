//! The node's resolver file.

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddrV6;
use std::path::Path;

use podwire_model::Printable;
use podwire_model::dns::{DNS_PORT, Upstream};

use crate::upstream::MAX_UPSTREAMS;
use crate::wire::Domain;

const MAX_BYTES: u64 = 64 * 1024;
/// The kubelet's limit.
const MAX_SEARCH_DOMAINS: usize = 32;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct ResolvConf {
    /// The file's path, for messages.
    pub origin: String,
    pub servers: Vec<Upstream>,
    pub search: Vec<Domain>,
    /// Why it could not be read.
    pub error: Option<String>,
}

impl ResolvConf {
    pub fn read(path: &Path) -> ResolvConf {
        let origin = Printable(&path.to_string_lossy()).to_string();
        match read_text(path) {
            Ok(text) => ResolvConf { origin, ..ResolvConf::parse(&text) },
            Err(error) => ResolvConf { origin, error: Some(error.to_string()), ..ResolvConf::default() },
        }
    }

    /// Like the C library, this skips what it does not understand.
    pub fn parse(text: &str) -> ResolvConf {
        let mut file = ResolvConf::default();
        for line in text.lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match words.next() {
                Some("nameserver") => file.servers.extend(words.next().and_then(parse_server)),
                Some("search") => {
                    file.search =
                        words.filter_map(|word| word.parse().ok()).take(MAX_SEARCH_DOMAINS).collect();
                }
                _ => {}
            }
        }
        file.servers.truncate(MAX_UPSTREAMS);
        file
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn parse_server(word: &str) -> Option<Upstream> {
    // A router that advertises itself as the resolver has a link-local address.
    let Some((address, link)) = word.split_once('%') else { return word.parse().ok() };
    let scope = link.parse().ok().or_else(|| nix::net::if_::if_nametoindex(link).ok())?;
    Some(Upstream(SocketAddrV6::new(address.parse().ok()?, DNS_PORT, 0, scope).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_nonsense_are_skipped_and_the_last_search_line_counts() {
        let file = ResolvConf::parse(
            "# nameserver 1.1.1.1\r\nnameserver\t10.0.0.2 # ours\r\nnameserver what\nnameserver fe80::1%lo\n\
             search old\nsearch a.example . b.example;c\noptions edns0\n",
        );
        let servers: Vec<_> = file.servers.iter().map(Upstream::to_string).collect();
        assert_eq!(servers, ["10.0.0.2", "[fe80::1%1]:53"]);
        assert_eq!(file.search, ["a.example".parse().unwrap(), "b.example".parse().unwrap()]);
    }

    #[test]
    fn dns_16_at_most_15_servers_are_used() {
        assert_eq!(ResolvConf::parse(&"nameserver 10.0.0.1\n".repeat(20)).servers.len(), 15);
    }
}
