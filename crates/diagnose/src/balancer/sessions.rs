//! BGP sessions, as the agents report them.

use podwire_model::Family;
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

/// With a session for each family, neither is meant to carry the other's routes.
pub fn is_left_to_another(status: &Status, offer: &Offer) -> bool {
    let is_of_family = |it: &SessionReport| Family::of(it.address.ip()) == Family::of_range(offer.prefix);
    let own = status.bgp.iter().find(|session| session.peer == offer.peer);
    own.is_some_and(|own| !is_of_family(own) && !own.prefixes.contains(&offer.prefix))
        && status.bgp.iter().any(is_of_family)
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
