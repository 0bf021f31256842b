//! Logs on standard error, and spans over OTLP.

use std::io::{self, IsTerminal};

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tonic::transport::ClientTlsConfig;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::api::{Invalid, Within};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Logs and traces")]
pub struct LogOptions {
    /// The least severe of Rehome's messages to log: error, warn, info or debug
    #[arg(long, env = "REHOME_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// How to write logs
    #[arg(long, env = "REHOME_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Export spans to this OTLP/gRPC receiver, such as http://localhost:4317
    #[arg(long, env = "REHOME_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<url::Url>,
}

/// Sends the last spans when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

fn exporter(endpoint: &url::Url, service: &'static str) -> Result<SdkTracerProvider, Invalid> {
    let mut exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint.as_str());
    match endpoint.scheme() {
        "http" => {}
        "https" => exporter = exporter.with_tls_config(ClientTlsConfig::new().with_native_roots()),
        _ => return Err(Invalid::field("--otlp-endpoint", "must start with http:// or https://")),
    }
    Ok(SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name(service).build())
        .with_batch_exporter(exporter.build().within("--otlp-endpoint")?)
        .build())
}

impl LogOptions {
    /// Call it once, inside the runtime. `service` names the process in traces.
    pub fn start(&self, service: &'static str) -> Result<Telemetry, Invalid> {
        let provider = self.otlp_endpoint.as_ref().map(|endpoint| exporter(endpoint, service)).transpose()?;
        let spans =
            provider.as_ref().map(|provider| tracing_opentelemetry::layer().with_tracer(provider.tracer("rehome")));
        let lines = fmt::layer().with_writer(io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        // Libraries stay at warnings, since below that they log headers and bodies.
        let logged = Targets::new().with_default(self.log_level.min(Level::WARN)).with_target("rehome", self.log_level);
        tracing_subscriber::registry()
            .with(lines.with_filter(logged))
            .with(spans.with_filter(Targets::new().with_target("rehome", Level::INFO)))
            .init();
        Ok(Telemetry(provider))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!("the last spans were not exported: {error}");
        }
    }
}
