//! What surrounds every page: its style, its script, and the policy that forbids any other.

use std::{fmt::Display, sync::LazyLock};

use askama::Template;
use axum::response::{IntoResponse, Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::header;
use ring::digest::{SHA256, digest};

use crate::api::words::escape_controls;

const STYLE: &str = include_str!("../../../templates/style.css");
const SCRIPT: &str = include_str!("../../../templates/live.js");

/// A second guard behind escaping: markup that slipped through could neither run nor fetch anything.
pub static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes())));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; \
         connect-src 'self'; form-action 'self'; base-uri 'none'"
    )
});

#[derive(Template)]
#[template(path = "frame.html")]
pub struct Frame<'p> {
    pub title: &'p str,
    /// A page in a file has nothing to link to.
    pub is_served: bool,
    pub body: &'p dyn Display,
}

impl<'p> Frame<'p> {
    pub fn served(title: &'p str, body: &'p dyn Display) -> Html {
        Html(Self { title, is_served: true, body }.to_string())
    }
}

/// Markup, ready to send.
pub struct Html(pub String);

impl Html {
    /// A page may be printed on a terminal.
    pub fn text(self) -> String {
        escape_controls(self.0, |control| control.escape_default().to_string())
    }
}

impl IntoResponse for Html {
    fn into_response(self) -> Response {
        let policy = [(header::CONTENT_SECURITY_POLICY, format!("{}; frame-ancestors 'none'", *POLICY))];
        let others = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
        (policy, others, axum::response::Html(self.text())).into_response()
    }
}
