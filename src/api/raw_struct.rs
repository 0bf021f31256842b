//! `google.protobuf.Struct`, left as it came off the wire.
//!
//! Decoded into maps, a dump would take many times its size, and would do so on the async runtime. Here a message only
//! borrows slices of the request, and is turned into JSON, one level at a time, by whoever plans with it.

use bytes::Bytes;
use prost::Message;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    ser::{Error, SerializeMap},
};

/// The deepest nesting of objects and lists.
const MAX_DEPTH: usize = 100;

/// A JSON object. Serialising it gives that object.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct RawStruct {
    /// The encoded entries of a Struct, or the encoded values of a ListValue: both are field 1.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    parts: Vec<Bytes>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

/// `google.protobuf.Value`. With none of these set, it is null.
#[derive(Message)]
struct Value {
    #[prost(double, optional, tag = "2")]
    number: Option<f64>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    string: Option<Bytes>,
    #[prost(bool, optional, tag = "4")]
    boolean: Option<bool>,
    #[prost(message, optional, tag = "5")]
    object: Option<RawStruct>,
    #[prost(message, optional, tag = "6")]
    list: Option<RawStruct>,
}

/// An encoded `Value`, and how deep it lies.
struct Nested(Bytes, usize);

fn text<E: Error>(bytes: &[u8]) -> Result<&str, E> {
    std::str::from_utf8(bytes).map_err(E::custom)
}

impl RawStruct {
    fn entries<S: Serializer>(&self, depth: usize, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(Some(self.parts.len()))?;
        for part in &self.parts {
            let entry = Entry::decode(part.clone()).map_err(S::Error::custom)?;
            map.serialize_entry(text::<S::Error>(&entry.key)?, &Nested(entry.value, depth + 1))?;
        }
        map.end()
    }
}

impl Serialize for Nested {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self(bytes, depth) = self;
        if *depth > MAX_DEPTH {
            return Err(S::Error::custom(format_args!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        match Value::decode(bytes.clone()).map_err(S::Error::custom)? {
            Value { object: Some(object), .. } => object.entries(*depth, to),
            Value { list: Some(list), .. } => to.collect_seq(list.parts.into_iter().map(|item| Self(item, depth + 1))),
            Value { string: Some(string), .. } => to.serialize_str(text::<S::Error>(&string)?),
            Value { boolean: Some(boolean), .. } => to.serialize_bool(boolean),
            // A Struct has only doubles, and Kubernetes mostly wants integers.
            Value { number: Some(number), .. } if number as i64 as f64 == number => to.serialize_i64(number as i64),
            Value { number: Some(number), .. } => to.serialize_f64(number),
            _ => to.serialize_unit(),
        }
    }
}

impl Serialize for RawStruct {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.entries(0, to)
    }
}

impl<'de> Deserialize<'de> for RawStruct {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let encoded = pbjson_types::Struct::deserialize(from)?.encode_to_vec();
        Self::decode(Bytes::from(encoded)).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_survives_the_wire_with_its_integers() {
        let json = json!({"a": [1, -2, 0, 0.5, "", "é", true, false, null, [], {}], "": {"b": 2_000_001_000}});
        let raw = RawStruct::deserialize(&json).unwrap();
        assert_eq!(serde_json::to_value(raw).unwrap(), json);
    }

    #[test]
    fn deep_nesting_is_refused_by_name() {
        let json = (0..=MAX_DEPTH).fold(json!(1), |inner, _| json!({ "a": inner }));
        let error = serde_json::to_value(RawStruct::deserialize(&json).unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "nested deeper than the limit of 100 levels");
    }
}
