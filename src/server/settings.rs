//! The server's settings. Each is a flag and a `REHOME_` variable.

use std::{net::SocketAddr, num::NonZeroU32, path::PathBuf, time::Duration};

use super::retention::Retention;
use crate::{
    api::Invalid,
    cluster::{Quantity, parse_duration},
};

/// Protobuf's own limit on a message.
const LARGEST_MESSAGE: usize = i32::MAX as usize;

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The address to listen on. Port 0 takes any free one
    #[arg(long, env = "REHOME_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:50051")]
    pub listen: SocketAddr,
    /// After SIGTERM, the longest wait for the calls in progress
    #[arg(long, env = "REHOME_SHUTDOWN_GRACE", value_name = "DURATION", default_value = "25s", value_parser = span)]
    pub shutdown_grace: Duration,
    #[command(flatten)]
    pub security: Security,
    #[command(flatten)]
    pub limits: ServerLimits,
    #[command(flatten)]
    pub retention: Retention,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Security (the files are read again when they change)")]
pub struct Security {
    /// The callers, with their tokens or certificate names and their roles. Without it, only loopback is served
    #[arg(long, env = "REHOME_ACCESS", value_name = "FILE")]
    pub access: Option<PathBuf>,
    /// The server's certificate chain, in PEM
    #[arg(long, env = "REHOME_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The key of --tls-cert, in PEM
    #[arg(long, env = "REHOME_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The authorities that sign callers' certificates, in PEM
    #[arg(long, env = "REHOME_CLIENT_CA", value_name = "FILE", requires_all = ["tls_cert", "access"])]
    pub client_ca: Option<PathBuf>,
    /// Serve beyond loopback without TLS, where a mesh or a proxy encrypts
    #[arg(long, env = "REHOME_ALLOW_PLAINTEXT")]
    pub allow_plaintext: bool,
    /// A host name to answer to, beside loopback. Repeatable [default: with --access any, else none]
    #[arg(long, env = "REHOME_ALLOWED_HOST", value_name = "NAME", value_delimiter = ',', value_parser = host)]
    pub allowed_host: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct ServerLimits {
    /// The largest request, compressed or not
    #[arg(long, env = "REHOME_MAX_MESSAGE_SIZE", value_name = "BYTES", default_value = "1Gi", value_parser = size)]
    pub max_message_size: usize,
    /// The most that the requests in progress may add up to, beyond the first MiB of each
    #[arg(long, env = "REHOME_MAX_REQUEST_MEMORY", value_name = "BYTES", default_value = "1Gi", value_parser = size)]
    pub max_request_memory: usize,
    /// The most calls in progress. Agents have as many places again, of their own
    #[arg(long, env = "REHOME_MAX_CALLS", value_name = "N", default_value = "128")]
    pub max_calls: NonZeroU32,
    /// The most open streams
    #[arg(long, env = "REHOME_MAX_STREAMS", value_name = "N", default_value = "1024")]
    pub max_streams: NonZeroU32,
    /// The most calls in a second from one caller
    #[arg(long, env = "REHOME_MAX_RATE", value_name = "N", default_value = "20000")]
    pub max_rate: NonZeroU32,
    /// The longest that a call may take, upload included. A stream has that long to open
    #[arg(long, env = "REHOME_MAX_CALL_TIME", value_name = "DURATION", default_value = "5m", value_parser = span)]
    pub max_call_time: Duration,
}

/// Reads a flag such as `30s`.
pub fn span(text: &str) -> Result<Duration, String> {
    let span = Duration::try_from(parse_duration(text)?).ok().filter(|span| !span.is_zero());
    span.ok_or_else(|| "must be above zero".into())
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = usize::try_from(text.parse::<Quantity>()?.units()).ok().filter(|bytes| *bytes >= 1024);
    bytes.ok_or_else(|| "must be 1Ki or more".into())
}

fn host(text: &str) -> Result<String, &'static str> {
    let parsed =
        text.parse::<http::uri::Authority>().ok().filter(|parsed| parsed.host() == text && !text.contains('*'));
    parsed.map(|_| text.into()).ok_or("expected a host name or an address, with no port")
}

impl Settings {
    /// Refuses what would expose the server, or its callers' tokens.
    pub fn check(&self) -> Result<(), Invalid> {
        let Security { access, tls_cert, allow_plaintext, .. } = &self.security;
        let listen = format_args!("--listen {}", self.listen);
        let is_exposed = !self.listen.ip().is_loopback();
        if is_exposed && access.is_none() {
            let cause =
                "without credentials, only loopback is served; set --access (REHOME_ACCESS) to a file of callers";
            return Err(Invalid::field(listen, cause));
        }
        if is_exposed && tls_cert.is_none() && !allow_plaintext {
            let cause = "tokens would travel unencrypted; set --tls-cert and --tls-key, or else --allow-plaintext";
            return Err(Invalid::field(listen, cause));
        }
        if self.limits.max_message_size > LARGEST_MESSAGE.min(self.limits.max_request_memory) {
            return Err(Invalid::field("--max-message-size", "must be below 2Gi, and at most --max-request-memory"));
        }
        Ok(())
    }
}
