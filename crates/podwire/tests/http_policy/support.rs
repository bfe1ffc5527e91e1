//! Short ways to write HTTPPolicies and to send requests.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use podwire_model::settings::{HttpPolicySettings, Settings};

pub use crate::service_support::*;

pub const PUBLIC: &str = "{methods: [GET], paths: [{prefix: /public}, {exact: /}]}";

pub fn guarding(settings: Settings) -> Settings {
    Settings { http_policy: HttpPolicySettings { enabled: true }, ..settings }
}

pub fn guarded_lab(manifests: &[String]) -> Lab {
    lab().settings(guarding(Settings::default())).manifests(&manifests.concat()).start().unwrap()
}

/// For port 8080 of the pods `app: APP`, and named after them.
pub fn http_policy(app: &str, rules: &str) -> String {
    any_policy(app, &format!("podSelector: {{matchLabels: {{app: {app}}}}}, ports: [8080], rules: [{rules}]"))
}

pub fn any_policy(name: &str, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: podwire.io/v1alpha1, kind: HTTPPolicy, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
    )
}

pub fn from(app: &str) -> String {
    format!("from: [{{podSelector: {{matchLabels: {{app: {app}}}}}}}]")
}

pub fn port_of(pod: &Host, family: Family) -> SocketAddr {
    (pod.address(family), 8080).into()
}

/// One connection.
pub struct Client(pub BufReader<TcpStream>);

impl Client {
    #[track_caller]
    pub fn new(host: &Host, to: SocketAddr) -> Client {
        Client::try_new(host, to).unwrap()
    }

    pub fn try_new(host: &Host, to: SocketAddr) -> io::Result<Client> {
        host.run(|| TcpStream::connect_timeout(&to, PATIENCE)).map(Client::from)
    }

    pub fn write(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Up to the empty line.
    pub fn head(&mut self) -> io::Result<String> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(head)
    }

    /// `request` is a method and a target. Gives the status and the body.
    pub fn send(&mut self, request: &str) -> io::Result<(u16, String)> {
        self.0.get_mut().write_all(format!("{request} HTTP/1.1\r\nHost: lab\r\n\r\n").as_bytes())?;
        let head = self.head()?.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        (&mut self.0).take(length.unwrap_or(0)).read_to_string(&mut body)?;
        Ok((head[9..12].parse().unwrap(), body))
    }

    #[track_caller]
    pub fn status(&mut self, request: &str) -> u16 {
        self.send(request).unwrap().0
    }

    #[track_caller]
    pub fn answer(&mut self, request: &str) -> Answer {
        self.send(request).unwrap().1.parse().unwrap()
    }

    /// Waits for the other side to close or reset.
    pub fn ends(&mut self) -> bool {
        self.0
            .read_to_end(&mut Vec::new())
            .map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |_| true)
    }
}

impl From<TcpStream> for Client {
    fn from(stream: TcpStream) -> Client {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Client(BufReader::new(stream))
    }
}

/// The guard learns of a change a moment after the agent.
#[track_caller]
pub fn await_status(client: &Host, to: SocketAddr, request: &str, status: u16) {
    let ask = || Client::try_new(client, to).and_then(|mut it| it.send(request)).ok();
    eventually(&format!("{status} for {request} from {} to {to}", client.name), || {
        ask().filter(|it| it.0 == status)
    });
}

/// Runs a command against the first node's agent.
pub fn podwire(lab: &Lab, words: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podwire"));
    let output = command.args(words.split(' ')).arg("--socket").arg(lab.agent_socket(0)).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn await_flow(lab: &Lab, wanted: &str) {
    eventually(wanted, || podwire(lab, "flows --no-follow").contains(wanted).then_some(()));
}
