//! Makes up requests from the API's descriptors, so that a new RPC or field is fuzzed with no change here.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use itertools::Itertools;
use pbjson_types::field_descriptor_proto::{Label, Type};
use pbjson_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};

use super::mutate::{Dice, NUMBERS};

static FILES: LazyLock<FileDescriptorSet> = LazyLock::new(|| Message::decode(rehome::api::DESCRIPTORS).unwrap());

/// Each RPC's path, with the name of its request.
pub fn methods() -> Vec<(String, &'static str)> {
    let services = FILES.file.iter().flat_map(|file| &file.service);
    let methods = services.flat_map(|service| service.method.iter().map(move |method| (service.name(), method)));
    methods.map(|(service, method)| (format!("/rehome.v1.{service}/{}", method.name()), method.input_type())).collect()
}

/// Bytes that are sent as they are.
#[derive(Debug)]
pub struct Encoded(pub Vec<u8>);

impl Message for Encoded {
    fn encode_raw(&self, out: &mut impl BufMut) {
        out.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        from: &mut impl Buf,
        at: DecodeContext,
    ) -> Result<(), prost::DecodeError> {
        encoding::skip_field(kind, tag, from, at)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// By field name, the values that would get a request past its first checks. Such a field is nearly always set.
#[derive(Default)]
pub struct Hints(pub BTreeMap<&'static str, Vec<String>>);

fn descriptor(name: &str) -> &'static DescriptorProto {
    let outer = FILES.file.iter().flat_map(|file| &file.message_type);
    let mut all = outer.flat_map(|message| message.nested_type.iter().chain([message]));
    all.find(|message| name.rsplit('.').next() == Some(message.name())).unwrap()
}

impl Hints {
    pub fn message(&self, dice: &mut Dice, name: &str, depth: usize) -> Vec<u8> {
        let (fields, mut out) = (&descriptor(name).field, Vec::new());
        let choice = |field: &FieldDescriptorProto| field.oneof_index.filter(|_| !field.proto3_optional());
        let choices = fields.iter().filter(|field| choice(field).is_some()).collect_vec();
        let chosen = (!choices.is_empty()).then(|| dice.pick(&choices).number());
        for field in fields.iter().filter(|_| depth < 6) {
            let is_set = match choice(field) {
                Some(_) => chosen == Some(field.number()),
                None if self.0.contains_key(field.name()) => !dice.one_in(40),
                // Few requests would be valid if the fields that take objects or free text were often set.
                None if field.r#type() == Type::String || field.name() == "objects" => dice.one_in(20),
                None => dice.one_in(if depth == 0 { 6 } else { 3 }),
            };
            let count = if field.label() == Label::Repeated { 1 + dice.below(2) } else { 1 };
            (0..count).filter(|_| is_set).for_each(|_| self.field(dice, field, depth, &mut out));
        }
        out
    }

    fn field(&self, dice: &mut Dice, field: &FieldDescriptorProto, depth: usize, out: &mut Vec<u8>) {
        let hint = self.0.get(field.name()).filter(|values| !values.is_empty()).map(|values| dice.pick(values));
        let (tag, number) =
            (field.number() as u32, if dice.one_in(2) { dice.below(5) as i64 } else { *dice.pick(NUMBERS) });
        match (field.r#type(), hint) {
            (Type::Message, _) => encoding::bytes::encode(tag, &self.message(dice, field.type_name(), depth + 1), out),
            (Type::String | Type::Bytes, Some(text)) if !dice.one_in(20) => encoding::string::encode(tag, text, out),
            (Type::String | Type::Bytes, _) => {
                encoding::string::encode(tag, &dice.mutate_text(hint.map_or("a", |it| it)), out)
            }
            (Type::Double, _) => encoding::double::encode(tag, &(number as f64 / dice.below(3) as f64), out),
            (Type::Float, _) => encoding::float::encode(tag, &(number as f32 / dice.below(3) as f32), out),
            (Type::Enum, _) => encoding::int64::encode(tag, &(dice.below(5) as i64), out),
            _ if field.name() == "nanos" && !dice.one_in(4) => {}
            _ => encoding::int64::encode(tag, &hint.and_then(|text| text.parse().ok()).unwrap_or(number), out),
        }
    }
}
