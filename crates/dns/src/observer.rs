//! Tells the server's owner which addresses its pods are given, and lets it hold a reply back.

use std::net::IpAddr;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use crate::wire::{self, Domain, Question};

/// The addresses in one reply.
#[derive(Debug, Clone, Copy)]
pub struct Answer<'a> {
    /// Every name that led to them: the question, the targets of its aliases, then what rewrites made of
    /// those. In lower case, without the final dot, and with anything unusual escaped as in a zone file.
    pub names: &'a [&'a str],
    pub addresses: &'a [IpAddr],
    /// The longest TTL among the addresses, in seconds.
    pub ttl: u32,
}

/// The reply leaves when this completes. The client gets SERVFAIL if the sender is dropped, or is late.
pub type Hold = oneshot::Receiver<()>;

pub trait Observer: Send + Sync {
    /// Called on the server's thread, before a reply with addresses leaves for a client that was named in
    /// [`Server::set_client`](crate::Server::set_client). It must not block.
    fn answered(&self, client: IpAddr, answer: Answer<'_>) -> Option<Hold>;
}

/// `rewritten` holds the names that were looked up in place of those in the reply.
pub(crate) fn tell(
    observer: &dyn Observer,
    client: IpAddr,
    reply: &[u8],
    question: &Question,
    rewritten: &[Domain],
) -> Option<Hold> {
    let mut aliases = Vec::new();
    let mut addresses = SmallVec::new();
    let ttl = wire::trace_addresses(reply, question, &mut aliases, &mut addresses)?;
    let Some(asked) = question.name.plain_text().filter(|_| aliases.is_empty() && rewritten.is_empty())
    else {
        let chain = std::iter::once(&question.name).chain(&aliases).chain(rewritten);
        let spelled: Vec<String> = chain.map(Domain::to_string).collect();
        let names: Vec<&str> = spelled.iter().map(|name| name.trim_end_matches('.')).collect();
        return observer.answered(client, Answer { names: &names, addresses: &addresses, ttl });
    };
    observer.answered(client, Answer { names: &[&asked], addresses: &addresses, ttl })
}
