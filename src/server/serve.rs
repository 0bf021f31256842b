//! Starts and stops a server.

use std::{convert::Infallible, net::SocketAddr};

use anyhow::Context;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tonic::transport::{Endpoint, Server, server::TcpIncoming};

use super::{App, Caller, routes::routes};
use crate::api::Connection;

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The address to listen on. Port 0 takes any free one
    #[arg(long, env = "REHOME_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:50051")]
    pub listen: SocketAddr,
}

/// Serves until `app.stopping` is cancelled and the calls in progress have ended.
pub async fn serve(app: App, settings: Settings) -> anyhow::Result<()> {
    anyhow::ensure!(settings.listen.ip().is_loopback(), "--listen must be a loopback address");
    let incoming = TcpIncoming::bind(settings.listen).with_context(|| format!("--listen {}", settings.listen))?;
    tracing::info!("listening on {}", incoming.local_addr()?);
    let router = routes(&app, 1 << 30).layer(axum::Extension(Caller::unrestricted("anonymous")));
    let incoming = incoming.with_nodelay(Some(true));
    Ok(Server::builder().serve_with_incoming_shutdown(router, incoming, app.stopping.cancelled()).await?)
}

/// A connection to a server within this process, which opens no port. Its caller is the user, who may do everything.
pub fn in_process(app: &App) -> Connection {
    let user = std::env::var("USER").unwrap_or_else(|_| "local".into());
    let router = routes(app, usize::MAX).layer(axum::Extension(Caller::unrestricted(&user)));
    let (dial, dialled) = mpsc::unbounded_channel();
    let incoming = UnboundedReceiverStream::new(dialled).map(Ok::<_, Infallible>);
    tokio::spawn(Server::builder().serve_with_incoming(router, incoming));
    let connector = tower::service_fn(move |_| {
        let (near, far) = tokio::io::duplex(1 << 20);
        std::future::ready(dial.send(far).map(|()| TokioIo::new(near)))
    });
    Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector).into()
}
