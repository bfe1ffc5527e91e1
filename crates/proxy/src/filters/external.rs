//! Asks an outside service whether a request may pass. Whatever is not a yes is a no.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use hyper::body::Body as _;
use podwire_model::http::options::{ExternalAuth, Url};
use podwire_model::http::{BackendProtocol, Request as _};
use tokio::time::timeout;

use super::resolve::Resolver;
use super::template::escape_all;
use super::{Stop, Visit};
use crate::body::Body;
use crate::inbound::Inbound;
use crate::upstream::Peer;

/// As in ingress-nginx.
const NO_ANSWER: StatusCode = StatusCode::INTERNAL_SERVER_ERROR;
/// Each question adds one, which ends the loop when `auth-url` leads back to a route that it guards.
const SENT_FROM: HeaderName = HeaderName::from_static("x-sent-from");
const MOST_NESTED: usize = 3;
/// An answer's body is read only so that its connection can be used again.
const DISCARDING: Duration = Duration::from_millis(50);

/// Gives the headers that the service vouches for, and adds its cookies to `cookies`.
pub(super) async fn ask(
    auth: &ExternalAuth,
    visit: &Visit<'_>,
    names: &Resolver,
    cookies: &mut Vec<HeaderValue>,
) -> Result<HeaderMap, Stop> {
    let (answer, mut body) = call(auth, visit, names).await?.into_parts();
    let discard = async { while let Some(Ok(_)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {} };
    let _ = timeout(DISCARDING, discard).await;

    let all = |name| answer.headers.get_all(name).into_iter().cloned();
    cookies.extend(all(SET_COOKIE));
    match (answer.status, &auth.signin) {
        (status, _) if status.is_success() => {
            let listed = |name: &HeaderName| auth.response_headers.iter().any(|it| it == name.as_str());
            let vouched = answer.headers.iter().filter(|(name, _)| listed(name));
            Ok(vouched.map(|(name, value)| (name.clone(), value.clone())).collect())
        }
        (StatusCode::UNAUTHORIZED, Some(signin)) => {
            Err(Stop::redirect(302, sign_in_at(signin, auth, visit)?))
        }
        (StatusCode::UNAUTHORIZED, None) => Err(all(WWW_AUTHENTICATE)
            .fold(answer.status.into(), |stop: Stop, it| stop.with(WWW_AUTHENTICATE, it))),
        (StatusCode::FORBIDDEN, _) => Err(answer.status.into()),
        _ => Err(NO_ANSWER.into()),
    }
}

async fn call(
    auth: &ExternalAuth,
    visit: &Visit<'_>,
    names: &Resolver,
) -> Result<Response<Body>, StatusCode> {
    let tls = auth.url.tls.unwrap_or(visit.client.listener.tls);
    let host = auth.url.host.as_deref().unwrap_or(visit.request.host());
    let port = auth.url.port.unwrap_or(if tls { 443 } else { 80 });
    let mut question = question(auth, visit, host)?;

    let timeouts = visit.route.options.timeouts;
    let addresses = timeout(Duration::from_secs(timeouts.connect.into()), names.addresses(host)).await;
    let addresses =
        Vec::from_iter(addresses.or(Err(NO_ANSWER))?.into_iter().map(|it| SocketAddr::new(it, port)));
    let mut turns = 0;
    let choose = || {
        // The first that has not just failed, and then the others.
        let preferred = addresses.get(turns % addresses.len().max(1)).copied();
        turns += 1;
        let address = visit.worker.balancer.endpoint(&addresses, preferred)?;
        Some(Peer {
            address,
            protocol: BackendProtocol { http2: false, tls },
            server_name: tls.then(|| host.into()),
        })
    };
    visit.worker.send(&mut question, timeouts, choose).await.or(Err(NO_ANSWER))
}

/// The client's headers without its body, and what the client cannot forge about its request.
fn question(auth: &ExternalAuth, visit: &Visit<'_>, host: &str) -> Result<Inbound, StatusCode> {
    let request = &*visit.request;
    let mut headers = request.headers.clone();
    if headers.get_all(SENT_FROM).iter().count() >= MOST_NESTED {
        return Err(NO_ANSWER);
    }
    headers.append(SENT_FROM, HeaderValue::from_static("podwire"));
    let method = Method::try_from(auth.method.as_str()).or(Err(NO_ANSWER))?;
    match method {
        Method::POST | Method::PUT | Method::PATCH => headers.insert(CONTENT_LENGTH, 0.into()),
        _ => headers.remove(CONTENT_LENGTH),
    };
    for (name, value) in [
        (HOST, auth.url.port.map_or(host.into(), |port| format!("{host}:{port}"))),
        (HeaderName::from_static("x-original-url"), visit.url()),
        (HeaderName::from_static("x-original-uri"), request.target.to_string()),
        (HeaderName::from_static("x-original-method"), request.method.to_string()),
        (HeaderName::from_static("x-auth-request-redirect"), request.target.to_string()),
    ] {
        headers.insert(name, value.try_into().or(Err(StatusCode::BAD_REQUEST))?);
    }
    let mut question = Inbound::bodiless(method, Default::default(), headers);
    question.set_target(&visit.fill(&auth.url.target)?)?;
    Ok(question)
}

fn sign_in_at(signin: &Url, auth: &ExternalAuth, visit: &Visit<'_>) -> Result<String, StatusCode> {
    let mut location = visit.locate(signin)?;
    if let Some(parameter) = &auth.return_parameter {
        location += &format!("{}{parameter}=", if location.contains('?') { '&' } else { '?' });
        escape_all(&mut location, &visit.url());
    }
    Ok(location)
}
