//! Large columns, which are compressed.

use std::{cell::RefCell, io::BufWriter};

use serde::{Serialize, de::DeserializeOwned};
use zstd::bulk::Compressor;

use super::StoreError;

const LEVEL: i32 = 1;

thread_local! {
    /// Making one costs more than compressing a small plan does.
    static COMPRESSOR: RefCell<Compressor<'static>> = Compressor::new(LEVEL).expect("the level is valid").into();
}

fn damaged(error: impl ToString) -> StoreError {
    StoreError::Damaged(error.to_string())
}

pub fn pack(bytes: &[u8]) -> Vec<u8> {
    COMPRESSOR.with_borrow_mut(|it| it.compress(bytes)).expect("the buffer is sized for the worst case")
}

pub fn unpack(packed: &[u8]) -> Result<Vec<u8>, StoreError> {
    zstd::decode_all(packed).map_err(damaged)
}

pub(super) fn pack_json(value: &impl Serialize) -> Vec<u8> {
    pack(&serde_json::to_vec(value).expect("every key is a string"))
}

pub(super) fn unpack_json<T: DeserializeOwned>(packed: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(&unpack(packed)?).map_err(damaged)
}

/// As [`pack_json`], for a value whose text is too large to hold whole.
pub fn pack_json_in_parts(value: &impl Serialize) -> Vec<u8> {
    let mut packed = Vec::new();
    let encoder = zstd::Encoder::new(&mut packed, LEVEL).expect("the level is valid").auto_finish();
    serde_json::to_writer(BufWriter::new(encoder), value).expect("every key is a string, and memory takes any write");
    packed
}
