//! Plain calls to the API server. Answers are never logged: they hold what must not leave the cluster.

use std::fmt::{self, Display};

use http::{Method, header::CONTENT_TYPE};
use kube::{Client, Config};
use serde_json::Value;

use crate::cluster::Kind;

#[derive(Clone)]
pub struct Kubernetes {
    pub(super) client: Client,
    /// The API server's host and port.
    pub address: String,
}

/// A call that did not succeed.
#[derive(Debug, thiserror::Error)]
pub struct Fault {
    /// The HTTP status, or 0 if no answer came.
    pub status: u16,
    pub message: String,
    pub(super) retry_after_seconds: u32,
}

impl Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl Fault {
    pub(super) fn new(status: u16, message: impl Display) -> Self {
        Self { status, message: message.to_string(), retry_after_seconds: 0 }
    }

    /// Gives only the place, as serde's own message may quote the text.
    pub(super) fn unreadable(error: serde_json::Error) -> Self {
        Self::new(0, format!("the API server's answer cannot be read at column {}", error.column()))
    }
}

impl From<kube::core::Status> for Fault {
    fn from(status: kube::core::Status) -> Self {
        let retry_after_seconds = status.details.map_or(0, |details| details.retry_after_seconds);
        Self { status: status.code, message: status.message, retry_after_seconds }
    }
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => (*status).into(),
            other => Self::new(0, anyhow::Chain::new(&other).last().unwrap_or(&other)),
        }
    }
}

fn root(kind: Kind) -> String {
    format!("/{}/{}", if kind.api_version().contains('/') { "apis" } else { "api" }, kind.api_version())
}

/// The path of all objects of a kind.
pub(super) fn collection(kind: Kind) -> String {
    format!("{}/{}", root(kind), kind.plural())
}

/// Keeps a name within its segment of a path.
pub(super) fn segment(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect()
}

pub(super) fn path(kind: Kind, namespace: &str, name: &str) -> String {
    let scope = if kind.is_namespaced() { format!("/namespaces/{}", segment(namespace)) } else { String::new() };
    format!("{}{scope}/{}/{}", root(kind), kind.plural(), segment(name))
}

impl Kubernetes {
    pub fn new(mut config: Config) -> Result<Self, kube::Error> {
        // It would repeat an eviction that a budget has refused, long past the step's lease.
        config.default_retry = false;
        let url = &config.cluster_url;
        let host = url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
        let address = format!("{host}{}", url.path().trim_end_matches('/'));
        Ok(Self { client: Client::try_from(config)?, address })
    }

    /// A PATCH is a merge patch.
    pub(super) async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Fault> {
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, media);
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        let text = self.client.request_text(request.map_err(|error| Fault::new(400, error))?).await?;
        serde_json::from_str(&text).map_err(Fault::unreadable)
    }

    /// The object as it is now, unless it is gone or another has its name.
    pub(super) async fn read(&self, path: &str, uid: &str) -> Result<Option<Value>, Fault> {
        match self.call(Method::GET, path, None).await {
            Ok(object) => Ok(Some(object).filter(|object| object["metadata"]["uid"] == uid)),
            Err(Fault { status: 404, .. }) => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}
