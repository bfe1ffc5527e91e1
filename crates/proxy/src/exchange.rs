//! One request from outside: its route, its filters, and its answer.

use std::ops::ControlFlow;
use std::rc::Rc;

use http::header::{CONNECTION, CONTENT_LENGTH, LOCATION, SERVER, STRICT_TRANSPORT_SECURITY};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use podwire_model::http::{Action, Door, HeaderEdits, Redirect, Request as _, Route, Share};

use crate::body::{Body, answer};
use crate::filters::{Filters, Visit};
use crate::forwarded::Client;
use crate::hop;
use crate::inbound::Inbound;
use crate::record::Record;
use crate::upstream::{Failure, Peer};
use crate::worker::Worker;

const HSTS: HeaderValue = HeaderValue::from_static("max-age=31536000; includeSubDomains");

pub(crate) fn handle(
    worker: Rc<Worker>,
    client: Rc<Client>,
    request: Request<Incoming>,
) -> impl Future<Output = Response<Body>> {
    let mut record = Record::begin(&worker, &client, &request);
    let http1 = request.version() < Version::HTTP_2;
    let mut request = Inbound::read(request);
    async move {
        let outcome = match &mut request {
            Ok(_) if worker.is_overloaded() => Err(Failure::Overloaded),
            Ok(request) => respond(&worker, &client, request, &mut record).await,
            Err(status) => Err(Failure::Client(*status)),
        };
        record.failure = outcome.as_ref().err().copied();
        let mut response = outcome.unwrap_or_else(|failure| answer(failure.status()));
        record.status = Some(response.status());

        let upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let headers = response.headers_mut();
        if let Some(passage) = &mut record.passage {
            passage.on_response(headers, record.endpoint);
        }
        headers.entry(SERVER).or_insert(const { HeaderValue::from_static("podwire") });
        if client.listener.tls && client.listener.door == Door::Ingress && worker.shared.hsts {
            headers.entry(STRICT_TRANSPORT_SECURITY).or_insert(HSTS);
        }
        // After a bad request, there is no telling where the next one starts.
        let last = worker.shared.is_draining() || matches!(record.failure, Some(Failure::Client(_)));
        if last && http1 && !upgraded {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.body_mut().record = Some(record);
        response
    }
}

async fn respond(
    worker: &Worker,
    client: &Rc<Client>,
    request: &mut Inbound,
    record: &mut Record,
) -> Result<Response<Body>, Failure> {
    let introduction = request.introduction.insert(client.introduce(&mut request.headers));
    record.identify(introduction.request_id());
    // A request holds on to its route but not to the tables, of which there would be many versions.
    let route = worker.tables().route(&client.listener.door, request).cloned();
    let Some(mut route) = route else { return Ok(answer(StatusCode::NOT_FOUND)) };
    record.route = Some(route.clone());

    if Filters::wanted(&route, client) {
        request.gather_headers();
        let tables = worker.tables();
        let visit = Visit { worker, tables: &tables, route: &route, client, request };
        let passage = match Box::pin(worker.shared.filters.on_request(visit)).await {
            ControlFlow::Continue(passage) => passage,
            ControlFlow::Break(response) => return Ok(response),
        };
        if let Some(other) = passage.route() {
            route = other.clone();
            record.route = Some(route.clone());
        }
        record.passage = Some(Box::new(passage));
    }
    match &route.action {
        Action::Forward(shares) => forward(worker, &route, shares, request, record).await,
        Action::Redirect(to) => redirect(to, client, request),
        Action::Refuse { status, .. } => Ok(answer(status_or_500(*status))),
    }
}

async fn forward(
    worker: &Worker,
    route: &Route,
    shares: &[Share],
    request: &mut Inbound,
    record: &mut Record,
) -> Result<Response<Body>, Failure> {
    if let (Some(body), Some(limit)) = (&request.body, route.options.body_limit)
        && !body.limit_to(limit)
    {
        return Err(Failure::Client(StatusCode::PAYLOAD_TOO_LARGE));
    }
    let Some(Share { backend: Some(backend), protocol, .. }) = worker.balancer.share(shares) else {
        return Ok(answer(StatusCode::INTERNAL_SERVER_ERROR));
    };
    if route.request_headers != HeaderEdits::default() {
        request.gather_headers();
        edit(&mut request.headers, &route.request_headers);
    }
    let choose = || {
        let tables = worker.tables();
        let endpoints = tables.backends.get(backend)?;
        let preferred = record.passage.as_ref().and_then(|passage| passage.endpoint(endpoints));
        let address = worker.balancer.endpoint(endpoints, preferred)?;
        record.endpoint = Some(address);
        Some(Peer { address, protocol: *protocol, server_name: None })
    };
    worker.send(request, route.options.timeouts, choose).await
}

/// A route has no say in how a request is framed, since connections to backends are shared.
fn edit(headers: &mut HeaderMap, edits: &HeaderEdits) {
    let header = |(name, value): &(podwire_model::Name, String)| {
        let name = HeaderName::try_from(name.as_str()).ok()?;
        let value = HeaderValue::try_from(value).ok()?;
        (!hop::is_hop_by_hop(&name) && name != CONTENT_LENGTH).then_some((name, value))
    };
    for (name, value) in edits.set.iter().filter_map(header) {
        headers.insert(name, value);
    }
    for (name, value) in edits.add.iter().filter_map(header) {
        headers.append(name, value);
    }
    for name in &edits.remove {
        headers.remove(name.as_str());
    }
}

fn redirect(to: &Redirect, client: &Client, request: &Inbound) -> Result<Response<Body>, Failure> {
    let (scheme, usual) = if to.tls.unwrap_or(client.listener.tls) { ("https", 443) } else { ("http", 80) };
    let port = to.port.unwrap_or(if to.tls.is_some() { usual } else { client.listener.public_port });
    let port = if port == usual { String::new() } else { format!(":{port}") };
    let host = to.host.as_deref().unwrap_or(request.host());
    let location = HeaderValue::try_from(format!("{scheme}://{host}{port}{}", request.target)).ok();
    let location = location.filter(|_| !host.is_empty()).ok_or(Failure::Client(StatusCode::BAD_REQUEST))?;
    let mut response = answer(status_or_500(to.status));
    response.headers_mut().insert(LOCATION, location);
    Ok(response)
}

fn status_or_500(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}
