//! BGP sessions, as the agents report them.

use podwire_model::announce::{Offer, SessionReport, SessionState};
use podwire_model::report::Status;

use super::Trouble;
use crate::Fix;
use crate::doctor::Fault;

/// Nothing while it is established.
pub fn down(node: &str, session: &SessionReport) -> Option<Trouble> {
    if session.state == SessionState::Established {
        return None;
    }
    let SessionReport { peer, address, state, .. } = session;
    let error = session.last_error.as_deref().unwrap_or("the peer has not answered yet");
    let advice = format!("see that the router at {} is up, and has the node as a neighbour", address.ip());
    let (error, advice) = error.rsplit_once("; ").unwrap_or((error, &advice));
    let cause = format!("the BGP session with {peer}, at {address}, is down");
    let trouble = Trouble::new(Fault::SessionDown, cause, Fix::words(advice));
    Some(trouble.because([format!("on {node} it is in the state {state:?}: {error}")]))
}

/// The session that carries a route, or why it does not. Nothing while the agent has not taken it up.
pub fn carrier<'a>(status: &'a Status, offer: &Offer) -> Option<Result<&'a SessionReport, Trouble>> {
    let session = status.bgp.iter().find(|session| session.peer == offer.peer)?;
    if let Some(trouble) = down(&status.node, session) {
        return Some(Err(trouble));
    }
    if session.unsent.contains(&offer.prefix) {
        let cause = format!("the BGP session with {} cannot carry {}", offer.peer, offer.prefix);
        let fix = Fix::words(
            "add a BGPPeer of that family, or set dualStackAddressFamily and enable the family on the router",
        );
        let lack = "the two sides have not agreed on that family, or the node has no address of it";
        return Some(Err(Trouble::new(Fault::Unannounced, cause, fix).because([lack])));
    }
    session.prefixes.contains(&offer.prefix).then_some(Ok(session))
}
