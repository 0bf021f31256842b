//! Starts and stops a server.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, middleware::from_fn_with_state, serve::Listener};
use futures::{Stream, StreamExt, stream};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Endpoint, Server, server::Connected};

use super::{
    App, Caller, Settings,
    gate::{self, Access, AllowedHosts, Capacity, Gate},
    reload::Reloaded,
    routes::routes,
    tls,
};
use crate::api::{Connection, Invalid, Within};

/// A client with more calls than this on one connection holds the rest back.
const CALLS_PER_CONNECTION: u32 = 1024;
/// Finds out a peer that has vanished, so that its calls give up their places.
const PING_INTERVAL: Duration = Duration::from_secs(30);

fn gated(app: &App, settings: &Settings) -> Result<Router, Invalid> {
    let read = |path| Reloaded::start(vec![("--access", path)], |files| Access::read(&files[0]).within("--access"));
    let access = settings.security.access.clone().map(read).transpose()?;
    let hosts = AllowedHosts { names: settings.security.allowed_host.clone(), has_credentials: access.is_some() };
    let gate = Gate { app: app.clone(), access, hosts, capacity: Capacity::new(settings.limits) };
    Ok(routes(app).layer(from_fn_with_state(Arc::new(gate), gate::pass)))
}

fn connections(listener: TcpListener) -> impl Stream<Item = TcpStream> {
    stream::unfold(listener, async |mut listener| {
        // Unlike the listener's own, this accept waits out errors, such as having no file descriptor left.
        let (connection, _) = Listener::accept(&mut listener).await;
        _ = connection.set_nodelay(true);
        Some((connection, listener))
    })
}

async fn run<Io>(app: &App, router: Router, connections: impl Stream<Item = Io>) -> anyhow::Result<()>
where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let server = Server::builder()
        .accept_http1(true)
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL));
    Ok(server
        .serve_with_incoming_shutdown(router, connections.map(Ok::<_, Infallible>), app.stopping.cancelled())
        .await?)
}

/// Serves until `app.stopping` is cancelled and the calls in progress have ended.
pub async fn serve(app: App, settings: Settings) -> anyhow::Result<()> {
    settings.check()?;
    let (router, security) = (gated(&app, &settings)?, &settings.security);
    let identity = security.tls_cert.as_ref().zip(security.tls_key.as_ref());
    let tls = identity.map(|(cert, key)| tls::load(cert, key, security.client_ca.as_deref())).transpose()?;
    let listener = TcpListener::bind(settings.listen).await.with_context(|| format!("--listen {}", settings.listen))?;
    tracing::info!("listening on {}", listener.local_addr()?);
    let probing = tokio::spawn(app.clone().keep_probing());
    tokio::spawn(app.clone().keep_trimming(settings.retention));
    let serving = async {
        match tls {
            Some(tls) => run(&app, router, tls::accept(connections(listener), tls)).await,
            None => run(&app, router, connections(listener)).await,
        }
    };
    let grace = async {
        app.stopping.cancelled().await;
        tracing::info!("stopping once the calls in progress have ended");
        tokio::time::sleep(settings.shutdown_grace).await;
        tracing::warn!("--shutdown-grace has passed; closing the connections that are left");
    };
    tokio::select! { served = serving => served?, () = grace => {} }
    Ok(probing.await??)
}

/// A connection to a server within this process, which opens no port. Its caller is the user, who may do everything.
pub fn in_process(app: &App) -> Connection {
    let user = std::env::var("USER").unwrap_or_else(|_| "local".into());
    let router = routes(app).layer(axum::Extension(Caller::unrestricted(&user)));
    let (dial, dialled) = mpsc::unbounded_channel();
    let incoming = UnboundedReceiverStream::new(dialled).map(Ok::<_, Infallible>);
    tokio::spawn(Server::builder().serve_with_incoming(router, incoming));
    let connector = tower::service_fn(move |_| {
        let (near, far) = tokio::io::duplex(1 << 20);
        std::future::ready(dial.send(far).map(|()| TokioIo::new(near)))
    });
    Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector).into()
}
