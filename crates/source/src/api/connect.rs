//! Finds the API server and the credentials, and builds the client.

use std::env;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::uri::{Authority, Uri};
use http::{HeaderValue, header};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use tower::{BoxError, ServiceBuilder};

use super::error::{Error, Result, root_cause};

const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel probes a quiet connection this often, and gives it up after `DEAD_AFTER` with no sign of life.
const PROBE_EVERY: Duration = Duration::from_secs(10);
const DEAD_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Default, Clone)]
pub struct Options {
    /// `HOST:PORT`. Used with the pod's service account, or in place of a given kubeconfig's server.
    pub server: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

pub(super) async fn configuration(options: Options) -> Result<Config> {
    let Options { server, kubeconfig, context } = options;
    let variable = |name| env::var(name).ok().filter(|value: &String| !value.is_empty());
    let server = server.as_deref().filter(|text| !text.is_empty()).map(server_url).transpose()?;
    if kubeconfig.is_none() && context.is_none() {
        if let Some(url) = server {
            return in_pod(url, Path::new(SERVICE_ACCOUNT_DIR));
        }
        // A ClusterIP, so it only works where something else serves those.
        if let (None, Some(host)) = (variable("KUBECONFIG"), variable("KUBERNETES_SERVICE_HOST")) {
            let host = if host.contains(':') { format!("[{host}]") } else { host };
            let port = variable("KUBERNETES_SERVICE_PORT").unwrap_or_else(|| "443".into());
            return in_pod(server_url(&format!("{host}:{port}"))?, Path::new(SERVICE_ACCOUNT_DIR));
        }
    }
    let mut config = from_kubeconfig(kubeconfig.as_deref(), context).await?;
    config.cluster_url = server.unwrap_or(config.cluster_url);
    Ok(config)
}

fn server_url(text: &str) -> Result<Uri> {
    let address = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
    let has_host_and_port = |authority: &Authority| {
        let host = authority.host();
        let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        authority.port_u16().is_some_and(|port| port != 0)
            && bracketed.map_or(!host.is_empty(), |inner| inner.parse::<Ipv6Addr>().is_ok())
            && !address.contains('@')
    };
    let authority = address.parse().ok().filter(has_host_and_port);
    authority.and_then(|authority| format!("https://{authority}").parse().ok()).ok_or_else(|| {
        Error::Configuration(format!(
            "the API server's address \"{text}\" is not HOST:PORT; \
             write it as 192.0.2.1:6443, [2001:db8::1]:6443 or api.example.com:6443"
        ))
    })
}

/// `kube` reads both files again every minute, so the token and the authority may rotate.
fn in_pod(url: Uri, account: &Path) -> Result<Config> {
    let (token, authority) = (account.join("token"), account.join("ca.crt"));
    if let Some(missing) = [&token, &authority].into_iter().find(|path| !path.is_file()) {
        return Err(Error::Configuration(format!(
            "there are no credentials for {url}, because {} is missing; \
             mount the pod's service account token, or pass --kubeconfig",
            missing.display()
        )));
    }
    let mut config = Config::new(url);
    // The file takes over; the empty list keeps the system's authorities from being looked for.
    config.root_cert = Some(Vec::new());
    config.root_cert_file = Some(authority);
    config.auth_info.token_file = Some(token.to_string_lossy().into_owned());
    Ok(config)
}

async fn from_kubeconfig(path: Option<&Path>, context: Option<String>) -> Result<Config> {
    let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|error| {
        Error::Configuration(match path {
            Some(path) => format!("cannot read the kubeconfig {}: {}", path.display(), first_line(&error)),
            None => format!(
                "no cluster is configured: $KUBECONFIG or ~/.kube/config cannot be read ({}); pass --kubeconfig",
                first_line(&error)
            ),
        })
    })?;
    let choice = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(file, &choice).await.map_err(|error| {
        Error::Configuration(format!("cannot use the kubeconfig: {error}; see `kubectl config get-contexts`"))
    })
}

/// A YAML error goes on to quote the file, which holds keys.
fn first_line(error: &(dyn std::error::Error + 'static)) -> String {
    root_cause(error).lines().next().unwrap_or_default().to_owned()
}

pub(super) fn client(mut config: Config) -> Result<kube::Client> {
    let agent = HeaderValue::from_static(concat!("podwire/", env!("CARGO_PKG_VERSION")));
    config.headers.push((header::USER_AGENT, agent));
    config.default_retry = false;
    // Only `kube`'s own client speaks to proxies, and only ours can set socket options.
    let client = if config.proxy_url.is_some() { kube::Client::try_from(config) } else { direct(config) };
    client.map_err(|error| {
        Error::Configuration(format!("cannot use the credentials for the API server: {error}"))
    })
}

fn direct(config: Config) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(PROBE_EVERY));
    tcp.set_keepalive_interval(Some(PROBE_EVERY));
    tcp.set_tcp_user_timeout(Some(DEAD_AFTER));
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(PROBE_EVERY)
        .http1_max_buf_size(64 * 1024)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_10_the_server_is_an_address_of_either_family_or_a_name() {
        for good in ["192.0.2.1:6443", "[2001:db8::1]:6443", "api.example.com:443"] {
            assert_eq!(server_url(good).unwrap().to_string(), format!("https://{good}/"));
            assert_eq!(server_url(&format!("https://{good}/")).unwrap(), server_url(good).unwrap());
        }
        for bad in
            ["192.0.2.1", "2001:db8::1:6443", ":6443", "a:0", "a:70000", "http://a:80", "u@a:1", "[a]:1"]
        {
            assert!(server_url(bad).unwrap_err().to_string().contains("is not HOST:PORT"), "{bad}");
        }
    }

    #[test]
    fn api_7_the_token_is_named_by_its_file_so_that_it_can_rotate() {
        let account = tempfile::tempdir().unwrap();
        let url = server_url("192.0.2.1:6443").unwrap();
        let error = in_pod(url.clone(), account.path()).unwrap_err().to_string();
        assert!(error.contains("token is missing; mount the pod's service account token"), "{error}");

        for file in ["token", "ca.crt"] {
            std::fs::write(account.path().join(file), "").unwrap();
        }
        let credentials = in_pod(url, account.path()).unwrap().auth_info;
        assert!(credentials.token.is_none());
        assert_eq!(credentials.token_file.as_deref(), account.path().join("token").to_str());
    }
}
