//! From the bytes that people have to objects, and back.

use std::borrow::Cow;

use rayon::prelude::*;
use serde::{Deserializer, de::DeserializeOwned};

use super::{
    Change, Kind, Object, View,
    json::{self, Fault},
    yaml,
};

/// The most objects in one input: several times what a cluster of 5,000 nodes holds.
pub const MAX_OBJECTS: usize = 2_000_000;

/// Input that cannot be read. The message names the cause and the place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InputError(String);

impl InputError {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(super) fn too_many() -> Self {
        Self(format!("the input has more than the limit of {MAX_OBJECTS} objects"))
    }

    /// Adds a place, which matters most for an object that has no name.
    pub(super) fn at(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{self} ({place})"))
    }

    pub(super) fn not_objects() -> Self {
        Self::new("expected Kubernetes objects but found plain text; with `kubectl get`, add `-o json` or `-o yaml`")
    }

    pub(super) fn in_object(text: &str, kind: &str, cause: &str) -> Self {
        let value: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let names: Vec<_> = ["namespace", "name"].iter().filter_map(|key| value["metadata"][key].as_str()).collect();
        Self(format!("{}: {cause}", format!("{kind} {}", names.join("/")).trim_end()))
    }
}

/// UTF-8, or the UTF-16 that a byte-order mark announces.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, InputError> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count() + 1;
        return Err(InputError(format!("line {line}: not valid {} text", encoding.name())));
    }
    Ok(text)
}

fn describe(fault: Fault, text: &str) -> InputError {
    match fault {
        Fault::Content(error) => error,
        Fault::Syntax { at, cause, truncated } => {
            let before = &text.as_bytes()[..at.min(text.len())];
            let line = memchr::memchr_iter(b'\n', before).count() + 1;
            let column = before.len() - memchr::memrchr(b'\n', before).map_or(0, |end| end + 1) + 1;
            let cause = match &text.as_bytes()[before.len()..] {
                _ if truncated => "the text ends early; was it cut short?",
                rest if rest.starts_with(b"==== START logs") => {
                    "these are logs; give `kubectl cluster-info dump` an --output-directory, and pass that folder"
                }
                _ => &cause,
            };
            InputError(format!("not valid JSON at line {line}, column {column}: {cause}"))
        }
    }
}

fn from_yaml(text: &str) -> Result<Vec<Change>, InputError> {
    let pieces = yaml::pieces(text)?;
    let read = |piece| yaml::documents_of_piece(piece).and_then(from_documents).ok();
    let apart: Option<Vec<_>> = (pieces.len() > 1).then(|| pieces.par_iter().map(read).collect()).flatten();
    match apart.map(|parts| parts.into_iter().flatten().collect::<Vec<_>>()) {
        Some(changes) if changes.len() > MAX_OBJECTS => Err(InputError::too_many()),
        Some(changes) => Ok(changes),
        // Only the whole text has the right line numbers and all the anchors.
        None => from_documents(yaml::documents(text)?),
    }
}

fn from_documents(documents: Vec<String>) -> Result<Vec<Change>, InputError> {
    let mut changes = Vec::new();
    for (at, document) in documents.iter().enumerate() {
        json::changes(document, &mut changes).map_err(|fault| match fault {
            Fault::Content(error) if documents.len() > 1 => {
                error.at(format_args!("document {}, not counting empty ones", at + 1))
            }
            Fault::Content(error) => error,
            Fault::Syntax { cause, .. } => InputError(cause),
        })?;
    }
    Ok(changes)
}

/// Reads JSON or YAML: single objects, lists, typed lists, and any number of them. Unknown kinds are left out.
pub fn read(bytes: &[u8]) -> Result<Vec<Change>, InputError> {
    let text = decode(bytes)?;
    let start = text.trim_start();
    if start.starts_with("NAME ") || start.starts_with("NAMESPACE ") {
        return Err(InputError(format!("line 1: {}", InputError::not_objects())));
    }
    if !start.starts_with(['{', '[']) {
        return from_yaml(&text);
    }
    let mut changes = Vec::new();
    match json::changes(&text, &mut changes) {
        Ok(()) => Ok(changes),
        // YAML in flow style opens as JSON does.
        Err(fault @ Fault::Syntax { truncated: false, .. }) => from_yaml(&text).map_err(|_| describe(fault, &text)),
        Err(fault) => Err(describe(fault, &text)),
    }
}

/// Reads JSON, as text or as a value, that stands at `place` in its document. An error names the field.
pub fn read_typed<'de, T: DeserializeOwned>(
    place: &str,
    json: impl Deserializer<'de, Error = serde_json::Error>,
) -> Result<T, InputError> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        let (path, cause) = (format!("{place}.{}", error.path()), json::without_position(error.inner()));
        InputError(match path.trim_matches('.') {
            "" => cause,
            path => format!("{path}: {cause}"),
        })
    })
}

/// Reads every document of a JSON or YAML file that holds something other than cluster objects.
pub fn read_documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, InputError> {
    let parse = |text: &String| read_typed("", &mut serde_json::Deserializer::from_str(text));
    yaml::documents(&decode(bytes)?)?.iter().map(parse).collect()
}

/// Reads a file that holds one document, such as a policy or a configuration.
pub fn read_document<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, InputError> {
    let found = <[T; 1]>::try_from(read_documents(bytes)?);
    found.map(|[one]| one).map_err(|all| InputError(format!("expected one document but found {}", all.len())))
}

impl Object {
    /// Reads one object of a known kind, whether or not it states that kind.
    pub fn from_json(kind: Kind, bytes: &[u8]) -> Result<Self, InputError> {
        json::object(kind, &decode(bytes)?)
    }
}

/// The whole view as a Kubernetes List, in a fixed order. A kind that is known to be empty is an empty typed list.
pub fn write(view: &View) -> Vec<u8> {
    let mut out = br#"{"apiVersion":"v1","kind":"List","items":["#.to_vec();
    let mut separator: &[u8] = b"\n";
    for kind in Kind::iter().filter(|kind| view.knows(*kind)) {
        let mut objects: Vec<&Object> = view.all(kind).collect();
        objects.sort_unstable_by_key(|object| object.metadata().key());
        if objects.is_empty() {
            let (version, name) = (kind.api_version(), kind.name());
            out.extend(std::mem::replace(&mut separator, b",\n"));
            out.extend(format!(r#"{{"apiVersion":"{version}","kind":"{name}List","items":[]}}"#).bytes());
        }
        for object in objects {
            out.extend(std::mem::replace(&mut separator, b",\n"));
            serde_json::to_writer(&mut out, object).expect("objects have only string keys, and memory takes any write");
        }
    }
    out.extend(b"\n]}\n");
    out
}
