//! One revision of a cluster's log, as it is stored. A checkpoint has the same form, and starts from nothing.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Ledger, book::Entry};
use crate::cluster::{Change, InputError, Kind, Object, ObjectKey, Str, View};

/// A mirrored cluster as of one revision. Cheap to clone.
#[derive(Clone, Default)]
pub struct State {
    pub revision: i64,
    pub view: View,
    pub ledger: Ledger,
}

/// An object is written from its type, and read as text until its kind is known.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Edit<O = Object> {
    Put(Kind, O),
    Delete(ObjectKey),
    Unreadable(ObjectKey, Str),
    Known(Kind, bool),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record<O = Object> {
    pub edits: Vec<Edit<O>>,
    pub entries: Vec<Entry>,
}

impl Edit {
    pub fn apply(self, view: &mut View) {
        match self {
            Self::Put(_, object) => view.apply(Change::Put(object)),
            Self::Delete(key) => view.apply(Change::Delete(key)),
            Self::Unreadable(key, cause) => view.apply(Change::Unreadable(key, cause)),
            Self::Known(kind, true) => view.apply(Change::Listed(kind)),
            Self::Known(kind, false) => view.forget(kind),
        }
    }
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is a string")
    }
}

impl State {
    /// As JSON, the record that leads from nothing to this state.
    pub fn checkpoint(&self) -> impl Serialize + use<> {
        let mut edits = Vec::new();
        for kind in Kind::iter().filter(|kind| self.view.knows(*kind)) {
            edits.push(Edit::Known(kind, true));
            edits.extend(self.view.all(kind).map(|object| Edit::Put(kind, object.clone())));
        }
        edits.extend(self.view.unreadable().map(|(key, cause)| Edit::Unreadable(key.clone(), cause.clone())));
        Record { edits, entries: vec![Entry::Whole(Box::new(self.ledger.clone()))] }
    }

    /// Moves on to the revision that `record` holds.
    pub fn follow(&mut self, revision: i64, record: &[u8]) -> Result<(), InputError> {
        let record: Record<&RawValue> =
            serde_json::from_slice(record).map_err(|error| InputError::new(format!("revision {revision}: {error}")))?;
        for edit in record.edits {
            let edit = match edit {
                Edit::Put(kind, text) => Edit::Put(kind, Object::from_json(kind, text.get().as_bytes())?),
                Edit::Delete(key) => Edit::Delete(key),
                Edit::Unreadable(key, cause) => Edit::Unreadable(key, cause),
                Edit::Known(kind, is_known) => Edit::Known(kind, is_known),
            };
            edit.apply(&mut self.view);
        }
        record.entries.into_iter().for_each(|entry| self.ledger.apply(entry));
        self.revision = revision;
        Ok(())
    }
}
