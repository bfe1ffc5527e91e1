//! Where a request goes, and in what form.

use podwire_model::http::BackendProtocol;
use podwire_model::http::options::{Annotations, Options, Piece, Template, TlsRedirect, Url};

use super::reader::Reader;
use super::value::{Parsed, bad, flag, host, number, one_of, plain_path, size, template, url};

/// A year.
const LONGEST_TIMEOUT: u32 = 365 * 24 * 3600;

pub fn protocol(reader: &mut Reader<'_>, options: &mut Options) -> BackendProtocol {
    let name = reader.guard("backend-protocol", |text| {
        if text.eq_ignore_ascii_case("FCGI") {
            return bad(
                "is FastCGI, which podwire does not speak",
                "put a web server in the pod, and use HTTP",
            );
        }
        one_of(&["HTTP", "HTTPS", "GRPC", "GRPCS", "AUTO_HTTP"])(text)
    });
    options.tls_as_client = name == Some("AUTO_HTTP");
    BackendProtocol {
        http2: matches!(name, Some("GRPC" | "GRPCS")),
        tls: matches!(name, Some("HTTPS" | "GRPCS")),
    }
}

pub fn read(reader: &mut Reader<'_>, read: &mut Annotations) {
    read.tls_redirect = match (reader.guard("force-ssl-redirect", flag), reader.get("ssl-redirect", flag)) {
        (Some(true), _) => TlsRedirect::Always,
        (_, Some(false)) => TlsRedirect::Never,
        _ => TlsRedirect::IfHostHasTls,
    };
    let options = &mut read.options;
    if let Some(bytes) = reader.get("proxy-body-size", size) {
        options.body_limit = Some(bytes).filter(|&bytes| bytes > 0);
    }
    for (name, timeout) in [
        ("proxy-connect-timeout", &mut options.timeouts.connect),
        ("proxy-read-timeout", &mut options.timeouts.read),
        ("proxy-send-timeout", &mut options.timeouts.send),
    ] {
        *timeout = reader.get(name, number(1..=u32::MAX)).map_or(*timeout, |it| it.min(LONGEST_TIMEOUT));
    }

    // Without its rewrite, a request could reach a part of the backend that was never published.
    let rewrite = reader.guard("rewrite-target", rewrite_target).flatten();
    read.use_regex = reader.get("use-regex", flag) == Some(true) || rewrite.is_some();
    options.redirect =
        redirect(reader, "temporal-redirect", 302).or(redirect(reader, "permanent-redirect", 301));
    match rewrite {
        Some(Rewrite::Path(target)) => options.rewrite = Some(target),
        Some(Rewrite::Redirect(url)) => drop(options.redirect.get_or_insert(Box::new((302, url)))),
        None => {}
    }
    options.app_root = reader.get("app-root", plain_path).filter(|root| root != "/");
    let prefix = reader.get("x-forwarded-prefix", plain_path);
    options.headers.extend(prefix.map(|prefix| ("x-forwarded-prefix".into(), prefix.into())));
    options.headers.extend(reader.get("upstream-vhost", authority).map(|host| ("host".into(), host)));
}

enum Rewrite {
    Path(Template),
    Redirect(Url),
}

fn rewrite_target(text: &str) -> Parsed<Option<Rewrite>> {
    if text.is_empty() {
        return Ok(None);
    }
    if !text.starts_with(['/', '$']) && !text.contains("://") {
        return bad("is neither a path nor a URL", "begin it with a slash");
    }
    if !text.starts_with('/') && text.contains("://") {
        let mut url = url(text)?;
        // nginx appends the client's query, unless a final `?` says not to.
        match text.strip_suffix('?') {
            Some(bare) => url = self::url(bare)?,
            None if text.contains("$request_uri") => {}
            None => url
                .target
                .0
                .extend([Piece::Text(if text.contains('?') { "&" } else { "?" }.into()), Piece::Query]),
        }
        return Ok(Some(Rewrite::Redirect(url)));
    }
    let path = text.split('?').next().unwrap_or_default();
    if text.contains('#') || path.split('/').any(|segment| segment == "..") {
        return bad("has a fragment or a `..`", "write the path as the backend should get it");
    }
    Ok(Some(Rewrite::Path(template(text)?)))
}

/// Ignoring a bad one would serve what was meant to be gone.
fn redirect(reader: &mut Reader<'_>, name: &str, usual: u16) -> Option<Box<(u16, Url)>> {
    let url = reader.guard(name, url)?;
    let status = reader.get(&format!("{name}-code"), number(300..=308));
    Some(Box::new((status.map_or(usual, |status| status as u16), url)))
}

fn authority(text: &str) -> Parsed<String> {
    let with_port = text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    host(with_port.map_or(text, |(name, _)| name)).map(|_| text.into())
}
