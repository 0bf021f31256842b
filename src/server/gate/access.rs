//! The file of callers: how each proves who it is, and what it may do.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Extensions, HeaderMap, header::AUTHORIZATION};
use ring::digest::{Digest, SHA256, digest};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tonic::{
    Status,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};

use crate::{
    api::{Invalid, check_name},
    cluster::read_document,
    server::{Caller, Grant},
};

const SHORTEST_TOKEN: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    callers: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a caller with a name, tokens or certificates, and grants")]
struct Entry {
    name: String,
    /// More than one, while a token is being replaced.
    #[serde(default)]
    tokens: Vec<String>,
    /// DNS or URI names, of which a client certificate must bear one.
    #[serde(default)]
    certificates: Vec<String>,
    grants: Vec<Grant>,
}

#[derive(Default)]
pub struct Access {
    by_token: Vec<(Digest, Arc<Caller>)>,
    by_certificate: HashMap<String, Arc<Caller>>,
}

/// A parser's message without what it found, which could be a token.
fn discreet(message: &str) -> String {
    let is_missing = message.starts_with("missing field");
    let wanted = message.rfind("expected ").filter(|_| !message.starts_with("not valid YAML"));
    let line = message.split("line ").nth(1).and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    match (wanted, line.filter(|line| !line.is_empty())) {
        _ if is_missing => message.into(),
        (Some(at), _) => message[at..].into(),
        (None, Some(line)) => format!("not valid YAML at line {line}"),
        (None, None) => "not valid YAML".into(),
    }
}

/// The token of `Bearer TOKEN`, or the password of `Basic`, which is all that a browser can send.
fn token(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, value) = std::str::from_utf8(header).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}

impl Access {
    pub fn read(bytes: &[u8]) -> Result<Self, Invalid> {
        let document: Document = read_document(bytes).map_err(|error| Invalid(discreet(&error.to_string())))?;
        let (mut access, mut names) = (Self::default(), Vec::new());
        for (at, entry) in document.callers.into_iter().enumerate() {
            let entry = Entry::deserialize(entry).map_err(|error| Invalid(discreet(&error.to_string())));
            let added = entry.and_then(|entry| access.add(entry, &mut names));
            added.map_err(|cause| Invalid::field(format_args!("callers[{at}]"), cause))?;
        }
        Ok(access)
    }

    fn add(
        &mut self,
        Entry { name, tokens, certificates, grants }: Entry,
        names: &mut Vec<String>,
    ) -> Result<(), Invalid> {
        check_name("name", &name)?;
        if name.is_empty() || names.contains(&name) {
            return Err(Invalid::field("name", "must be set, and differ from the others"));
        }
        if tokens.is_empty() && certificates.is_empty() {
            return Err(Invalid("needs tokens or certificates".into()));
        }
        if grants.iter().any(|grant| grant.clusters.is_empty() || grant.clusters.contains("")) {
            return Err(Invalid::field("grants", r#"each needs clusters: their names, or "*""#));
        }
        names.push(name.clone());
        let caller = Arc::new(Caller { name, grants });
        for token in tokens {
            if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                let cause = format!("each needs {SHORTEST_TOKEN} or more ASCII characters, and no space");
                return Err(Invalid::field("tokens", cause));
            }
            if self.holder(token.as_bytes()).is_some() {
                return Err(Invalid::field("tokens", "one is listed twice in the file"));
            }
            self.by_token.push((digest(&SHA256, token.as_bytes()), caller.clone()));
        }
        for certificate in certificates {
            if self.by_certificate.insert(certificate, caller.clone()).is_some() {
                return Err(Invalid::field("certificates", "one is listed twice in the file"));
            }
        }
        Ok(())
    }

    /// Compares digests, all of them, so the time says nothing of a token's length or of its start.
    fn holder(&self, token: &[u8]) -> Option<&Arc<Caller>> {
        let given = digest(&SHA256, token);
        let matches = |known: &Digest| bool::from(known.as_ref().ct_eq(given.as_ref()));
        self.by_token.iter().fold(None, |found, (known, caller)| if matches(known) { Some(caller) } else { found })
    }

    /// The handshake has verified the certificate. Only its names are read here.
    fn bearer_of_certificate(&self, extensions: &Extensions) -> Option<&Arc<Caller>> {
        let chain = extensions.get::<TlsConnectInfo<TcpConnectInfo>>()?.peer_certs()?;
        let certificate = webpki::EndEntityCert::try_from(chain.first()?).ok()?;
        certificate
            .valid_uri_names()
            .chain(certificate.valid_dns_names())
            .find_map(|name| self.by_certificate.get(name))
    }

    /// A token, if one is sent, decides alone.
    pub fn identify(&self, headers: &HeaderMap, extensions: &Extensions) -> Result<Arc<Caller>, Status> {
        let (caller, complaint) = match headers.get(AUTHORIZATION) {
            Some(header) => (token(header.as_bytes()).and_then(|token| self.holder(&token)), "the token is not known"),
            None => {
                (self.bearer_of_certificate(extensions), "send a bearer token, or a client certificate that is known")
            }
        };
        caller.cloned().ok_or_else(|| Status::unauthenticated(complaint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_file_is_refused_by_place_and_never_quoted() {
        let entry = |fields: &str| format!("callers:\n- {{name: a, {fields}}}");
        for (text, complaint) in [
            (entry("tokens: hunter2hunter2hunter2, grants: []"), "callers[0]: expected a sequence"),
            (entry("tokens:hunter2hunter2hunter2, grants: []"), "callers[0]: expected one of `name`"),
            (entry("tokens: [hunter2], grants: []"), "callers[0]: tokens: each needs 16"),
            (entry("tokens: [hunter2hunter2hunter2]"), "callers[0]: missing field `grants`"),
            (entry("tokens: [*hunter2hunter2hunter2]"), "not valid YAML at line 2"),
            (entry("certificates: [a], grants: [{role: root, clusters: [a]}]"), "callers[0]: expected one of `reader`"),
            (entry("certificates: [a], grants: [{role: reader, clusters: []}]"), "each needs clusters"),
            (entry("grants: []"), "needs tokens or certificates"),
            ("hunter2hunter2hunter2".into(), "expected"),
        ] {
            let Err(Invalid(message)) = Access::read(text.as_bytes()) else { panic!("accepted: {text}") };
            assert!(message.contains(complaint) && !message.contains("hunter2"), "{text}\n{message}");
        }
    }
}
