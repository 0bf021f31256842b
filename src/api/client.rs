//! The connection of the command line and the agent to a server: TLS, a bearer token, and the current trace.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use http::{HeaderValue, Uri, header::AUTHORIZATION};
use tonic::{
    body::Body,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tower::util::Oneshot;

use super::{Invalid, Within, trace};

/// How to reach a server.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct ConnectOptions {
    /// The server, as HOST:PORT or a URL. TLS is used unless the host is loopback or the URL starts with http://
    #[arg(long, global = true, env = "REHOME_SERVER", value_name = "ADDR")]
    pub server: Option<String>,
    /// A file that holds the bearer token. It is read again for every call
    #[arg(long, global = true, env = "REHOME_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The authority that signed the server's certificate, in PEM [default: the system's]
    #[arg(long, global = true, env = "REHOME_SERVER_CA", value_name = "FILE")]
    pub server_ca: Option<PathBuf>,
    /// A client certificate for mutual TLS, in PEM
    #[arg(long, global = true, env = "REHOME_CLIENT_CERT", value_name = "FILE", requires = "client_key")]
    pub client_cert: Option<PathBuf>,
    /// The key of --client-cert, in PEM
    #[arg(long, global = true, env = "REHOME_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    pub client_key: Option<PathBuf>,
}

fn read(flag: &str, path: &Path) -> Result<Vec<u8>, Invalid> {
    std::fs::read(path).within(format_args!("{flag} {}", path.display()))
}

fn bearer(path: &Path) -> Result<HeaderValue, Invalid> {
    let token = read("--token-file", path)?;
    let mut value = HeaderValue::from_bytes(&[b"Bearer ", token.trim_ascii()].concat())
        .map_err(|_| Invalid::field("--token-file", "must hold one line, the token"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Whether the host of a URL is this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl ConnectOptions {
    /// `None` if no server is named. The first call dials, and any call after a break dials again.
    pub fn connect(&self) -> Result<Option<Connection>, Invalid> {
        let Some(server) = &self.server else { return Ok(None) };
        let uri: Uri = server.parse().within("--server")?;
        let authority = uri.authority().ok_or_else(|| Invalid::field("--server", "expected HOST:PORT"))?;
        let has_certificates = self.server_ca.is_some() || self.client_cert.is_some();
        let secure = match uri.scheme_str() {
            None => has_certificates || !is_loopback(authority.host()),
            Some("https") => true,
            Some("http") if !has_certificates => false,
            Some("http") => return Err(Invalid::field("--server", "certificates are given, so use https://")),
            Some(_) => return Err(Invalid::field("--server", "expected HOST:PORT, http:// or https://")),
        };
        let endpoint = Endpoint::from_shared(format!("{}://{authority}", if secure { "https" } else { "http" }))
            .within("--server")?
            .connect_timeout(Duration::from_secs(10))
            .http2_adaptive_window(true)
            .http2_keep_alive_interval(Duration::from_secs(20));
        self.token_file.as_deref().map(bearer).transpose()?;
        let pems = self.pems()?;
        let channel = if secure { pems.dial(&endpoint)? } else { endpoint.connect_lazy() };
        let renewal = has_certificates.then_some(endpoint);
        Ok(Some(Connection(Arc::new(Dialled { options: self.clone(), renewal, latest: Mutex::new((pems, channel)) }))))
    }

    fn pems(&self) -> Result<Pems, Invalid> {
        let read = |flag, path: &Option<PathBuf>| path.as_deref().map(|path| read(flag, path)).transpose();
        let identity = read("--client-cert", &self.client_cert)?.zip(read("--client-key", &self.client_key)?);
        Ok(Pems { authority: read("--server-ca", &self.server_ca)?, identity })
    }
}

#[derive(Default, PartialEq)]
struct Pems {
    authority: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Pems {
    fn dial(&self, endpoint: &Endpoint) -> Result<Channel, Invalid> {
        let mut tls = match &self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((cert, key)) = &self.identity {
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let endpoint = endpoint.clone().tls_config(tls).map_err(|error| {
            Invalid(format!("--server-ca, --client-cert or --client-key: {:#}", anyhow::Error::from(error)))
        })?;
        Ok(endpoint.connect_lazy())
    }
}

struct Dialled {
    options: ConnectOptions,
    /// Where to dial again when the certificates change, if there are any.
    renewal: Option<Endpoint>,
    latest: Mutex<(Pems, Channel)>,
}

impl Dialled {
    fn channel(&self) -> Channel {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(endpoint) = &self.renewal
            && let Ok(pems) = self.options.pems()
            && pems != latest.0
        {
            match pems.dial(endpoint) {
                Ok(channel) => latest.1 = channel,
                Err(error) => tracing::warn!("keeping the earlier certificates: {error}"),
            }
            latest.0 = pems;
        }
        latest.1.clone()
    }
}

/// A channel to a server, cheap to clone. [`client!`](crate::client) makes a service's client of it.
///
/// Each call uses the token and the certificates that the files hold then.
#[derive(Clone)]
pub struct Connection(Arc<Dialled>);

impl From<Channel> for Connection {
    fn from(channel: Channel) -> Self {
        let latest = Mutex::new((Pems::default(), channel));
        Self(Arc::new(Dialled { options: ConnectOptions::default(), renewal: None, latest }))
    }
}

impl tower::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = Oneshot<Channel, http::Request<Body>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        match self.0.options.token_file.as_deref().map(bearer) {
            Some(Ok(token)) => drop(request.headers_mut().insert(AUTHORIZATION, token)),
            Some(Err(error)) => tracing::warn!("calling without a token: {error}"),
            None => {}
        }
        if let Ok(parent) = HeaderValue::try_from(trace::traceparent(&tracing::Span::current()))
            && !parent.is_empty()
        {
            request.headers_mut().insert(trace::HEADER, parent);
        }
        Oneshot::new(self.0.channel(), request)
    }
}

/// A generated client over a [`Connection`], which takes answers of any size: `client!(PlannerClient, connection)`.
#[doc(hidden)]
#[macro_export]
macro_rules! client {
    ($client:ident, $connection:expr) => {
        $client::new($crate::api::Connection::clone(&$connection)).max_decoding_message_size(usize::MAX)
    };
}
