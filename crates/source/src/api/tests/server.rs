//! A stand-in for an API server, through which a test answers each request by hand.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::api::request::{PROTOBUF, Pace};
use crate::api::stream::MAGIC;
use crate::api::{Api, Options};

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("nothing happened for a minute")
}

pub struct Server(TcpListener);

impl Server {
    pub async fn start() -> (Server, Api) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        let text = serde_json::json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "users": [{"name": "test", "user": {"token": "open-sesame"}}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("http://{}", listener.local_addr().unwrap()),
                "insecure-skip-tls-verify": true,
            }}],
        });
        std::fs::write(&kubeconfig, text.to_string()).unwrap();
        let options = Options { kubeconfig: Some(kubeconfig.path().into()), ..Options::default() };
        let mut config = crate::api::connect::configuration(options).await.unwrap();
        // Whatever the environment of the test says.
        config.proxy_url = None;
        let backoff = Duration::from_millis(5);
        let pace = Pace { first_backoff: backoff, longest_backoff: backoff, ..Pace::default() };
        (Server(listener), Api { pace, ..Api::new(config).unwrap() })
    }

    pub async fn next(&self) -> Exchange {
        let mut stream = BufReader::new(soon(self.0.accept()).await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
        }
        assert!(head.contains("authorization: Bearer open-sesame\r\n"), "{head}");
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await.unwrap();
        Exchange { request: head.split(" HTTP/").next().unwrap().into(), body, stream: stream.into_inner() }
    }

    /// The next request, which must be the list of Nodes with this query.
    pub async fn list(&self, query: &str) -> Exchange {
        let exchange = self.next().await;
        assert_eq!(exchange.request, format!("GET /api/v1/nodes?{query}"));
        exchange
    }

    /// The next request, which must watch Nodes from this version.
    pub async fn watch(&self, version: u32) -> Exchange {
        let exchange = self.next().await;
        let (request, seconds) = exchange.request.split_once("&timeoutSeconds=").expect(&exchange.request);
        assert_eq!(
            request,
            format!("GET /api/v1/nodes?watch=true&allowWatchBookmarks=true&resourceVersion={version}")
        );
        assert!((300..600).contains(&seconds.parse::<u32>().unwrap()));
        exchange
    }
}

/// The answer ends when this is dropped.
pub struct Exchange {
    pub request: String,
    pub body: Vec<u8>,
    stream: TcpStream,
}

impl Exchange {
    pub async fn head(mut self, code: u16, headers: &str) -> Exchange {
        self.send(format!("HTTP/1.1 {code} -\r\nconnection: close\r\n{headers}\r\n").as_bytes()).await;
        self
    }

    pub async fn begin(self) -> Exchange {
        self.head(200, &format!("content-type: {PROTOBUF}\r\n")).await
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub async fn answer(self, body: &[u8]) {
        self.begin().await.send(body).await;
    }

    pub async fn refuse(self, code: u16, message: &str) {
        self.head(code, "").await.send(&envelope(&status(code, message))).await;
    }
}

pub fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.as_ref().to_vec(), &mut bytes);
    bytes
}

fn envelope(content: &[u8]) -> Vec<u8> {
    [MAGIC, &field(1, field(1, "v1")), &field(2, content), &field(3, ""), &field(4, "")].concat()
}

pub const UID: &str = "01234567-89ab-cdef-0123-456789abcdef";

pub fn node(name: &str, version: u32) -> Vec<u8> {
    field(1, [field(1, name), field(5, UID), field(6, version.to_string())].concat())
}

pub fn status(code: u16, message: &str) -> Vec<u8> {
    let mut bytes = field(3, message);
    prost::encoding::uint32::encode(6, &code.into(), &mut bytes);
    bytes
}

pub fn list(version: u32, next_page: &str, items: &[Vec<u8>]) -> Vec<u8> {
    let mut content = field(1, [field(2, version.to_string()), field(3, next_page)].concat());
    content.extend(items.iter().flat_map(|item| field(2, item)));
    envelope(&content)
}

pub fn event(kind: &str, object: &[u8]) -> Vec<u8> {
    let event = [field(1, kind), field(2, field(1, envelope(object)))].concat();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}
