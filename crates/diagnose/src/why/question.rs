//! The two ends of a connection, as a person types them.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use podwire_model::facts::Facts;
use podwire_model::{Name, Protocol};

use super::request::Request;
use crate::Fix;

/// A name of 253 bytes, in a URL of any sensible length.
const MAX_BYTES: usize = 2048;
/// As FROM, a client outside the cluster whose address is not known.
pub const OUTSIDE: &str = "outside";
const SCHEMES: [(&str, u16); 11] = [
    ("http", 80),
    ("https", 443),
    ("ws", 80),
    ("wss", 443),
    ("amqp", 5672),
    ("mongodb", 27017),
    ("mysql", 3306),
    ("nats", 4222),
    ("postgres", 5432),
    ("postgresql", 5432),
    ("redis", 6379),
];
const KINDS: [(&str, &[&str]); 10] = [
    ("Pod", &["po"]),
    ("Service", &["svc"]),
    ("Node", &["no"]),
    ("Deployment", &["deploy"]),
    ("StatefulSet", &["sts"]),
    ("DaemonSet", &["ds"]),
    ("ReplicaSet", &["rs"]),
    ("ReplicationController", &["rc"]),
    ("Job", &[]),
    ("CronJob", &["cj"]),
];

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// TCP, unless no port is given and the target has only one.
    #[default]
    Usual,
    Udp,
    Icmp,
}

