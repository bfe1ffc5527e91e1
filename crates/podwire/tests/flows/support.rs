//! Runs the command, and waits for what it should print.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, UdpSocket};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use crate::services::*;

pub const PODWIRE: &str = env!("CARGO_BIN_EXE_podwire");

pub fn flows(lab: &Lab, node: usize, words: &str) -> Command {
    let mut command = Command::new(PODWIRE);
    command.arg("flows").args(words.split_whitespace()).arg("--socket").arg(lab.agent_socket(node));
    command
}

/// What the agent has kept, as the command prints it.
#[track_caller]
pub fn kept(lab: &Lab, node: usize, words: &str) -> String {
    let output = flows(lab, node, words).arg("--no-follow").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn parse(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits for a line that ends so, where the time and the count of repeats are left out.
#[track_caller]
pub fn expect_line(text: impl Fn() -> String, wanted: &str) {
    let is_count = |word: &&str| word.strip_prefix('x').is_some_and(|count| count.parse::<u64>().is_ok());
    let plain =
        |line: &str| line.split_whitespace().filter(|word| !is_count(word)).collect::<Vec<_>>().join(" ");
    let began = Instant::now();
    loop {
        let text = text();
        if text.lines().any(|line| plain(line).ends_with(wanted)) {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "no line ends with {wanted:?}:\n{text}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn expect(lab: &Lab, node: usize, wanted: &str) {
    expect_line(|| kept(lab, node, ""), wanted);
}

/// One datagram, whatever becomes of it.
pub fn send(host: &Host, to: impl Into<SocketAddr>) {
    let to = to.into();
    let _ = udp_socket(host, Family::of(to.ip())).send_to(b"?", to);
}

pub fn udp_socket(host: &Host, family: Family) -> UdpSocket {
    host.run(|| UdpSocket::bind((family.unspecified(), 0))).unwrap()
}

/// A TCP reset from port 1000 to port 80, which belongs to no connection.
pub fn send_stray(host: &Host, to: std::net::IpAddr) {
    send_raw(host, 6, to, &[3, 232, 0, 80, 0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x04, 0, 0, 0, 0, 0, 0]);
}

/// A command that goes on, with all that it has printed.
pub struct Follower {
    pub child: Child,
    streams: [Arc<Mutex<String>>; 2],
}

impl Follower {
    /// Returns once it follows.
    pub fn start(command: Command) -> Follower {
        let mut follower = Follower::unread(command);
        follower.begin_reading();
        follower
    }

    pub fn unread(mut command: Command) -> Follower {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let streams = [Arc::default(), collect(child.stderr.take().unwrap())];
        let follower = Follower { child, streams };
        let began = Instant::now();
        while !follower.news().contains("following") {
            assert!(began.elapsed() < PATIENCE, "it does not follow: {}", follower.news());
            std::thread::sleep(Duration::from_millis(10));
        }
        follower
    }

    pub fn begin_reading(&mut self) {
        self.streams[0] = collect(self.child.stdout.take().unwrap());
    }

    pub fn text(&self) -> String {
        self.streams[0].lock().unwrap().clone()
    }

    /// Standard error.
    pub fn news(&self) -> String {
        self.streams[1].lock().unwrap().clone()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn collect(stream: impl Read + Send + 'static) -> Arc<Mutex<String>> {
    let text = Arc::<Mutex<String>>::default();
    let shared = text.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(stream).lines().map_while(Result::ok) {
            shared.lock().unwrap().push_str(&(line + "\n"));
        }
    });
    text
}
