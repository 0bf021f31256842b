//! Takes in a request: makes room for it before it is read, and decompresses it off the async runtime.

use std::{future::ready, io::Read, mem, sync::Arc};

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    extract::Request,
};
use bytes::{Buf, Bytes, BytesMut};
use bytes_utils::SegmentedBuf;
use futures::{StreamExt, TryStreamExt, stream};
use http::HeaderValue;
use tonic::Status;

use super::{
    capacity::{Admitted, SMALL_REQUEST},
    census,
};
use crate::server::work;

/// A gRPC message starts with a byte that says whether it is compressed, and its length.
const PREFIX: usize = 5;
const CHUNK: usize = 1 << 20;

fn broken(error: axum::Error) -> Status {
    Status::from_error(error.into_inner())
}

async fn next(body: &mut BodyDataStream) -> Result<Bytes, Status> {
    let data = body.try_next().await.map_err(broken)?;
    data.ok_or_else(|| Status::invalid_argument("the request has no whole gRPC message"))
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

/// The one message of an RPC, as if it had been sent plain.
pub async fn message(
    request: Request,
    message_type: &'static str,
    admitted: &Arc<Admitted>,
) -> Result<Request, Status> {
    let (parts, body) = request.into_parts();
    let (mut rest, mut start) = (body.into_data_stream(), BytesMut::new());
    while start.len() < PREFIX {
        start.extend_from_slice(&next(&mut rest).await?);
    }
    let (is_compressed, size) = (start.get_u8() != 0, start.get_u32() as usize);
    admitted.grow_to(size)?;
    tracing::debug!(size, is_compressed, "receiving");
    // Frames are copied, as each could be a byte that holds on to a whole buffer.
    let (mut chunks, mut received) = (Vec::new(), start.len());
    while received < size {
        let data = next(&mut rest).await?;
        received += data.len();
        if start.len() + data.len() > CHUNK {
            chunks.push(mem::replace(&mut start, BytesMut::with_capacity(CHUNK)).freeze());
        }
        start.extend_from_slice(&data);
    }
    if received > size || rest.try_any(|data| ready(!data.is_empty())).await.map_err(broken)? {
        return Err(Status::invalid_argument("the request has more than one gRPC message"));
    }
    chunks.push(start.freeze());
    if is_compressed || size > SMALL_REQUEST {
        let (encoding, admitted) = (parts.headers.get("grpc-encoding").cloned(), admitted.clone());
        chunks = work(move |_| {
            let chunks = if is_compressed { unpack(chunks, encoding, &admitted)? } else { chunks };
            census::check(&chunks, message_type).map(|()| chunks)
        })
        .await?;
    }
    let size = chunks.iter().map(Bytes::len).sum::<usize>() as u32;
    chunks.insert(0, [&[0][..], &size.to_be_bytes()].concat().into());
    Ok(Request::from_parts(parts, Body::from_stream(stream::iter(chunks).map(Ok::<_, Status>))))
}

fn unpack(packed: Vec<Bytes>, encoding: Option<HeaderValue>, admitted: &Admitted) -> Result<Vec<Bytes>, Status> {
    let packed = SegmentedBuf::from(packed).reader();
    let mut decoder: Box<dyn Read> = match encoding.as_ref().map(HeaderValue::as_bytes) {
        Some(b"gzip") => Box::new(flate2::bufread::GzDecoder::new(packed)),
        Some(b"zstd") => Box::new(zstd::Decoder::with_buffer(packed)?),
        _ => return Err(Status::invalid_argument("a compressed message needs the grpc-encoding gzip or zstd")),
    };
    let (mut chunks, mut size) = (Vec::new(), 0);
    loop {
        let mut chunk = Vec::new();
        let read = decoder.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
        size += read.map_err(|error| Status::invalid_argument(format!("the message does not decompress: {error}")))?;
        if chunk.is_empty() {
            return Ok(chunks);
        }
        admitted.grow_to(size)?;
        // Reading has left it with twice the room that it needs, which the limit does not count.
        chunks.push(Bytes::copy_from_slice(&chunk));
    }
}
