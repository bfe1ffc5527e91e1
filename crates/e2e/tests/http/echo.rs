//! Backends that say who they are and what they were asked, in HTTP/1.1 or h2c. After an upgrade they return
//! all bytes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::net::{Ipv6Addr, TcpListener};
use std::thread;

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, HeaderValue, UPGRADE};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use serde_json::{Value, json};
use tokio::runtime::{self, Handle};

use crate::world::Pod;

pub struct Echo {
    pub runtime: Handle,
}

impl Echo {
    pub fn new() -> Result<Echo> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let echo = Echo { runtime: runtime.handle().clone() };
        thread::spawn(move || runtime.block_on(pending::<()>()));
        Ok(echo)
    }

    /// In both families, for as long as the pod has a network.
    pub fn serve(&self, pod: &Pod, port: u16, backend: &str) -> Result<()> {
        let listener = pod.network.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))?))?;
        listener.set_nonblocking(true)?;
        let _entered = self.runtime.enter();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let identity = json!({"backend": backend, "pod": pod.name});
        self.runtime.spawn(async move {
            while let Ok((stream, client)) = listener.accept().await {
                let mut identity = identity.clone();
                identity["client"] = json!(client.ip().to_canonical());
                let service = service_fn(move |request| answer(request, identity.clone()));
                let _ = stream.set_nodelay(true);
                tokio::spawn(async move {
                    let builder = Builder::new(TokioExecutor::new());
                    let _ = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
                });
            }
        });
        Ok(())
    }
}

async fn answer(
    mut request: Request<Incoming>,
    mut echo: Value,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let mut response = Response::default();
    if let Some(protocol) = request.headers().get(UPGRADE).cloned() {
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        response
            .headers_mut()
            .extend([(UPGRADE, protocol), (CONNECTION, HeaderValue::from_static("upgrade"))]);
        tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await?));
            anyhow::Ok(tokio::io::copy(&mut from, &mut to).await?)
        });
        return Ok(response);
    }
    let _ = request.body_mut().collect().await;
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let all = |name| Vec::from_iter(request.headers().get_all(name).iter().map(text)).join(",");
    let headers: BTreeMap<_, _> = request.headers().keys().map(|name| (name.as_str(), all(name))).collect();
    let (uri, host) = (request.uri(), request.headers().get(HOST).map(text));
    echo["method"] = request.method().as_str().into();
    echo["host"] = json!(host.or(uri.authority().map(ToString::to_string)));
    echo["path"] = json!(uri.path_and_query().map(ToString::to_string));
    echo["version"] = format!("{:?}", request.version()).into();
    echo["headers"] = json!(headers);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    *response.body_mut() = echo.to_string().into();
    Ok(response)
}
