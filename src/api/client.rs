//! The connection of the command line and the agent to a server: TLS, a bearer token, and the current trace.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    task::{Context, Poll},
    time::Duration,
};

use http::{HeaderValue, Uri, header::AUTHORIZATION};
use tonic::{
    body::Body,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, channel::ResponseFuture},
};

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
        let mut endpoint = Endpoint::from_shared(format!("{}://{authority}", if secure { "https" } else { "http" }))
            .within("--server")?
            .connect_timeout(Duration::from_secs(10))
            .http2_adaptive_window(true)
            .http2_keep_alive_interval(Duration::from_secs(20));
        if secure {
            endpoint = endpoint.tls_config(self.tls()?).map_err(|error| {
                Invalid(format!("--server-ca, --client-cert or --client-key: {:#}", anyhow::Error::from(error)))
            })?;
        }
        self.token_file.as_deref().map(bearer).transpose()?;
        Ok(Some(Connection { channel: endpoint.connect_lazy(), token_file: self.token_file.clone() }))
    }

    fn tls(&self) -> Result<ClientTlsConfig, Invalid> {
        let tls = match &self.server_ca {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read("--server-ca", path)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let Some((cert, key)) = self.client_cert.as_ref().zip(self.client_key.as_ref()) else { return Ok(tls) };
        Ok(tls.identity(Identity::from_pem(read("--client-cert", cert)?, read("--client-key", key)?)))
    }
}

/// A channel to a server, cheap to clone. [`client!`](crate::client) makes a service's client of it.
#[derive(Clone, Debug)]
pub struct Connection {
    channel: Channel,
    token_file: Option<PathBuf>,
}

impl From<Channel> for Connection {
    fn from(channel: Channel) -> Self {
        Self { channel, token_file: None }
    }
}

impl tower::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        match self.token_file.as_deref().map(bearer) {
            Some(Ok(token)) => drop(request.headers_mut().insert(AUTHORIZATION, token)),
            Some(Err(error)) => tracing::warn!("calling without a token: {error}"),
            None => {}
        }
        if let Ok(parent) = HeaderValue::try_from(trace::traceparent(&tracing::Span::current()))
            && !parent.is_empty()
        {
            request.headers_mut().insert(trace::HEADER, parent);
        }
        self.channel.call(request)
    }
}

/// A generated client over a [`Connection`], which takes answers of any size: `client!(PlannerClient, connection)`.
#[macro_export]
macro_rules! client {
    ($client:ident, $connection:expr) => {
        $client::new($crate::api::Connection::clone(&$connection)).max_decoding_message_size(usize::MAX)
    };
}
