//! The access log: lines of JSON, which workers gather and a thread of its own writes.
//!
//! When the reader is too slow, lines are dropped and counted. No request waits for it.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::mpsc::TrySendError::{Disconnected, Full};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;

/// Longer text is cut.
const LONGEST_FIELD: usize = 1024;
const BATCH: usize = 32 * 1024;
const WAITING_BATCHES: usize = 128;
/// For the last lines, when the proxy ends.
const LAST_WRITE: Duration = Duration::from_secs(2);

/// Fields, each with a comma before it.
pub(crate) struct Line(Vec<u8>);

impl Line {
    pub fn new() -> Line {
        Line(Vec::with_capacity(512))
    }

    #[inline]
    fn key(&mut self, key: &str) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    /// Comes out as printable ASCII, whatever it holds.
    #[inline]
    pub fn text(&mut self, key: &str, text: &[u8]) {
        self.key(key);
        quote(&text[..text.len().min(LONGEST_FIELD)], &mut self.0);
    }

    /// For the proxy's own words, which need no escapes.
    #[inline]
    pub fn word(&mut self, key: &str, word: &[u8]) {
        self.key(key);
        self.0.push(b'"');
        self.0.extend_from_slice(word);
        self.0.push(b'"');
    }

    /// The formatter takes several times as long.
    pub fn address(&mut self, key: &str, address: SocketAddr) {
        let SocketAddr::V4(address) = address else { return self.word(key, address.to_string().as_bytes()) };
        self.key(key);
        for (before, octet) in b"\"...".iter().zip(address.ip().octets()) {
            self.0.push(*before);
            self.0.extend_from_slice(itoa::Buffer::new().format(octet).as_bytes());
        }
        self.0.push(b':');
        self.0.extend_from_slice(itoa::Buffer::new().format(address.port()).as_bytes());
        self.0.push(b'"');
    }

    #[inline]
    pub fn number(&mut self, key: &str, number: u64) {
        self.key(key);
        self.0.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
}

fn quote(text: &[u8], line: &mut Vec<u8>) {
    // A table, since every byte of every request's line is looked up.
    const ESCAPED: [bool; 256] = {
        let (mut escaped, mut byte) = ([true; 256], b' ');
        while byte < 0x7f {
            escaped[byte as usize] = matches!(byte, b'"' | b'\\');
            byte += 1;
        }
        escaped
    };
    let is_escaped = |byte: &u8| ESCAPED[usize::from(*byte)];
    line.push(b'"');
    if text.iter().fold(false, |any, byte| any | is_escaped(byte)) {
        for byte in text {
            if is_escaped(byte) { _ = write!(line, "\\u{byte:04x}") } else { line.push(*byte) }
        }
    } else {
        line.extend_from_slice(text);
    }
    line.push(b'"');
}

/// One worker's lines that are not yet handed to the writer.
#[derive(Clone)]
pub(crate) struct Log {
    batch: Vec<u8>,
    /// The millisecond of the last line, and how a line of that time begins.
    opening: (u128, String),
    writer: SyncSender<Vec<u8>>,
    dropped: Counter,
}

/// Dropping it waits a little for the thread, which ends after the last [`Log`].
pub(crate) struct Writer(parking_lot::Mutex<Receiver<()>>);

pub(crate) fn start(mut out: Box<dyn Write + Send>, dropped: Counter) -> io::Result<(Log, Writer)> {
    let (writer, batches) = sync_channel::<Vec<u8>>(WAITING_BATCHES);
    let (running, ended) = channel();
    let log = Log { batch: Vec::new(), opening: Default::default(), writer, dropped: dropped.clone() };
    thread::Builder::new().name("access-log".into()).spawn(move || {
        let _running = running;
        for batch in batches {
            if out.write_all(&batch).and_then(|()| out.flush()).is_err() {
                dropped.inc_by(lines(&batch));
            }
        }
    })?;
    Ok((log, Writer(ended.into())))
}

fn lines(batch: &[u8]) -> u64 {
    batch.iter().filter(|&&byte| byte == b'\n').count() as u64
}

impl Log {
    pub fn add(&mut self, line: &Line) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        if now != self.opening.0 {
            let time = Timestamp::from_millisecond(now as i64).unwrap_or_default();
            self.opening = (now, format!("{{\"time\":\"{time:.3}\""));
        }
        if self.batch.len() + self.opening.1.len() + line.0.len() + 2 > BATCH {
            self.flush();
        }
        if self.batch.is_empty() {
            self.batch.reserve(BATCH);
        }
        self.batch.extend_from_slice(self.opening.1.as_bytes());
        self.batch.extend_from_slice(&line.0);
        self.batch.extend_from_slice(b"}\n");
    }

    pub fn flush(&mut self) {
        if !self.batch.is_empty()
            && let Err(Full(batch) | Disconnected(batch)) =
                self.writer.try_send(std::mem::take(&mut self.batch))
        {
            self.dropped.inc_by(lines(&batch));
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.0.get_mut().recv_timeout(LAST_WRITE);
    }
}
