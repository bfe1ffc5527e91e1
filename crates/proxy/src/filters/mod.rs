//! What annotations do to a request and its response.

mod affinity;
mod basic;
mod bucket;
mod canary;
mod cors;
mod external;
mod hashes;
mod limits;
mod resolve;
mod template;

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::Arc;

use http::header::{AUTHORIZATION, COOKIE, LOCATION, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use podwire_model::http::options::{Options, Piece, Template, Url};
use podwire_model::http::{Action, HttpTables, Request as _, Route};

use self::affinity::Pin;
use crate::body::{Body, answer};
use crate::forwarded::Client;
use crate::inbound::Inbound;
use crate::worker::Worker;

/// What outlives a request and a version of the tables. All threads share it, and all of it is bounded.
#[derive(Default)]
pub(crate) struct Filters {
    limits: limits::Limiter,
    passwords: Arc<basic::Passwords>,
    names: resolve::Resolver,
}

/// A request that has its route and its forwarded headers.
pub(crate) struct Visit<'a> {
    pub worker: &'a Worker,
    pub tables: &'a HttpTables,
    pub route: &'a Arc<Route>,
    pub client: &'a Client,
    pub request: &'a mut Inbound,
}

/// Lets a request go on. It is dropped when the response, or the WebSocket, ends.
#[derive(Default)]
pub(crate) struct Passage {
    route: Option<Arc<Route>>,
    pin: Option<Pin>,
    cors: Option<cors::Grant>,
    /// From the service of `auth-url`.
    cookies: Vec<HeaderValue>,
    _seat: Option<limits::Seat>,
}

/// The answer that ends a request here.
struct Stop(Box<Response<Body>>);

impl Filters {
    /// Asked for every request. Only if it holds is anything else here called.
    pub fn wanted(route: &Route, client: &Client) -> bool {
        // Every field is named, so that a new one cannot be forgotten.
        let Options {
            body_limit: _,
            timeouts: _,
            redirect_to_tls,
            allowed,
            denied,
            limits,
            cors,
            app_root,
            redirect,
            basic_auth,
            external_auth,
            affinity,
            canary,
            rewrite,
            headers,
            tls_as_client,
        } = &*route.options;
        (if client.listener.tls { *tls_as_client } else { *redirect_to_tls })
            || allowed.is_some()
            || !denied.is_empty()
            || limits.is_some()
            || cors.is_some()
            || app_root.is_some()
            || redirect.is_some()
            || basic_auth.is_some()
            || external_auth.is_some()
            || affinity.is_some()
            || canary.is_some()
            || rewrite.is_some()
            || !headers.is_empty()
    }

    pub async fn on_request(&self, mut visit: Visit<'_>) -> ControlFlow<Response<Body>, Passage> {
        let mut passage = Passage::default();
        match self.admit(&mut visit, &mut passage).await.and_then(|()| steer(&mut visit, &mut passage)) {
            Ok(()) => ControlFlow::Continue(passage),
            Err(Stop(mut response)) => {
                passage.on_response(response.headers_mut(), None);
                ControlFlow::Break(*response)
            }
        }
    }