#[derive(Debug, Clone)]
pub struct Question {
    pub(super) from: End,
    pub(super) to: End,
    pub(super) port: Option<Port>,
    pub(super) transport: Transport,
    /// TO is a URL, whose host a client would look up.
    pub(super) is_url: bool,
    /// If that URL is one of HTTP.
    pub(super) request: Option<Request>,
    /// FROM, and TO without its port, as they were typed.
    pub(super) typed: [String; 2],
    /// The options that chose the cluster, for a fix that is to ask differently.
    pub options: Vec<String>,
    /// How long a probe waits for its answer.
    pub wait: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum End {
    Address(IpAddr),
    /// Without a slash: a DNS name, or an object's.
    Word(String),
    Object(Reference),
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(super) struct Reference {
    pub namespace: Option<Name>,
    pub kind: Option<&'static str>,
    pub name: Name,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Port {
    Number(u16),
    Named(Name),
}

impl Question {
    pub fn parse(from: &str, to: &str, transport: Transport) -> Result<Question, String> {
        if from.len().max(to.len()) > MAX_BYTES {
            return Err(format!("FROM and TO may have at most {MAX_BYTES} bytes"));
        }
        let (host, port) = split_port(to)?;
        let scheme = to.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let transport = match (transport, scheme.as_deref()) {
            (Transport::Usual, Some("udp")) => Transport::Udp,
            _ => transport,
        };
        if transport == Transport::Icmp && port.is_some() && scheme.is_none() {
            return Err("ICMP has no ports; leave out either the port or --icmp".into());
        }
        Ok(Question {
            from: End::parse(from)?,
            to: End::parse(host)?,
            port: port.filter(|_| transport != Transport::Icmp),
            transport,
            is_url: scheme.is_some(),
            request: Request::parse(to, host)?.filter(|_| transport == Transport::Usual),
            typed: [from.into(), host.into()],
            options: Vec::new(),
            wait: Duration::from_secs(1),
        })
    }

    /// Each of `headers` is written `NAME: VALUE`.
    pub fn describe_request(&mut self, method: Option<&str>, headers: &[String]) -> Result<(), String> {
        if method.is_none() && headers.is_empty() {
            return Ok(());
        }
        let request =
            self.request.as_mut().ok_or("a method or a header needs a URL as TO, such as http://web/cart")?;
        method.map_or(Ok(()), |method| request.set_method(method))?;
        headers.iter().try_for_each(|line| request.add_header(line))
    }

    /// The hosts whose routes and certificates it may be about. A pod's request takes no route.
    pub fn hosts(&self) -> Vec<&str> {
        let request = self.request.iter().filter(|_| match &self.from {
            End::Address(_) => true,
            End::Word(word) => word == OUTSIDE,
            End::Object(_) => false,
        });
        request.flat_map(|request| [request.host.as_str(), &request.server_name]).collect()
    }

    /// Adds to manifests what the chart would install, if the question needs it.
    pub fn prepare(&self, facts: &mut Facts) {
        if !self.hosts().is_empty() && !facts.http.resources.is_empty() {
            crate::http::add_proxy(facts);
        }
    }

    /// Those that it may be about, for a user who cannot read all of them.
    pub fn namespaces(&self) -> Vec<Name> {
        let of = |end: &End| match end {
            End::Address(_) => Vec::new(),
            // `web.shop`, or `db-0.db.shop.svc`.
            End::Word(name) => {
                let labels: Vec<_> = name.split('.').take_while(|&label| label != "svc").collect();
                labels.into_iter().skip(1).take(2).filter(|label| !label.is_empty()).map(Name::from).collect()
            }
            End::Object(reference) => reference.namespace.iter().cloned().collect(),
        };
        [of(&self.from), of(&self.to)].concat()
    }

    pub(super) fn protocol(&self) -> Protocol {
        if self.transport == Transport::Udp { Protocol::Udp } else { Protocol::Tcp }
    }

    /// The same question about another host.
    pub(super) fn redial_host(&self, host: &str) -> Fix {
        let port = self.port.as_ref().map(|port| match port {
            Port::Number(number) => number.to_string(),
            Port::Named(name) => name.to_string(),
        });
        self.ask_again(host, port, self.transport)
    }

    /// The same question about another port.
    pub(super) fn redial_port(&self, protocol: Protocol, port: u16) -> Fix {
        self.redial(&self.typed[1], protocol, port)
    }

    pub(super) fn redial(&self, host: &str, protocol: Protocol, port: u16) -> Fix {
        let transport = if protocol == Protocol::Udp { Transport::Udp } else { Transport::Usual };
        self.ask_again(host, Some(port.to_string()), transport)
    }

    /// The same question about another URL.
    pub(super) fn revisit(&self, summary: impl std::fmt::Display, url: &str) -> Fix {
        let words = ["podwire", "why", &self.typed[0], url].into_iter();
        Fix::command(summary, words.chain(self.options.iter().map(String::as_str)))
    }

    fn ask_again(&self, host: &str, port: Option<String>, transport: Transport) -> Fix {
        let to = port.map_or(host.into(), |port| with_port(host, &port));
        let (flag, over) = match transport {
            Transport::Usual => (None, if self.transport == Transport::Usual { "" } else { " over TCP" }),
            Transport::Udp => (Some("--udp"), " over UDP"),
            Transport::Icmp => (Some("--icmp"), ""),
        };
        let words = ["podwire", "why", &self.typed[0], &to].into_iter().chain(flag);
        Fix::command(
            format_args!("have the client dial {to}{over}"),
            words.chain(self.options.iter().map(String::as_str)),
        )
    }
}

pub(super) fn with_port(host: &str, port: &str) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn split_port(to: &str) -> Result<(&str, Option<Port>), String> {
    let (scheme, authority) = match to.split_once("://") {
        Some((scheme, rest)) => {
            // gRPC writes `dns:///web:80`.
            let authority = rest.trim_start_matches('/').split(['/', '?', '#']).next().unwrap_or_default();
            (Some(scheme.to_ascii_lowercase()), authority.rsplit('@').next().unwrap_or_default())
        }
        None => (None, to),
    };
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    };
    let is_name = |port: &str| {
        port.bytes().any(|byte| byte.is_ascii_lowercase())
            && port.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let port = match port.map(|text| (text, text.parse::<u16>())) {
        Some((_, Ok(number @ 1..))) => Some(Port::Number(number)),
        Some((text, _)) if is_name(text) => Some(Port::Named(text.into())),
        Some((text, _)) => {
            return Err(format!("{text:?} is no port; give a number from 1 to 65535, or a port's name"));
        }
        None => SCHEMES
            .iter()
            .find(|(name, _)| scheme.as_deref() == Some(name))
            .map(|&(_, port)| Port::Number(port)),
    };
    Ok((host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host), port))
}

impl End {
    fn parse(text: &str) -> Result<End, String> {
        match text.parse::<IpAddr>() {
            Ok(address) if address.is_unspecified() || address.is_multicast() => {
                return Err(format!("{address} is not the address of one host"));
            }
            Ok(address) => return Ok(End::Address(address.to_canonical())),
            Err(_) if text.parse::<SocketAddr>().is_ok() => {
                return Err(format!("{text:?} must have no port here"));
            }
            Err(_) => {}
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_name = |name: &&str| {
            name.len() <= 254 && name.strip_suffix('.').unwrap_or(name).split('.').all(is_label)
        };
        let is_number = text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let lower = text.to_ascii_lowercase();
        let parts: Vec<&str> = lower.split('/').collect();
        let object = |namespace: Option<&str>, kind, name: &str| {
            Ok(End::Object(Reference { namespace: namespace.map(Name::from), kind, name: name.into() }))
        };
        match parts[..] {
            _ if is_number || parts.len() > 3 || !parts.iter().all(is_name) => Err(format!(
                "{text:?} is neither an address nor a name; write it as in shop/web-0, shop/deploy/web, \
                 node/worker-1, web.shop or 10.0.0.7"
            )),
            [namespace, kind, name] => match kind_named(kind) {
                None => Err(format!(
                    "{kind:?} is no kind of pod, workload or Service; try pod, deploy, sts, ds, job or svc"
                )),
                kind => object(Some(namespace), kind, name),
            },
            [first, name] => match kind_named(first) {
                None => object(Some(first), None, name),
                kind => object(None, kind, name),
            },
            _ => Ok(End::Word(lower)),
        }
    }
}

/// As kubectl takes them.
fn kind_named(word: &str) -> Option<&'static str> {
    let word = word.split('.').next()?;
    let names = |kind: &str| kind.eq_ignore_ascii_case(word.strip_suffix('s').unwrap_or(word));
    KINDS.iter().find(|(kind, short)| names(kind) || short.contains(&word)).map(|&(kind, _)| kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_read_as_an_application_would_have_it() {
        let read = |to| Question::parse("a", to, Transport::Usual).map(|it| (it.typed[1].clone(), it.port));
        let number = |host: &str, port| Ok((host.to_owned(), Some(Port::Number(port))));
        assert_eq!(read("https://me:secret@web.shop/a:b?c"), number("web.shop", 443));
        assert_eq!(read("http://[fd00::1]:8080/"), number("fd00::1", 8080));
        assert_eq!(read("dns:///cart:7070"), number("cart", 7070));
        assert_eq!(read("shop/sts/db:5432"), number("shop/sts/db", 5432));
        assert_eq!(read("fd00::1"), Ok(("fd00::1".into(), None)));
        assert_eq!(read("web:http"), Ok(("web".into(), Some(Port::Named("http".into())))));
        for bad in [
            "",
            "web:",
            "web:0",
            "web:65536",
            "10.0.0.256:80",
            "a b",
            "a/b/c/d",
            "a/thing/b",
            "é",
            "0.0.0.0:1",
            "a..b",
        ] {
            assert!(read(bad).is_err(), "{bad:?}");
        }
    }
}
