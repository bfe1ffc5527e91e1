//! Where this node reaches the API server. No Service may capture that.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::Event;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(30);
/// A balancer's name may give other addresses each time, and the kubelet may still use an earlier one.
const REMEMBERED: usize = 32;

/// Sends all addresses that are known, whenever the name gives a new one.
pub async fn follow(url: String, events: mpsc::Sender<Event>) {
    let Some(endpoint) = endpoint(&url) else { return };
    let mut known = Vec::new();
    loop {
        if learn(&mut known, lookup_host(&endpoint).await.into_iter().flatten().collect()) {
            let _ = events.send(Event::ApiServer(known.clone())).await;
        }
        sleep(if known.is_empty() { FIRST_PAUSE } else { PAUSE }).await;
    }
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

/// A lab's file has none.
fn endpoint(url: &str) -> Option<String> {
    let authority = url.strip_prefix("https://")?.split('/').next()?;
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    Some(if has_port { authority.into() } else { format!("{authority}:443") })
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
            let (events, mut inbox) = mpsc::channel(1);
            tokio::spawn(follow(url.into(), events));
            let Ok(Some(Event::ApiServer(found))) = tokio::time::timeout(PAUSE, inbox.recv()).await else {
                panic!("nothing was found for {url}");
            };
            assert!(found.contains(&endpoint.parse().unwrap()), "{url}: {found:?}");
        }
        assert_eq!(endpoint("/run/snapshot.json"), None);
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
