//! Keeps web pages from reaching the server through the user's browser.
//!
//! A page of another site sends its `Origin`. One that has pointed its own name at this address sends that as `Host`.

use http::{HeaderMap, Uri, header, uri::Authority};
use tonic::Status;

use crate::api::is_loopback;

pub struct AllowedHosts {
    /// Beside loopback.
    pub names: Vec<String>,
    /// A browser keeps credentials to the name that they were given for, so with them any name is safe.
    pub has_credentials: bool,
}

impl AllowedHosts {
    fn lists(&self, host: &Authority) -> bool {
        self.names.iter().any(|name| name.eq_ignore_ascii_case(host.host()))
    }

    pub fn check(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Status> {
        let host = uri.authority().cloned().or_else(|| headers.get(header::HOST)?.as_bytes().try_into().ok());
        let takes_any = self.has_credentials && self.names.is_empty();
        let Some(host) = host.filter(|host| takes_any || is_loopback(host.host()) || self.lists(host)) else {
            return Err(Status::permission_denied("the server does not answer to this host name; see --allowed-host"));
        };
        let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
        let origin = Uri::try_from(origin.as_bytes()).ok().filter(|origin| origin.scheme().is_some());
        if origin.as_ref().and_then(Uri::authority) == Some(&host) {
            return Ok(());
        }
        Err(Status::permission_denied("requests from pages of another origin are refused"))
    }
}