    async fn admit(&self, visit: &mut Visit<'_>, passage: &mut Passage) -> Result<(), Stop> {
        let options = &*visit.route.options;
        if options.redirect_to_tls && !visit.client.listener.tls {
            let url = Url { tls: Some(true), target: Template(vec![Piece::Target]), ..Url::default() };
            return Err(Stop::redirect(308, visit.locate(&url)?));
        }
        if !options.admits(visit.client.address) {
            return Err(StatusCode::FORBIDDEN.into());
        }
        passage.cors = cors::Grant::new(&visit.route.options, &visit.request.headers);
        if let Some(limits) = &options.limits {
            passage._seat = self.limits.admit(&visit.route.origin.name, visit.client.address, limits)?;
        }
        // A browser sends no credentials with a preflight.
        if visit.request.method == Method::OPTIONS && passage.cors.as_ref().is_some_and(cors::Grant::allows) {
            return Err(StatusCode::NO_CONTENT.into());
        }
        if let Some((status, url)) = options.redirect.as_deref() {
            return Err(Stop::redirect(*status, visit.locate(url)?));
        }
        if let Some(root) = options.app_root.as_ref().filter(|_| visit.request.path() == "/") {
            let url = Url { target: Template(vec![Piece::Text(root.clone())]), ..Url::default() };
            return Err(Stop::redirect(302, visit.locate(&url)?));
        }
        if let Some(auth) = &options.basic_auth {
            self.passwords.check(auth, visit.client.address, &visit.request.headers).await?;
        }
        let vouched = match &options.external_auth {
            Some(auth) => external::ask(auth, visit, &self.names, &mut passage.cookies).await?,
            None => HeaderMap::new(),
        };
        let headers = &mut visit.request.headers;
        if options.basic_auth.is_some() {
            headers.remove(AUTHORIZATION);
        }
        for name in options.external_auth.iter().flat_map(|auth| &auth.response_headers) {
            // Many servers read the two alike. Names with `_` never come from a client.
            headers.remove(name.replace('_', "-").as_str());
        }
        headers.extend(vouched);
        Ok(())
    }

    /// Nothing here belongs to one version of the tables, so that a change of routes resets no limit.
    pub fn retain(&self, _tables: &HttpTables) {}
}

/// Chooses the backend of a request that was let in, and gives the request its final form.
fn steer(visit: &mut Visit<'_>, passage: &mut Passage) -> Result<(), Stop> {
    let options = &*visit.route.options;
    passage.pin = options.affinity.as_ref().map(|affinity| Pin::new(affinity, visit));
    passage.route = options.canary.as_ref().and_then(|it| canary::choose(it, visit, passage.pin.as_ref()));
    if options.tls_as_client && visit.client.listener.tls {
        let mut route = Route::clone(passage.route.as_ref().unwrap_or(visit.route));
        if let Action::Forward(shares) = &mut route.action {
            shares.iter_mut().for_each(|share| share.protocol.tls = true);
        }
        passage.route = Some(route.into());
    }
    if let Some(template) = &options.rewrite {
        let target = visit.rewritten(template)?;
        visit.request.set_target(&target)?;
    }
    for (name, value) in &options.headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name.as_str()), value.try_into()) {
            visit.request.headers.insert(name, value);
        }
    }
    Ok(())
}

impl Passage {
    /// A route whose action is taken instead.
    pub fn route(&self) -> Option<&Arc<Route>> {
        self.route.as_ref()
    }

    /// The endpoint to use, unless it has just proved unreachable.
    pub fn endpoint(&self, endpoints: &[SocketAddr]) -> Option<SocketAddr> {
        self.pin.as_ref()?.among(endpoints)
    }

    /// For the backend's response and the proxy's own alike. `endpoint` was the last to be tried.
    pub fn on_response(&mut self, headers: &mut HeaderMap, endpoint: Option<SocketAddr>) {
        self.cors.iter().for_each(|grant| grant.write(headers));
        let pinned = self.pin.as_ref().zip(endpoint).and_then(|(pin, endpoint)| pin.cookie_for(endpoint));
        for cookie in self.cookies.drain(..).chain(pinned) {
            headers.append(SET_COOKIE, cookie);
        }
    }
}

impl From<StatusCode> for Stop {
    fn from(status: StatusCode) -> Stop {
        Stop(Box::new(answer(status)))
    }
}

impl Stop {
    fn redirect(status: u16, location: String) -> Stop {
        match (StatusCode::from_u16(status), location.try_into()) {
            (Ok(status), Ok(location)) => Stop::from(status).with(LOCATION, location),
            _ => StatusCode::BAD_REQUEST.into(),
        }
    }

    fn with(mut self, name: HeaderName, value: HeaderValue) -> Stop {
        self.0.headers_mut().append(name, value);
        self
    }
}

/// The values of all cookies of that name. Other cookies need not be text.
fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let pairs = headers.get_all(COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|&it| it == b';'));
    pairs.filter_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}
