//! Small changes to text and to JSON, drawn to the values at which code tends to break.

use serde_json::{Value, json};

#[rustfmt::skip]
pub const NUMBERS: &[i64] = &[
    0, 1, 2, 3, -1, 100, 101, 65_536, 253_402_300_799, -62_135_596_800, 9_223_372_036,
    i32::MAX as i64, i32::MIN as i64, u32::MAX as i64, i64::MAX, i64::MIN,
];
#[rustfmt::skip]
const QUANTITIES: &[&str] = &[
    "0", "1n", "-1", "8Ei", "1e999", "1e-2147483648", "9223372036854775807", "9223372036854775807m", "2147483647",
    "-2147483648", "0%", "100%", "2147483647%", "-1%", "2562047h", "-2562047h", "1ns", "0s",
];
const TIMES: &[&str] =
    &["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "9999-12-30T21:59:59Z", "-009999-01-02T02:00:00Z"];
#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    "", " ", "\0", "\n", "\t", "é", "𝄞", "\u{feff}", "'", "\"", "\\", "/", "//", "*", "&a ", "*a", "<<: ", "!!binary ", "---\n",
    "- ", ": ", "#", "|", "{", "}", "[", "]", "(", ")", ",", "!", "=", "!=", " in ", ">", ".", "-", "+", "e", "E", "i", "%", "h",
    "µs", "null", "true", "items", "\\ud800", "99999999999999999999999999999999999999999",
];

/// SplitMix64, so that a seed means the same in every release of every crate.
pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64, round: u64) -> Self {
        Self(Self(seed).roll() ^ Self(!round).roll())
    }

    fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.roll() % bound as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    pub fn mutate_bytes(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for _ in 0..=self.below(3) {
            let start = self.below(bytes.len() + 1);
            let span = start..bytes.len().min(start + self.below(9));
            let new = match self.below(6) {
                0 => Vec::new(),
                1 => vec![self.roll() as u8],
                2 => bytes[span.clone()].repeat(*self.pick(&[2, 3, 300])),
                3 => self.pick(QUANTITIES).as_bytes().into(),
                _ => self.pick(SCRAPS).as_bytes().into(),
            };
            bytes.splice(if self.one_in(2) { span } else { start..start }, new);
        }
        bytes
    }

    pub fn mutate_text(&mut self, text: &str) -> String {
        String::from_utf8_lossy(&self.mutate_bytes(text.as_bytes())).into()
    }

    /// Changes one value somewhere within. `donor` is a document of the same kind, whose parts may be grafted on.
    pub fn mutate_json(&mut self, value: &mut Value, donor: &Value) {
        match value {
            Value::Object(fields) if !fields.is_empty() && !self.one_in(12) => {
                let key = fields.keys().nth(self.below(fields.len())).unwrap().clone();
                self.mutate_json(&mut fields[&key], &donor[&key]);
            }
            Value::Array(items) if !items.is_empty() && !self.one_in(8) => {
                let at = self.below(items.len());
                self.mutate_json(&mut items[at], &donor[0]);
            }
            _ if self.one_in(8) => {
                *value = self.pick(&[json!(null), json!([]), json!({}), json!(""), json!(0.5)]).clone()
            }
            Value::Object(fields) => fields.extend(donor.as_object().cloned().unwrap_or_default()),
            Value::Array(items) => items.extend(donor.as_array().unwrap_or(items).clone()),
            Value::Bool(flag) => *flag = !*flag,
            Value::Number(_) | Value::Null => *value = json!(self.pick(NUMBERS)),
            Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => *value = json!(self.pick(TIMES)),
            Value::String(text) if text.starts_with(|c: char| c.is_ascii_digit()) => {
                *value = json!(self.pick(QUANTITIES))
            }
            Value::String(_) if donor.is_string() && self.one_in(2) => *value = donor.clone(),
            Value::String(text) => *text = self.mutate_text(text),
        }
    }

    /// Sets the numbers, amounts and times within to extremes, each with a chance of one in `rarity`.
    pub fn stretch(&mut self, value: &mut Value, rarity: usize) {
        match value {
            Value::Object(fields) => fields.values_mut().for_each(|field| self.stretch(field, rarity)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.stretch(item, rarity)),
            Value::String(text) if !text.starts_with(|c: char| c.is_ascii_digit()) => {}
            _ if self.one_in(rarity) => self.mutate_json(value, &Value::Null),
            _ => {}
        }
    }
}
