//! Ends a stream whose caller has been revoked, or given other grants, since it opened.

use std::{future::ready, sync::Arc};

use axum::{body::Body, extract::Request, response::Response};
use futures::StreamExt;
use http::{Extensions, HeaderMap};
use http_body::{Body as _, Frame};
use http_body_util::{BodyStream, StreamBody};
use tonic::Status;

use super::Access;
use crate::server::{Caller, reload::Reloaded};

/// Who opened a stream, and with what.
pub struct Tenure {
    access: Reloaded<Access>,
    caller: Arc<Caller>,
    headers: HeaderMap,
    extensions: Extensions,
}

impl Tenure {
    pub fn new(access: Reloaded<Access>, caller: &Arc<Caller>, request: &Request) -> Self {
        Self {
            access,
            caller: caller.clone(),
            headers: request.headers().clone(),
            extensions: request.extensions().clone(),
        }
    }

    fn check(&self) -> Result<(), Status> {
        let is_same = self.access.current().identify(&self.headers, &self.extensions)? == self.caller;
        if is_same { Ok(()) } else { Err(Status::unavailable("the caller's grants have changed; call again")) }
    }

    /// Each message is sent only if the caller still stands as it did.
    pub fn limit(self, response: Response) -> Response {
        // A refusal is headers alone, and gRPC clients lose its status if any frame follows them.
        if response.body().is_end_stream() {
            return response;
        }
        response.map(|body| {
            let frames = BodyStream::new(body).scan(false, move |has_ended, frame| {
                if *has_ended {
                    return ready(None);
                }
                let Err(status) = self.check() else { return ready(Some(frame)) };
                let mut trailers = HeaderMap::new();
                *has_ended = true;
                ready(status.add_header(&mut trailers).ok().map(|()| Ok(Frame::trailers(trailers))))
            });
            Body::new(StreamBody::new(frames))
        })
    }
}
