//! The whole proxy, between a client and a backend in a network namespace with no way out. hyper reads the
//! same bytes by itself, and is the oracle.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::sched::{CloneFlags, unshare};
use parking_lot::Mutex;
use podwire_compile::http::HttpCompiler;
use podwire_model::http::options::{HashScheme, Users};
use podwire_model::http::{BackendKey, BackendPort, Door, Listener, normalise};
use podwire_model::settings::Settings;
use podwire_model::{Kind, ObjectName};
use podwire_proxy::{Config, Proxy};
use podwire_source::manifests::{self, Input};
use podwire_source::wire;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{self, Runtime};

use crate::inputs::files;

const PORT: u16 = 8080;
/// Follows each input, so that the proxy hangs up when it has answered all.
const LAST: &[u8] = b"GET /last HTTP/1.1\r\nHost: plain\r\nConnection: close\r\n\r\n";
const PASSWORD: &str = "open sesame";
/// Whatever is shorter fits the proxy's buffers, in however many pieces it comes.
const SMALL: usize = 16 * 1024;

type Seen = Arc<Mutex<Vec<(Parts, Bytes)>>>;

struct Rig {
    runtime: Runtime,
    proxy: Proxy,
    compiler: Mutex<HttpCompiler>,
    /// By the names of their Services.
    backends: [(&'static str, SocketAddr); 2],
    /// The whole requests that `web` got.
    seen: Seen,
    /// The pieces that `raw` answers with.
    answer: Arc<Mutex<Vec<Vec<u8>>>>,
}

static RIG: LazyLock<Rig> = LazyLock::new(|| {
    unshare(CloneFlags::CLONE_NEWNET).expect("the proxy's targets need root; run them with ./dev test");
    let lo = std::process::Command::new("ip").args(["link", "set", "lo", "up"]).status();
    assert!(lo.expect("install iproute2").success());
    let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let [web, raw] = [(); 2].map(|()| runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
    let mut config = Config { threads: 1, access_log: Some(Box::new(std::io::sink())), ..Config::default() };
    (config.limits.stall, config.limits.idle) = (Duration::from_secs(5), Duration::from_secs(5));
    let mut settings = Settings::default();
    settings.ingress.take_over = vec!["nginx".into()];
    let rig = Rig {
        proxy: Proxy::start(config, &mut prometheus_client::registry::Registry::default()).unwrap(),
        compiler: HttpCompiler::new(&settings).into(),
        backends: [("web", web.local_addr().unwrap()), ("raw", raw.local_addr().unwrap())],
        seen: Seen::default(),
        answer: Arc::default(),
        runtime,
    };
    rig.runtime.spawn(serve_web(web, rig.seen.clone()));
    rig.runtime.spawn(serve_raw(raw, rig.answer.clone()));
    let text = String::from_utf8(files("fuzz/samples/proxy.yaml").concat()).unwrap();
    for object in manifests::documents(&Input::new("proxy.yaml", text)).unwrap() {
        rig.put(Kind::deserialize(&object["kind"]).unwrap(), &object);
    }
    rig
});

impl Rig {
    fn put(&self, kind: Kind, object: &serde_json::Value) {
        let mut compiler = self.compiler.lock();
        wire::convert(kind, object).into_iter().for_each(|change| compiler.apply(change));
        compiler.compile();
        let mut tables = compiler.tables().clone();
        tables.listeners.clear();
        tables.listeners.insert(PORT, Listener { door: Door::Ingress, tls: false, public_port: 80 });
        for (name, address) in self.backends {
            let key = BackendKey { service: ObjectName::new("default", name), port: BackendPort::Number(80) };
            tables.backends.insert(key, [address][..].into());
        }
        assert!(self.proxy.set(Arc::new(tables)).is_empty());
    }
}

async fn serve_web(listener: TcpListener, seen: Seen) {
    while let Ok((stream, _)) = listener.accept().await {
        let seen = seen.clone();
        tokio::spawn(async move {
            let error = read_requests(stream, seen).await.err();
            assert!(!error.as_ref().is_some_and(|it| it.is_parse() && !it.is_parse_too_large()), "{error:?}");
        });
    }
}

async fn read_requests(stream: impl AsyncRead + AsyncWrite + Unpin, seen: Seen) -> hyper::Result<()> {
    let note = |request: Request<Incoming>| async {
        let (head, body) = request.into_parts();
        if let Ok(body) = body.collect().await {
            seen.lock().push((head, body.to_bytes()));
        }
        Ok::<_, Infallible>(Response::new(String::new()))
    };
    let mut server = hyper::server::conn::http1::Builder::new();
    server.half_close(true).max_headers(200).serve_connection(TokioIo::new(stream), service_fn(note)).await
}

async fn serve_raw(listener: TcpListener, answer: Arc<Mutex<Vec<Vec<u8>>>>) {
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let pieces = answer.lock().clone();
        answer_raw(stream, pieces).await;
    }
}

async fn answer_raw(mut stream: impl AsyncRead + AsyncWrite + Unpin, pieces: Vec<Vec<u8>>) {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && stream.read_buf(&mut head).await.is_ok_and(|length| length > 0) {}
    for (index, piece) in pieces.iter().enumerate() {
        // Gives the proxy time to read each by itself. If it does not, less is tested, and nothing fails.
        std::thread::sleep(Duration::from_micros(if index == 0 { 0 } else { 200 }));
        _ = stream.write_all(piece).await;
    }
}

/// From a new address each time, so that no input meets the rate limits or the late requests of another.
async fn connect() -> (TcpStream, String) {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let address = Ipv4Addr::from_bits(0x7f01_0000 + NEXT.fetch_add(1, Ordering::Relaxed) % 0xf0_0000);
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((address, 0).into()).unwrap();
    (socket.connect((Ipv4Addr::LOCALHOST, PORT).into()).await.unwrap(), address.to_string())
}

/// The backend gets no request that the client did not send, and none that claims another's address.
pub fn request(bytes: &[u8]) -> bool {
    RIG.runtime.block_on(async {
        let (bytes, sent) = ([bytes, LAST].concat(), Seen::default());
        let (mut near, far) = duplex(usize::MAX);
        near.write_all(&bytes).await.and(near.shutdown().await).unwrap();
        _ = read_requests(far, sent.clone()).await;
        let sent = std::mem::take(&mut *sent.lock());

        let (mut stream, address) = connect().await;
        let (mut reader, mut writer) = stream.split();
        let send = async {
            _ = writer.write_all(&bytes).await;
            if sent.last().is_none_or(|(head, _)| head.uri != "/last") {
                _ = writer.shutdown().await;
            }
        };
        let mut answers = tokio::io::sink();
        _ = tokio::join!(send, tokio::io::copy(&mut reader, &mut answers));

        let (mut sent, mut passed) = (sent.iter(), 0);
        for (head, body) in std::mem::take(&mut *RIG.seen.lock()) {
            let all = |name: &str| Vec::from_iter(head.headers.get_all(name).iter().map(|it| it.as_bytes()));
            assert!(matches!(all("x-real-ip")[..], [one] if one.starts_with(b"127.")), "{head:?}");
            assert_eq!(all("x-forwarded-for"), all("x-real-ip"));
            assert!(["forwarded", "keep-alive", "x_real_ip"].iter().all(|it| all(it).is_empty()), "{head:?}");
            assert!(all("content-length").len() + all("transfer-encoding").len() <= 1, "{head:?}");
            assert_eq!(normalise(head.uri.path()).as_deref(), Ok(head.uri.path()));
            if all("x-real-ip") == [address.as_bytes()] {
                assert!(sent.any(|it| it.0.method == head.method && it.1 == body), "{head:?} {body:?}");
                passed += 1;
            }
        }
        passed > 1
    })
}

/// Nothing unless a whole response came.
async fn fetch(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: http::request::Builder,
) -> Option<(StatusCode, Bytes)> {
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = client.max_headers(200).handshake(TokioIo::new(stream)).await.ok()?;
    tokio::spawn(connection);
    let response = sender.send_request(request.body(String::new()).unwrap()).await.ok()?;
    Some((response.status(), response.into_body().collect().await.ok()?.to_bytes()))
}

/// The client gets what the backend said, or else no whole response, however the bytes are cut up.
pub fn response(bytes: &[u8]) -> bool {
    RIG.runtime.block_on(async {
        let request = || Request::get("/").header("host", "raw");
        let through = async |pieces: usize| {
            *RIG.answer.lock() = bytes.chunks(bytes.len() / pieces + 1).map(Vec::from).collect();
            fetch(connect().await.0, request()).await.filter(|(status, _)| *status != StatusCode::BAD_GATEWAY)
        };
        let (whole, cut) = (through(1).await, through(2 + bytes.len() % 3).await);
        assert!(whole == cut || bytes.len() > SMALL, "{whole:?}, but in pieces {cut:?}");
        let (near, far) = duplex(usize::MAX);
        let (direct, ()) = tokio::join!(fetch(near, request()), answer_raw(far, vec![bytes.into()]));
        // A line may end in a bare LF (RFC 9112, 2.2), which hyper refuses among trailers.
        let lenient = direct.is_none() && bytes.windows(2).any(|it| it[0] != b'\r' && it[1] == b'\n');
        assert!(whole.is_none() || whole == direct || lenient, "{whole:?}, but hyper reads {direct:?}");
        whole.is_some()
    })
}

/// Whatever the file holds, a wrong password opens nothing.
pub fn htpasswd(bytes: &[u8]) -> bool {
    let costly = Users::read(bytes).decoy().is_some_and(|hash| match hash.scheme {
        HashScheme::Bcrypt => !hash.text.contains("$04$"),
        HashScheme::ShaCrypt => hash.text.contains("rounds=") && !hash.text.contains("$rounds=1000$"),
        _ => false,
    });
    if costly {
        return false;
    }
    let data = json!({"auth": BASE64_STANDARD.encode(bytes)});
    RIG.put(Kind::Secret, &json!({"metadata": {"name": "users"}, "data": data}));
    let opens = |password: &str| {
        let credentials = format!("Basic {}", BASE64_STANDARD.encode(format!("a:{password}")));
        let request = Request::get("/").header("host", "locked").header("authorization", credentials);
        let answer = RIG.runtime.block_on(async { fetch(connect().await.0, request).await });
        RIG.seen.lock().clear();
        answer.unwrap().0 == StatusCode::OK
    };
    // Too long for a mutation to come upon, and never compared with anything that libFuzzer could learn from.
    let wrong = format!("{:x}", rand::random::<u128>());
    assert!(!opens(&wrong));
    opens(PASSWORD)
}
