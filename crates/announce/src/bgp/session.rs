//! One connection to a peer, from its OPEN to its end.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use podwire_model::announce::{Session, SessionState};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

use super::failure::Failure;
use super::peer::{Change, Peer};
use super::stream::Stream;
use super::table::Table;
use super::terms::{self, Terms};
use super::wire::{self, Code, Message, Open};

/// How long the peer's OPEN may take, and its first KEEPALIVE if no hold time is agreed on.
const OPENING: Duration = Duration::from_secs(30);
/// How long the first KEEPALIVE waits for the peer's.
///
/// A peer that loses a session before it has refreshed the routes kept from the last one drops them
/// (RFC 4724). So the KEEPALIVE that establishes the session goes out in one write with the whole table,
/// and the agent cannot be killed between the two.
const CONFIRMATION: Duration = Duration::from_secs(2);

enum Phase {
    OpenSent(Open),
    OpenConfirm(Terms),
    Established(Terms),
}

struct Connection<'a> {
    peer: &'a mut Peer,
    wanted: Arc<Session>,
    stream: Stream,
    local: IpAddr,
    phase: Phase,
    tables: Vec<Table>,
    /// The tables may differ from `wanted`.
    behind: bool,
    /// The tables have changed since the peer's report did.
    unreported: bool,
    heard: Instant,
    next_keepalive: Option<Instant>,
}

/// Returns without a failure when the session is no longer wanted as it is.
pub async fn run(peer: &mut Peer, wanted: Arc<Session>, tcp: TcpStream) -> Result<(), Failure> {
    let local = tcp.local_addr().map_err(Failure::Connect)?.ip();
    let (mut stream, open) = (Stream::new(tcp), terms::offer(&wanted, local, peer.restarted()));
    wire::open(&mut stream.output, &open);
    peer.enter(SessionState::OpenSent);
    let mut connection = Connection {
        peer,
        wanted,
        stream,
        local,
        phase: Phase::OpenSent(open),
        tables: Vec::new(),
        behind: false,
        unreported: false,
        heard: Instant::now(),
        next_keepalive: None,
    };
    let ended = connection.serve().await;
    let reason = match &ended {
        Ok(code) => code.map(Into::into),
        Err(failure) => failure.reply(),
    };
    if let Some(reason) = reason {
        tokio::spawn(connection.stream.close(reason));
    }
    ended.map(drop)
}

