//! TLS for the listener, with certificates that can change while it runs.

use std::{path::Path, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
    server::TlsStream,
};

use super::reload::Reloaded;
use crate::api::{Invalid, Within};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

fn certificates(flag: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Invalid> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| Invalid::field(flag, "expected certificates in PEM"))
}

fn config(chain: &[u8], key: &[u8], client_ca: Option<&Vec<u8>>) -> Result<ServerConfig, Invalid> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but tonic, kube and sqlx share it")]
    let provider = Arc::new(ring::default_provider());
    let mut clients = WebPkiClientVerifier::no_client_auth();
    if let Some(pem) = client_ca {
        let mut roots = RootCertStore::empty();
        certificates("--client-ca", pem)?.into_iter().try_for_each(|root| roots.add(root)).within("--client-ca")?;
        // A probe has no certificate, nor has a caller with a token. The gate refuses whoever has neither.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        clients = verifier.allow_unauthenticated().build().within("--client-ca")?;
    }
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| Invalid::field("--tls-key", "expected a key in PEM"))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_client_cert_verifier(clients)
        .with_single_cert(certificates("--tls-cert", chain)?, key)
        .within("--tls-cert and --tls-key")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

pub fn load(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Reloaded<ServerConfig>, Invalid> {
    let mut files = vec![("--tls-cert", cert.into()), ("--tls-key", key.into())];
    files.extend(client_ca.map(|path| ("--client-ca", path.into())));
    Reloaded::start(files, |pem| config(&pem[0], &pem[1], pem.get(2)))
}

/// The connections whose handshake succeeds. They shake hands side by side, so a slow one holds up no other.
pub fn accept(
    connections: impl Stream<Item = TcpStream>,
    config: Reloaded<ServerConfig>,
) -> impl Stream<Item = TlsStream<TcpStream>> {
    let handshake = move |tcp| tokio::time::timeout(HANDSHAKE_TIME, TlsAcceptor::from(config.current()).accept(tcp));
    connections.map(handshake).buffer_unordered(usize::MAX).filter_map(async |outcome| {
        outcome.ok()?.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok()
    })
}
