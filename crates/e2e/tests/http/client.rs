//! An HTTP/1.1 client that never retries, so that every failure shows.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use podwire_e2e::Netns;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(20);

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    /// The server's, in DER. Empty without TLS.
    pub certificate: Vec<u8>,
}

#[derive(Debug)]
pub struct Reply {
    pub version: String,
    pub status: u16,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    /// What the backend says that it got. Null if the proxy answered.
    pub echo: Value,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Who answered, or else the status.
    pub fn outcome(&self) -> Result<&str, u16> {
        self.echo["backend"].as_str().filter(|_| self.status == 200).ok_or(self.status)
    }
}

impl Connection {
    /// `tls` has the name that the certificate must be for.
    pub fn open(from: &Netns, to: SocketAddr, tls: Option<(&Arc<ClientConfig>, &str)>) -> Result<Connection> {
        let mut socket = from.run(|| Ok(TcpStream::connect_timeout(&to, PATIENCE)?)).context("connecting")?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        let Some((trust, name)) = tls else {
            return Ok(Connection { stream: BufReader::new(Box::new(socket)), certificate: Vec::new() });
        };
        let mut session = ClientConnection::new(trust.clone(), name.to_owned().try_into()?)?;
        session.complete_io(&mut socket).context("the handshake")?;
        let certificate = session.peer_certificates().context("no certificate")?[0].to_vec();
        Ok(Connection { stream: BufReader::new(Box::new(StreamOwned::new(session, socket))), certificate })
    }

    pub fn ask(&mut self, method: &str, host: &str, path: &str, headers: &[(&str, &str)]) -> Result<Reply> {
        let more: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        self.send(format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n").as_bytes())?;
        let first = self.line()?;
        let (version, rest) = first.split_once(' ').context("no status line")?;
        let (version, status) = (version.into(), rest.split(' ').next().unwrap_or_default().parse()?);
        let mut reply = Reply { version, status, headers: BTreeMap::new(), echo: Value::Null };
        while let Some((name, value)) = self.line()?.split_once(':') {
            reply.headers.insert(name.to_ascii_lowercase(), value.trim().into());
        }
        ensure!(reply.header("transfer-encoding").is_empty(), "the length was lost on the way: {reply:?}");
        let length = reply.header("content-length").parse().ok().filter(|_| method != "HEAD");
        let mut body = vec![0; length.unwrap_or(0)];
        self.stream.read_exact(&mut body)?;
        Ok(Reply { echo: serde_json::from_slice(&body).unwrap_or_default(), ..reply })
    }

    pub fn open_web_socket(&mut self, host: &str) -> Result<()> {
        let headers = [
            ("Connection", "Upgrade"),
            ("Upgrade", "websocket"),
            ("Sec-WebSocket-Version", "13"),
            ("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ=="),
        ];
        let reply = self.ask("GET", host, "/", &headers)?;
        ensure!(reply.status == 101, "no upgrade: {reply:?}");
        Ok(())
    }

    /// A text frame with a mask of zeros, which the backend returns as it is.
    pub fn bounce_frame(&mut self, text: &str) -> Result<()> {
        let frame = [&[0x81, 0x80 | u8::try_from(text.len())?, 0, 0, 0, 0], text.as_bytes()].concat();
        self.send(&frame)?;
        let mut returned = vec![0; frame.len()];
        self.stream.read_exact(&mut returned)?;
        ensure!(returned == frame, "the frame came back as {returned:?}");
        Ok(())
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.get_mut().write_all(bytes)?;
        Ok(self.stream.get_mut().flush()?)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.stream.read_line(&mut line)? > 0, "the connection was closed");
        Ok(line.trim_end().into())
    }
}
