//! A host's resolv.conf, and lookups by its rules.

use std::io::{self, Read};
use std::net::IpAddr;
use std::{fmt, iter};

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use podwire_model::{Family, Protocol};
use podwire_source::simulate::{DnsBase, Pod};

use crate::{Connection, Host};

#[derive(Debug, Default, Clone)]
pub struct Resolver {
    pub servers: Vec<IpAddr>,
    searches: Vec<String>,
    options: Vec<String>,
}

impl Resolver {
    pub fn plain(servers: &[IpAddr]) -> Resolver {
        Resolver { servers: servers.to_vec(), ..Resolver::default() }
    }

    /// What a kubelet would write.
    pub fn of_pod(pod: &Pod, node: &Resolver, cluster_dns: &[IpAddr], domain: &str) -> Resolver {
        let dns = &pod.template.dns;
        let mut resolver = match dns.base {
            DnsBase::Cluster => Resolver {
                servers: cluster_dns.iter().copied().take(1).collect(),
                searches: vec![
                    format!("{}.svc.{domain}", pod.name.namespace),
                    format!("svc.{domain}"),
                    domain.into(),
                ],
                options: vec!["ndots:5".into()],
            },
            DnsBase::Node => node.clone(),
            DnsBase::None => Resolver::default(),
        };
        resolver.servers.extend(&dns.servers);
        resolver.searches.extend(dns.searches.iter().map(ToString::to_string));
        // Of two settings of one option, the later counts.
        resolver.options.extend(dns.options.iter().cloned());
        resolver
    }

    /// The full names to try, in order.
    fn candidates(&self, name: &str) -> Vec<String> {
        if name.ends_with('.') {
            return vec![name.into()];
        }
        let ndots = self.options.iter().rev().find_map(|option| option.strip_prefix("ndots:")?.parse().ok());
        let searched = self.searches.iter().map(|domain| format!("{name}.{}.", domain.trim_end_matches('.')));
        let absolute = iter::once(format!("{name}."));
        match name.matches('.').count() >= ndots.unwrap_or(1) {
            true => absolute.chain(searched).collect(),
            false => searched.chain(absolute).collect(),
        }
    }

    pub fn resolve(&self, host: &Host, name: &str, family: Family) -> io::Result<Vec<IpAddr>> {
        let server = *self.servers.first().ok_or(io::Error::other("there is no DNS server"))?;
        let connection = host.connect(Protocol::Udp, (server, 53))?;
        for candidate in self.candidates(name) {
            let addresses = look_up(&connection, &candidate, family)?;
            if !addresses.is_empty() {
                return Ok(addresses);
            }
        }
        Err(io::Error::new(io::ErrorKind::NotFound, format!("{name} has no {family} address")))
    }
}

fn look_up(connection: &Connection, name: &str, family: Family) -> io::Result<Vec<IpAddr>> {
    let kind = if family == Family::V4 { RecordType::A } else { RecordType::AAAA };
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(Name::from_ascii(name).map_err(io::Error::other)?, kind));
    connection.socket().send(&query.to_vec().map_err(io::Error::other)?)?;
    let mut bytes = [0; 512];
    let length = connection.socket().read(&mut bytes)?;
    let reply = Message::from_vec(&bytes[..length]).map_err(io::Error::other)?;
    match reply.metadata.response_code {
        _ if reply.metadata.truncation => Err(io::Error::other(format!("the answer for {name} needs TCP"))),
        ResponseCode::NoError | ResponseCode::NXDomain => {
            Ok(reply.answers.iter().filter_map(|record| record.data.ip_addr()).collect())
        }
        failure => Err(io::Error::other(format!("cannot look up {name}: {failure}"))),
    }
}

impl fmt::Display for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.servers.iter().try_for_each(|server| writeln!(f, "nameserver {server}"))?;
        for (keyword, words) in [("search", &self.searches), ("options", &self.options)] {
            if !words.is_empty() {
                writeln!(f, "{keyword} {}", words.join(" "))?;
            }
        }
        Ok(())
    }
}
