//! What a pod asks of its node besides an address.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::Protocol;

pub const INGRESS_BANDWIDTH_ANNOTATION: &str = "kubernetes.io/ingress-bandwidth";
pub const EGRESS_BANDWIDTH_ANNOTATION: &str = "kubernetes.io/egress-bandwidth";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostPort {
    pub protocol: Protocol,
    pub host_port: u16,
    pub container_port: u16,
    /// None means every address of the node, and an unspecified one every address of that family.
    #[serde(default, rename = "hostIP", skip_serializing_if = "Option::is_none")]
    pub host_ip: Option<IpAddr>,
}

/// As in `8080/TCP to 80` and `192.0.2.1:53/UDP to 5353`.
impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host_ip {
            Some(address) => write!(f, "{}", SocketAddr::new(address, self.host_port))?,
            None => write!(f, "{}", self.host_port)?,
        }
        write!(f, "/{} to {}", self.protocol, self.container_port)
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bandwidth {
    /// Towards the pod.
    pub ingress: Option<Limit>,
    pub egress: Option<Limit>,
    /// A plugin after podwire's shapes this pod. podwire only keeps the fast path out of its way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chained: bool,
}

impl Bandwidth {
    pub fn is_unlimited(&self) -> bool {
        *self == Bandwidth::default()
    }
}

/// As in `10 Mbit/s in, 1 Mbit/s out`.
impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.ingress, self.egress) {
            (Some(ingress), Some(egress)) => write!(f, "{ingress} in, {egress} out"),
            (Some(ingress), None) => write!(f, "{ingress} in"),
            (None, Some(egress)) => write!(f, "{egress} out"),
            (None, None) if self.chained => f.write_str("left to a chained plugin"),
            (None, None) => f.write_str("unlimited"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    pub bits_per_second: u64,
    /// As the runtime gave it, which is mostly a filler.
    pub burst_bits: u64,
}

/// The rate, as in `2.5 Mbit/s`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.bits_per_second.max(1).ilog10() / 3).min(5);
        let hundredths = (self.bits_per_second as f64 / 1000_f64.powi(power as i32) * 100.0).round();
        write!(f, "{} {}bit/s", hundredths / 100.0, ["", "k", "M", "G", "T", "P"][power as usize])
    }
}

/// The bits per second of a bandwidth annotation: a Kubernetes quantity from `1k` to `1P`, as runtimes take it.
pub fn parse_rate(quantity: &str) -> Option<u64> {
    let (number, suffix) = quantity.split_at(quantity.trim_end_matches(char::is_alphabetic).len());
    let power =
        |letters: &str, letter: &str| Some(letters.find(letter).filter(|_| letter.len() == 1)? as i32 + 1);
    let unit = match suffix.strip_suffix('i') {
        Some(letter) => 1024_f64.powi(power("KMGTP", letter)?),
        None if suffix.is_empty() => 1.0,
        None => 1000_f64.powi(power("kMGTP", suffix)?),
    };
    let rate = (number.parse::<f64>().ok()? * unit).round();
    (1e3..=1e15).contains(&rate).then_some(rate as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rt_9_rates_are_read_and_shown() {
        let shown = |text| Some(Limit { bits_per_second: parse_rate(text)?, burst_bits: 0 }.to_string());
        for (text, rate) in [
            ("10M", "10 Mbit/s"),
            ("1Mi", "1.05 Mbit/s"),
            ("2.5G", "2.5 Gbit/s"),
            ("1e3", "1 kbit/s"),
            ("1P", "1 Pbit/s"),
        ] {
            assert_eq!(shown(text).as_deref(), Some(rate));
        }
        for text in ["", "M", "10m", "10Mb", "1kM", "1i", "999", "2P", "-1M", "inf", "10 M", "1é"] {
            assert_eq!(shown(text), None, "{text}");
        }
    }
}
