//! Takes in a request: makes room for it before it is read, and decompresses it off the async runtime.

use std::{io::Read, sync::Arc};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
};
use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Limited};
use tonic::Status;

use super::capacity::Admitted;
use crate::server::work;

/// A gRPC message starts with a byte that says whether it is compressed, and its length.
const PREFIX: usize = 5;
const CHUNK: u64 = 1 << 20;

fn broken(error: axum::Error) -> Status {
    Status::from_error(error.into_inner())
}

/// The body of a plain HTTP request.
pub async fn body(request: Request, admitted: &Admitted) -> Result<Request, Status> {
    let (parts, body) = request.into_parts();
    admitted.grow_to(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let (mut rest, mut whole) = (body.into_data_stream(), Vec::new());
    while let Some(data) = rest.try_next().await.map_err(broken)? {
        admitted.grow_to(whole.len() + data.len())?;
        whole.extend_from_slice(&data);
    }
    Ok(Request::from_parts(parts, whole.into()))
}

/// The one message of an RPC.
pub async fn message(request: Request, admitted: &Arc<Admitted>) -> Result<Request, Status> {
    let (parts, body) = request.into_parts();
    let (mut rest, mut start) = (body.into_data_stream(), BytesMut::new());
    while start.len() < PREFIX {
        let data = rest.try_next().await.map_err(broken)?;
        start.extend_from_slice(&data.ok_or_else(|| Status::invalid_argument("the request has no gRPC message"))?);
    }
    let (is_compressed, size) = (start[0] == 1, (&start[1..]).get_u32() as usize);
    admitted.grow_to(size)?;
    tracing::debug!(size, is_compressed, "receiving");
    let whole = Body::from_stream(stream::iter([Ok(start.freeze())]).chain(rest));
    let whole = Limited::new(whole, PREFIX + size);
    if !is_compressed {
        return Ok(Request::from_parts(parts, Body::new(whole)));
    }
    let mut packed = whole.collect().await.map_err(Status::from_error)?.aggregate();
    packed.advance(PREFIX);
    let (encoding, admitted) = (parts.headers.get("grpc-encoding").cloned(), admitted.clone());
    let chunks = work(move |_| match encoding.as_ref().map(|name| name.as_bytes()) {
        Some(b"gzip") => unpack(flate2::bufread::GzDecoder::new(packed.reader()), &admitted),
        Some(b"zstd") => unpack(zstd::Decoder::with_buffer(packed.reader())?, &admitted),
        _ => Err(Status::invalid_argument("a compressed message needs the grpc-encoding gzip or zstd")),
    });
    Ok(Request::from_parts(parts, Body::from_stream(stream::iter(chunks.await?).map(Ok::<_, Status>))))
}

/// The message as if it had been sent plain.
fn unpack(mut decoder: impl Read, admitted: &Admitted) -> Result<Vec<Bytes>, Status> {
    let (mut chunks, mut size) = (vec![Bytes::new()], 0);
    loop {
        let mut chunk = Vec::new();
        let read = decoder.by_ref().take(CHUNK).read_to_end(&mut chunk);
        size += read.map_err(|error| Status::invalid_argument(format!("the message does not decompress: {error}")))?;
        if chunk.is_empty() {
            chunks[0] = [&[0][..], &(size as u32).to_be_bytes()].concat().into();
            return Ok(chunks);
        }
        admitted.grow_to(size)?;
        chunks.push(chunk.into());
    }
}
