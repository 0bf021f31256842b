//! `rehome serve`

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Exit, Failure, backend::Database};
use crate::server::{App, LogOptions, Settings, serve};

const EXAMPLES: &str = "\
Examples:
  rehome serve
  rehome serve --database postgres://rehome@db/rehome --listen 0.0.0.0:50051 \\
      --access access.yaml --tls-cert server.pem --tls-key server.key";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    logs: LogOptions,
}

/// Cancels the token on SIGTERM or Ctrl-C.
pub fn cancel_on_signal(token: CancellationToken) -> Result<(), Failure> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        token.cancel();
    });
    Ok(())
}

impl Serve {
    pub async fn run(self) -> Result<Exit, Failure> {
        self.settings.check()?;
        let _telemetry = self.logs.start("rehome")?;
        let app = App::new(self.database.open().await?);
        cancel_on_signal(app.stopping.clone())?;
        serve(app.clone(), self.settings).await?;
        app.store.close().await;
        Ok(Exit::Done)
    }
}
