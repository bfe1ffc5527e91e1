//! Where this node reaches the API server. No Service may capture that.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::Event;

const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(30);
/// A balancer's name may give other addresses each time, and the kubelet may still use an earlier one.
const REMEMBERED: usize = 32;

/// Returns those of now, and sends all that are known whenever the name gives a new one.
pub async fn follow(url: String, events: mpsc::Sender<Event>) -> Vec<SocketAddr> {
    let first = resolve(&url).await;
    let mut known = first.clone();
    tokio::spawn(async move {
        loop {
            sleep(PAUSE).await;
            if learn(&mut known, resolve(&url).await) {
                let _ = events.send(Event::ApiServer(known.clone())).await;
            }
        }
    });
    first
}

/// Says whether any was new. The newest are first.
fn learn(known: &mut Vec<SocketAddr>, mut found: Vec<SocketAddr>) -> bool {
    let any_new = found.iter().take(REMEMBERED).any(|it| !known.contains(it));
    known.retain(|it| !found.contains(it));
    found.append(known);
    found.truncate(REMEMBERED);
    *known = found;
    any_new
}

async fn resolve(url: &str) -> Vec<SocketAddr> {
    let Some(authority) = url.strip_prefix("https://").and_then(|rest| rest.split('/').next()) else {
        return Vec::new();
    };
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let endpoint = if has_port { authority.into() } else { format!("{authority}:443") };
    timeout(PATIENCE, lookup_host(endpoint)).await.into_iter().flatten().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn f15_the_api_servers_endpoint_is_found_by_its_address_or_its_name() {
        for (url, endpoint) in [
            ("https://192.0.2.1:6443/", "192.0.2.1:6443"),
            ("https://[fd00::2]", "[fd00::2]:443"),
            ("https://localhost:6443/", "127.0.0.1:6443"),
        ] {
            assert!(resolve(url).await.contains(&endpoint.parse().unwrap()), "{url}");
        }
        assert_eq!(resolve("/run/snapshot.json").await, []);
    }

    #[test]
    fn earlier_addresses_stay_until_newer_ones_push_them_out() {
        let at = |port| SocketAddr::from(([192, 0, 2, 1], port));
        let mut known = vec![at(1)];
        assert!(learn(&mut known, vec![at(2)]));
        assert!(!learn(&mut known, Vec::new()) && !learn(&mut known, vec![at(1)]));
        assert_eq!(known, [at(1), at(2)]);
        assert!(learn(&mut known, (3..).map(at).take(REMEMBERED - 1).collect()));
        assert_eq!((known.len(), known.last()), (REMEMBERED, Some(&at(1))));
    }
}
