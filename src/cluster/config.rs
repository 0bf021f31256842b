//! Finds a policy or a component's configuration in the files that people keep one in.

use itertools::Itertools;
use serde_json::Value;

use super::{InputError, read_document, read_documents};

/// The one document of a kind: bare, in a ConfigMap, or among other objects, as `helm template` prints them.
/// A lone document that states no kind is taken at the caller's word.
pub fn read_config(bytes: &[u8], kind: &str) -> Result<Value, InputError> {
    let mut documents: Vec<Value> = read_documents(bytes)?;
    let objects = documents.iter().flat_map(|it| it["items"].as_array().map_or(std::slice::from_ref(it), |it| it));
    let mut found: Vec<Value> = objects.clone().map(|object| held_by(object, kind)).flatten_ok().try_collect()?;
    let others = objects.filter_map(|object| object["kind"].as_str()).unique().take(8).join(", ");
    let lack = match (found.len(), documents.as_slice()) {
        (1, _) => return Ok(found.remove(0)),
        (0, [Value::Object(_)]) if others.is_empty() => return Ok(documents.remove(0)),
        (0, [Value::String(_)]) => return Err(InputError::not_objects()),
        (0, _) if others.is_empty() => "no object with a `kind`".into(),
        (0, _) => format!("only {others}"),
        (count, _) => count.to_string(),
    };
    Err(InputError::new(format!("expected one {kind}, bare or in a ConfigMap, but found {lack}")))
}

/// The text of that document alone. The objects around it may be Secrets.
pub fn config_text(text: &str, kind: &str) -> Result<String, InputError> {
    let config = read_config(text.as_bytes(), kind)?;
    let is_bare = read_document::<Value>(text.as_bytes()).is_ok_and(|whole| whole == config);
    Ok(if is_bare { text.into() } else { format!("{config:#}") })
}

fn held_by(object: &Value, kind: &str) -> Result<Vec<Value>, InputError> {
    if object["kind"] != "ConfigMap" {
        return Ok(Vec::from_iter((object["kind"] == kind).then(|| object.clone())));
    }
    let mut found = Vec::new();
    for (key, text) in object["data"].as_object().into_iter().flatten() {
        let Some(text) = text.as_str().filter(|text| text.contains(kind)) else { continue };
        let documents = read_documents::<Value>(text.as_bytes());
        let documents = documents.map_err(|cause| InputError::new(format!("data[{key:?}]: {cause}")))?;
        found.extend(documents.into_iter().filter(|document| document["kind"] == kind));
    }
    Ok(found)
}
