//! Turns YAML into JSON, as kubectl does before it reads an object.

use serde::{Deserialize, Deserializer};

use super::{InputError, MAX_OBJECTS};

struct Json(String);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        serde_json::to_string(&serde_transcode::Transcoder::new(from)).map(Self).map_err(serde::de::Error::custom)
    }
}

/// The library's limits on aliases and nesting stay. Those on plain size are raised to what the text can hold.
fn options(text: &str) -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_documents = MAX_OBJECTS;
    budget.max_events += 2 * text.len();
    budget.max_nodes += text.len();
    budget.max_total_scalar_bytes += text.len();
    budget.max_total_comment_bytes += text.len();
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.legacy_octal_numbers = true;
    // A quoted line could hold a secret.
    options.with_snippet = false;
    options
}

/// The JSON text of each document that is not empty.
pub fn documents(text: &str) -> Result<Vec<String>, InputError> {
    let documents: Vec<Json> = serde_saphyr::from_multiple_with_options(text, options(text))
        .map_err(|error| InputError::new(format!("not valid YAML: {error}")))?;
    Ok(documents.into_iter().map(|Json(text)| text).filter(|text| text != "null").collect())
}
