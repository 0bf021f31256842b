//! Counts a message's fields before it is decoded, since two bytes on the wire can become dozens in memory.

use std::{collections::HashMap, sync::LazyLock};

use bytes::{Buf, Bytes};
use bytes_utils::SegmentedBuf;
use pbjson_types::DescriptorProto;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;

use super::route::FILES;

/// A cluster of 5,000 nodes, sent object by object, has about a million.
const MAX_FIELDS: usize = 4_000_000;

/// Each message type, by the name that fields and methods know it by.
static MESSAGES: LazyLock<HashMap<String, &DescriptorProto>> = LazyLock::new(|| {
    let all = FILES.iter().flat_map(|file| file.message_type.iter().map(move |message| (file.package(), message)));
    all.map(|(package, message)| (format!(".{package}.{}", message.name()), message)).collect()
});

/// `None` if the message is malformed.
fn count(chunks: &[Bytes], message_type: &str) -> Option<usize> {
    let mut cursor = SegmentedBuf::from(chunks.to_vec());
    // The messages being read, each with the number of bytes that follow it.
    let mut open = vec![(*MESSAGES.get(message_type)?, 0)];
    let mut fields = 0;
    while let Some(&(message, after)) = open.last().filter(|_| fields <= MAX_FIELDS) {
        if cursor.remaining() <= after {
            open.pop();
            continue;
        }
        fields += 1;
        let (number, wire_type) = decode_key(&mut cursor).ok()?;
        let field = message.field.iter().find(|field| field.number() as u32 == number);
        match field.and_then(|field| MESSAGES.get(field.type_name())) {
            Some(inner) if wire_type == WireType::LengthDelimited => {
                let length = decode_varint(&mut cursor).ok()?.try_into().ok()?;
                open.push((inner, cursor.remaining().checked_sub(length)?));
            }
            _ => skip_field(wire_type, number, &mut cursor, DecodeContext::default()).ok()?,
        }
    }
    Some(fields)
}

pub fn check(chunks: &[Bytes], message_type: &str) -> Result<(), Status> {
    match count(chunks, message_type) {
        Some(0..=MAX_FIELDS) => Ok(()),
        Some(_) => Err(Status::invalid_argument(format!(
            "the request has more than the limit of {MAX_FIELDS} protobuf fields and list entries"
        ))),
        None => Err(Status::invalid_argument(format!("the request is not a {}", &message_type[1..]))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::Message;

    use super::*;
    use crate::api::pb::{self, plan_evictions_request::Intent};

    const REQUEST: &str = ".rehome.v1.PlanEvictionsRequest";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn nested_fields_count_wherever_the_chunks_end(nodes in 0..200_usize, chunk in 1..50_usize, junk: Vec<u8>) {
            let intent = Some(Intent::Drain(pb::Drain { nodes: vec!["n".into(); nodes], ..Default::default() }));
            let bytes = pb::PlanEvictionsRequest { dry_run: true, intent, ..Default::default() }.encode_to_vec();
            let cut = |bytes: &[u8]| bytes.chunks(chunk).map(Bytes::copy_from_slice).collect::<Vec<_>>();
            prop_assert_eq!(count(&cut(&bytes), REQUEST), Some(nodes + 2));
            prop_assert!(check(&cut(&junk), REQUEST).is_ok() || pb::PlanEvictionsRequest::decode(&*junk).is_err());
        }
    }
}
