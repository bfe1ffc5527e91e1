//! The verdict on an annotation that no reader asked for.

use podwire_model::http::options::{Finding, Verdict};

use super::PREFIX;
use super::value::flag;

/// Longer than any that Kubernetes accepts.
const LONGEST_NAME: usize = 320;

/// Those that are read, by the annotation without which they are not.
const SUPPORTED: &[(&str, &str)] = &[
    (
        "",
        "affinity allowlist-source-range app-root auth-type auth-url backend-protocol canary \
         denylist-source-range enable-cors force-ssl-redirect limit-connections limit-rpm limit-rps \
         permanent-redirect proxy-body-size proxy-connect-timeout proxy-read-timeout proxy-send-timeout \
         rewrite-target satisfy ssl-redirect temporal-redirect upstream-vhost use-regex \
         whitelist-source-range x-forwarded-prefix",
    ),
    ("auth-type", "auth-realm auth-secret auth-secret-type"),
    (
        "auth-url",
        "auth-always-set-cookie auth-method auth-response-headers auth-signin auth-signin-redirect-param",
    ),
    (
        "enable-cors",
        "cors-allow-credentials cors-allow-headers cors-allow-methods cors-allow-origin cors-expose-headers \
         cors-max-age",
    ),
    (
        "affinity",
        "affinity-canary-behavior affinity-mode session-cookie-domain session-cookie-expires \
         session-cookie-max-age session-cookie-name session-cookie-path session-cookie-samesite \
         session-cookie-secure",
    ),
    ("canary", "canary-by-cookie canary-by-header canary-weight canary-weight-total"),
    ("canary-by-header", "canary-by-header-pattern canary-by-header-value"),
    ("limit-rps, limit-rpm or limit-connections", "limit-allowlist limit-burst-multiplier limit-whitelist"),
    ("permanent-redirect", "permanent-redirect-code"),
    ("temporal-redirect", "temporal-redirect-code"),
];

/// The names, the verdict, its cause and the fix.
const UNSUPPORTED: &[(&str, Verdict, &str, &str)] = &[
    (
        "auth-snippet configuration-snippet server-snippet stream-snippet",
        Verdict::Closes,
        "podwire cannot run nginx's configuration, which may guard access",
        "say the same with other annotations or in the backend, and remove it",
    ),
    (
        "auth-tls-error-page auth-tls-match-cn auth-tls-pass-certificate-to-upstream auth-tls-secret \
         auth-tls-verify-client auth-tls-verify-depth ssl-passthrough",
        Verdict::Closes,
        "podwire ends TLS itself, and asks for no client certificate",
        "give the backend a Service of type LoadBalancer, and let it do TLS for the whole host",
    ),
    (
        "enable-modsecurity enable-owasp-core-rules modsecurity-snippet",
        Verdict::Closes,
        "podwire has no web application firewall",
        "put one before the backend, and remove the annotation",
    ),
    (
        "proxy-ssl-secret proxy-ssl-verify",
        Verdict::Closes,
        "podwire neither checks a backend's certificate nor shows one",
        "remove it if the backend can do without",
    ),
    (
        "auth-proxy-set-headers auth-request-redirect enable-global-auth",
        Verdict::Closes,
        "podwire would not ask for permission in the same way",
        "put what the service needs into auth-url, and remove it",
    ),
    (
        "auth-cache-duration auth-cache-key",
        Verdict::Ignored,
        "the service of auth-url is asked about every request",
        "remove it",
    ),
    (
        "client-body-buffer-size proxy-buffer-size proxy-buffering proxy-buffers-number \
         proxy-busy-buffers-size proxy-max-temp-file-size proxy-request-buffering",
        Verdict::Needless,
        "bodies are streamed, and large headers need no setting",
        "",
    ),
    (
        "auth-keepalive auth-keepalive-requests auth-keepalive-share-vars auth-keepalive-timeout \
         proxy-http-version service-upstream session-cookie-change-on-failure",
        Verdict::Needless,
        "podwire keeps its own connections to endpoints, and passes over those that it cannot reach",
        "",
    ),
    ("preserve-trailing-slash", Verdict::Needless, "a redirect keeps the path as it is", ""),
    (
        "connection-proxy-header custom-headers custom-http-errors default-backend \
         disable-proxy-intercept-errors enable-access-log enable-opentelemetry enable-rewrite-log \
         fastcgi-index fastcgi-params-configmap from-to-www-redirect http2-push-preload limit-rate \
         limit-rate-after load-balance mirror-host mirror-request-body mirror-target \
         modsecurity-transaction-id opentelemetry-operation-name opentelemetry-trust-incoming-span \
         proxy-cookie-domain proxy-cookie-path proxy-next-upstream proxy-next-upstream-timeout \
         proxy-next-upstream-tries proxy-redirect-from proxy-redirect-to proxy-ssl-ciphers proxy-ssl-name \
         proxy-ssl-protocols proxy-ssl-server-name proxy-ssl-verify-depth relative-redirects server-alias \
         session-cookie-conditional-samesite-none ssl-ciphers ssl-prefer-server-ciphers upstream-hash-by \
         upstream-hash-by-subset upstream-hash-by-subset-size use-port-in-redirects",
        Verdict::Ignored,
        "podwire does not support it",
        "remove it, or do the same in the backend",
    ),
];