impl Connection<'_> {
    /// Returns what the peer is to be told, if it is not to keep the routes.
    async fn serve(&mut self) -> Result<Option<Code>, Failure> {
        loop {
            self.speak().map_err(|cause| self.lost(cause))?;
            let alarm =
                self.hold().map(|hold| self.heard + hold).into_iter().chain(self.next_keepalive).min();
            tokio::select! {
                            // First, so that End-of-RIB follows the newest table.
                            biased;
                            change = self.peer.change(&self.wanted) => match change {
                                Change::Routes(wanted) => {
            (self.wanted, self.behind) = (wanted, matches!(self.phase, Phase::Established(_)));
            }
                                Change::Settings { graceful: true } if self.peer_keeps_routes() => return Ok(None),
                                Change::Settings { .. } => return Ok(Some(Code::RECONFIGURED)),
                                Change::Removed => return Ok(Some(Code::DECONFIGURED)),
                            },
                            ready = self.stream.ready(self.behind) => ready.map_err(|cause| self.lost(cause))?,
                            () = sleep_until(alarm.unwrap_or(self.heard)), if alarm.is_some() => {}
                        }
            self.listen()?;
        }
    }

    fn peer_keeps_routes(&self) -> bool {
        !matches!(self.phase, Phase::Established(Terms { graceful_restart: false, .. }))
    }

    fn hold(&self) -> Option<Duration> {
        match &self.phase {
            Phase::OpenSent(_) => Some(OPENING),
            Phase::OpenConfirm(terms) => terms.hold.or(Some(OPENING)),
            Phase::Established(terms) => terms.hold,
        }
    }

    fn lost(&self, cause: io::Error) -> Failure {
        Failure::Lost { cause, state: self.peer.state(), local: self.local }
    }

    fn listen(&mut self) -> Result<(), Failure> {
        self.stream.receive().map_err(|cause| self.lost(cause))?;
        while let Some(message) = self.stream.next().map_err(Failure::Malformed)? {
            self.heard = Instant::now();
            self.take(message)?;
        }
        match self.hold() {
            Some(hold) if self.heard.elapsed() >= hold => Err(Failure::Silent { seconds: hold.as_secs() }),
            _ => Ok(()),
        }
    }

    fn take(&mut self, message: Message) -> Result<(), Failure> {
        let out_of_turn = |code: Code| Err(Failure::Malformed(code.into()));
        match (&self.phase, message) {
            (_, Message::Notification(said)) => return Err(Failure::Told(said)),
            (Phase::OpenSent(ours), Message::Open(theirs)) => {
                let terms = Terms::agree(&self.wanted.settings, ours, &theirs)?;
                self.next_keepalive =
                    Some(self.heard + terms.keepalive.unwrap_or(CONFIRMATION).min(CONFIRMATION));
                self.phase = Phase::OpenConfirm(terms);
                self.peer.enter(SessionState::OpenConfirm);
            }
            (Phase::OpenConfirm(terms), Message::Keepalive) => self.establish(terms.clone()),
            (Phase::Established(_), Message::Keepalive | Message::Update) => {}
            (Phase::Established(_), Message::RouteRefresh(family)) => {
                for table in self.tables.iter_mut().filter(|table| Some(table.family) == family) {
                    (table.refresh, self.behind) = (true, true);
                }
            }
            (Phase::OpenSent(_), _) => return out_of_turn(Code::UNEXPECTED_IN_OPEN_SENT),
            (Phase::OpenConfirm(_), _) => return out_of_turn(Code::UNEXPECTED_IN_OPEN_CONFIRM),
            (Phase::Established(_), _) => return out_of_turn(Code::UNEXPECTED_IN_ESTABLISHED),
        }
        Ok(())
    }

    fn establish(&mut self, terms: Terms) {
        let out = &mut self.stream.output;
        wire::keepalive(out);
        self.tables = terms.families.iter().copied().map(Table::new).collect();
        self.tables.iter_mut().for_each(|table| table.update(out, &self.wanted, &terms, self.local));
        terms.families.iter().for_each(|&family| wire::end_of_rib(out, family));
        self.next_keepalive = terms.keepalive.map(|pace| Instant::now() + pace);
        self.peer.established(terms.graceful_restart);
        (self.phase, self.unreported) = (Phase::Established(terms), true);
    }

    /// Nothing is added to what the peer has yet to take, so the output is never more than one table.
    fn speak(&mut self) -> io::Result<()> {
        let (now, out) = (Instant::now(), &mut self.stream.output);
        let (Phase::OpenConfirm(terms) | Phase::Established(terms)) = &self.phase else {
            return self.stream.send();
        };
        if out.is_empty() && std::mem::take(&mut self.behind) {
            self.tables.iter_mut().for_each(|table| table.update(out, &self.wanted, terms, self.local));
            self.unreported = true;
        }
        if self.next_keepalive.is_some_and(|due| due <= now) {
            self.next_keepalive = terms.keepalive.map(|pace| now + pace);
            if out.is_empty() {
                wire::keepalive(out);
            }
        }
        self.stream.send()?;
        if self.stream.output.is_empty() && std::mem::take(&mut self.unreported) {
            let unsent =
                self.wanted.routes.keys().filter(|prefix| !self.tables.iter().any(|table| table.has(prefix)));
            self.peer.sent(self.tables.iter().flat_map(Table::prefixes).collect(), unsent.copied().collect());
        }
        Ok(())
    }
}
