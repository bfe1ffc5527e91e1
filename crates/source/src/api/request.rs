//! One request: where it goes, how long it may take, and what a refusal means.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use tokio::time::{sleep, timeout};

use super::Api;
use super::error::{Error, Result, Rule, root_cause};
use super::stream::{self, Reader};

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
pub const JSON: &str = "application/json";
const MAX_RETRIES: u32 = 10;
const MAX_REFUSAL_BYTES: usize = 64 * 1024;

/// Every wait of the client.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// For an answer to begin, and for each further piece of a list.
    pub answer: Duration,
    /// For anything at all on a watch. The kernel finds a dead peer much sooner; this is for one that
    /// acknowledges and says nothing, and lets the server miss one of its bookmarks, which are due every minute.
    pub silence: Duration,
    pub first_backoff: Duration,
    pub longest_backoff: Duration,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace {
            answer: Duration::from_secs(30),
            silence: Duration::from_secs(130),
            first_backoff: Duration::from_millis(800),
            longest_backoff: Duration::from_secs(30),
        }
    }
}

/// For a part of a path, or a value in a query.
pub fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

impl Api {
    /// Starts a list or a watch, in all namespaces if `namespace` is empty. Parameters without a value are left out.
    pub(super) async fn open_in(
        &self,
        namespace: &str,
        rule: Rule,
        parameters: &[(&str, &str)],
        patience: Duration,
    ) -> Result<Reader> {
        let given = parameters.iter().filter(|(_, value)| !value.is_empty());
        let query =
            given.map(|(key, value)| format!("{key}={}", escaped(value))).collect::<Vec<_>>().join("&");
        let path = format!("{}?{query}", rule.path(namespace, ""));
        let (wanted, name) = if rule.is_custom() { (JSON, "JSON") } else { (PROTOBUF, "protobuf") };
        let response =
            self.send(rule, || Request::get(&path).header(ACCEPT, wanted).body(Body::empty())).await?;
        let format =
            response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or("untyped");
        if !format.starts_with(wanted) {
            return Err(Error::Malformed(format!("it is {format}, not {name}")));
        }
        Ok(Reader::new(response.into_body(), patience, rule.is_custom()))
    }

    pub(super) async fn open_watch(
        &self,
        namespace: &str,
        rule: Rule,
        fields: &str,
        version: &str,
    ) -> Result<Reader> {
        let seconds = rand::random_range(300..600).to_string();
        let parameters = [
            ("fieldSelector", fields),
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        self.open_in(namespace, rule, &parameters, self.pace.silence).await
    }

    pub(super) async fn write(&self, rule: Rule, path: &str, object: &serde_json::Value) -> Result<()> {
        let (method, format) = match rule.verb {
            "patch" => (Method::PATCH, "application/strategic-merge-patch+json"),
            _ => (Method::POST, JSON),
        };
        let request = || {
            let head = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, format);
            head.header(ACCEPT, PROTOBUF).body(Body::from(object.to_string().into_bytes()))
        };
        let response = self.send(rule, request).await?;
        // The write is done. Reading the rest only keeps the connection usable.
        let _ = Reader::new(response.into_body(), self.pace.answer, false).finish().await;
        Ok(())
    }

    pub(super) async fn send(
        &self,
        rule: Rule,
        request: impl Fn() -> http::Result<Request<Body>>,
    ) -> Result<Response<Body>> {
        let mut retries = 0..MAX_RETRIES;
        loop {
            let request = request().map_err(|error| Error::Malformed(error.to_string()))?;
            let response = timeout(self.pace.answer, self.client.send(request))
                .await
                .map_err(|_| self.unreachable(format!("silent for {:?}", self.pace.answer)))?
                .map_err(|error| self.unreachable(root_cause(&error)))?;
            if response.status().is_success() {
                return Ok(response);
            }
            let delay = retry_after(&response);
            let error = self.refusal(rule, response).await;
            match delay {
                Some(delay) if !error.is_version_lost() && retries.next().is_some() => {
                    sleep(delay.min(self.pace.longest_backoff)).await;
                }
                _ => return Err(error),
            }
        }
    }

    async fn refusal(&self, rule: Rule, response: Response<Body>) -> Error {
        let code = response.status().as_u16();
        let body =
            timeout(self.pace.answer, Limited::new(response.into_body(), MAX_REFUSAL_BYTES).collect()).await;
        let body = body.ok().and_then(|body| body.ok()).map(|body| body.to_bytes()).unwrap_or_default();
        let message = stream::status(&body)
            .map(|status| status.message)
            .or_else(|| serde_json::from_slice::<kube::core::Status>(&body).ok().map(|status| status.message))
            .unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned());
        Error::from_status(rule, code, &message)
    }

    pub(super) fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable { location: self.location(), cause }
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let busy = response.status() == 429 || response.status().is_server_error();
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    busy.then(|| Duration::from_secs(seconds))
}