/// An unknown name with one of these in it is taken to guard access.
const GUARD_WORDS: &str = "access acl allowlist auth blacklist block client-cert deny firewall jwt modsec mtls \
                           oidc owasp passthrough passw protect restrict satisfy secret snippet source-range \
                           verify waf whitelist";

pub fn known() -> impl Iterator<Item = &'static str> {
    let lists = SUPPORTED.iter().map(|row| row.1).chain(UNSUPPORTED.iter().map(|row| row.0));
    lists.flat_map(str::split_whitespace)
}

pub fn judge(key: &str, value: &str, is_canary: bool) -> Finding {
    let key = &key[..key.floor_char_boundary(LONGEST_NAME)];
    let judged = key.strip_prefix(PREFIX).and_then(|name| judge_known(name, value, is_canary));
    let (verdict, cause, fix) = judged.unwrap_or_else(|| judge_unknown(key));
    Finding { annotation: key.into(), verdict, cause, fix }
}

fn judge_known(name: &str, value: &str, is_canary: bool) -> Option<(Verdict, String, String)> {
    let among = |names: &str| names.split_whitespace().any(|it| it == name);
    if let Some(&(_, verdict, cause, fix)) = UNSUPPORTED.iter().find(|row| among(row.0)) {
        let is_switch = name.starts_with("enable-") || name.contains("verify") || name.contains("pass");
        let is_off = value.is_empty() || is_switch && (value == "off" || matches!(flag(value), Ok(false)));
        return Some(match verdict {
            Verdict::Closes if is_off => (Verdict::Needless, "it is switched off".into(), String::new()),
            _ => (verdict, cause.into(), fix.into()),
        });
    }
    let &(needed, _) = SUPPORTED.iter().find(|row| among(row.1))?;
    let cause = format!("it has no effect unless {needed} is in force");
    Some(match name {
        // Whoever wrote one of these believes that the route is guarded.
        "auth-secret" | "auth-signin" | "auth-response-headers" => {
            (Verdict::Closes, cause, format!("set {needed}, or remove both"))
        }
        _ if is_canary && !name.starts_with("canary") => {
            (Verdict::Needless, "a canary follows the annotations of the main Ingress".into(), String::new())
        }
        _ => (Verdict::Ignored, cause, format!("set {needed}, or remove it")),
    })
}

fn judge_unknown(key: &str) -> (Verdict, String, String) {
    let name = key.rsplit('/').next().unwrap_or(key).to_ascii_lowercase().replace('_', "-");
    let distances = known().map(|known| (strsim::osa_distance(known, &name), known));
    let meant = distances.min().filter(|(distance, _)| *distance <= 2).map(|(_, known)| known);
    let guards = |name: &str| GUARD_WORDS.split_whitespace().any(|word| name.contains(word));
    let fix = meant.map_or("remove it".into(), |meant| format!("remove it, or write {PREFIX}{meant}"));
    if guards(&name) || meant.is_some_and(guards) {
        (Verdict::Closes, "podwire does not know it, and by its name it guards access".into(), fix)
    } else {
        (Verdict::Ignored, "podwire does not know it".into(), fix)
    }
}
