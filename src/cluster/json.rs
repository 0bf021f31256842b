//! Finds the objects in JSON text, and reads a long list on all cores.
//!
//! serde_json reads every value. Only the punctuation between a list's items is walked here, which is what lets each
//! item go straight into the struct of its kind, in one pass.

use std::{io, marker::PhantomData, sync::Arc};

use rayon::prelude::*;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::{Change, InputError, Kind, MAX_OBJECTS, Object, Str};

const CHUNK: usize = 1 << 19;
const DEEPEST_LIST: usize = 8;

/// Why text could not be read.
pub enum Fault {
    /// It is not JSON, from this byte on.
    Syntax {
        at: usize,
        cause: String,
        truncated: bool,
    },
    Content(InputError),
}

impl From<InputError> for Fault {
    fn from(error: InputError) -> Self {
        Self::Content(error)
    }
}

/// An item of a list. One that cannot be read straight away is put off until the list's own kind is known.
enum Item<'t> {
    Read(Object),
    PutOff(&'t str),
}

/// Consecutive items, and where the next one starts or, if `closed`, where the list has ended.
struct Run<'t> {
    items: Vec<Item<'t>>,
    next: usize,
    closed: bool,
}

#[derive(Default)]
struct Header {
    api_version: Str,
    kind: Str,
}

impl Header {
    /// The kind of a typed list's items.
    fn item_kind(&self) -> Option<Kind> {
        Kind::of(&self.api_version, self.kind.strip_suffix("List")?)
    }
}

#[derive(Clone, Copy)]
struct Cursor<'t> {
    text: &'t str,
    at: usize,
}

impl<'t> Cursor<'t> {
    fn peek(&mut self) -> Option<u8> {
        let rest = &self.text.as_bytes()[self.at..];
        self.at += rest.len() - rest.trim_ascii_start().len();
        self.text.as_bytes().get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Result<(), Fault> {
        if self.take(byte) {
            return Ok(());
        }
        let (cause, truncated) = (format!("expected `{}`", char::from(byte)), self.peek().is_none());
        Err(Fault::Syntax { at: self.at, cause, truncated })
    }

    fn value<T: Deserialize<'t>>(&mut self) -> Result<T, Fault> {
        let rest = &self.text[self.at..];
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
        let value =
            stream.next().ok_or(Fault::Syntax { at: self.text.len(), cause: String::new(), truncated: true })?;
        let value = value.map_err(|error| {
            let line_start: usize = rest.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let at = self.at + line_start + error.column().saturating_sub(1);
            Fault::Syntax { at, cause: without_position(&error), truncated: error.is_eof() }
        })?;
        self.at += stream.byte_offset();
        Ok(value)
    }

    /// Reads a member's value if it belongs to the header.
    fn header_member(&mut self, key: &str, header: &mut Header) -> Result<bool, Fault> {
        let field = match key {
            "apiVersion" => &mut header.api_version,
            "kind" => &mut header.kind,
            _ => return Ok(false),
        };
        let is_text = self.peek() == Some(b'"');
        if is_text {
            *field = self.value()?;
        }
        Ok(is_text)
    }

    fn key(&mut self) -> Result<Str, Fault> {
        let key = self.value()?;
        self.expect(b':').map(|()| key)
    }

    /// The kind of the object here, if it says so first, as those from Kubernetes do.
    fn announced_kind(mut self, implied: Option<Kind>) -> Option<Kind> {
        let mut header = Header::default();
        for opener in [b'{', b','] {
            let key = self.take(opener).then(|| self.key().ok())??;
            if !self.header_member(&key, &mut header).ok()? {
                return implied.filter(|_| header.kind.is_empty());
            }
        }
        Kind::of(&header.api_version, &header.kind)
    }

    fn item(&mut self, implied: Option<Kind>) -> Result<Item<'t>, Fault> {
        if let Some(object) = self.announced_kind(implied).and_then(|kind| self.object(kind)) {
            return Ok(Item::Read(object));
        }
        let start = self.at;
        self.value::<IgnoredAny>()?;
        Ok(Item::PutOff(&self.text[start..self.at]))
    }

    fn object(&mut self, kind: Kind) -> Option<Object> {
        let mut reader = serde_json::Deserializer::from_str(&self.text[self.at..]);
        let object = Object::parse(kind, &mut reader).ok()?;
        self.at += reader.into_iter::<PhantomData<()>>().byte_offset();
        Some(object)
    }

    /// Reads the items that start before `limit`.
    fn run(mut self, limit: usize, implied: Option<Kind>) -> Result<Run<'t>, Fault> {
        let mut items = Vec::new();
        loop {
            let mut item = self.item(implied)?;
            if let (Item::Read(Object::Pod(pod)), Some(Item::Read(Object::Pod(before)))) = (&mut item, items.last()) {
                Arc::make_mut(pod).share_with(before);
            }
            items.push(item);
            let closed = self.take(b']');
            if !closed {
                self.expect(b',')?;
                self.peek();
            }
            if closed || (self.at >= limit && self.at < self.text.len()) {
                return Ok(Run { items, next: self.at, closed });
            }
        }
    }

    /// Reads a list, from just after its `[`.
    ///
    /// Chunks start where the text looks like the start of the first item. That is a guess, so a chunk's result is
    /// used only if the chunk before it ended exactly there.
    fn items(&mut self, implied: Option<Kind>) -> Result<Vec<Item<'t>>, Fault> {
        let mut items = Vec::new();
        if self.take(b']') {
            return Ok(items);
        }
        let (text, first) = (self.text, self.at);
        let bytes = text.as_bytes();
        let opening = &bytes[first..bytes.len().min(first + 80)];
        let opening = &opening[..memchr::memchr(b':', opening).unwrap_or(opening.len())];
        let item_start = |from: usize| {
            let window = &bytes[from..bytes.len().min(from + CHUNK)];
            let mut found = memchr::memmem::find_iter(window, opening).map(|offset| from + offset);
            found.find(|at| bytes[*at] == b'{' && bytes[..*at].trim_ascii_end().ends_with(b"},"))
        };
        loop {
            // Looking ahead only as far as the list has proved to be long keeps many short lists linear.
            let end = bytes.len().min(self.at + CHUNK.max(16 * (self.at - first)));
            let guesses = (self.at + CHUNK..end).step_by(CHUNK).filter_map(item_start).filter(|at| *at < end);
            let bounds: Vec<usize> = [self.at].into_iter().chain(guesses).chain([end]).collect();
            let read = |at: usize, limit: usize| Cursor { text, at }.run(limit, implied);
            let runs: Vec<_> = match bounds.as_slice() {
                [at, limit] => vec![read(*at, *limit)],
                _ => bounds.par_windows(2).map(|pair| read(pair[0], pair[1])).collect(),
            };
            for (pair, guessed) in bounds.windows(2).zip(runs) {
                if self.at > pair[0] && self.at >= pair[1] {
                    continue;
                }
                let run = if self.at == pair[0] { guessed } else { read(self.at, pair[1]) }?;
                items.extend(run.items);
                within_limit(items.len())?;
                self.at = run.next;
                if run.closed {
                    return Ok(items);
                }
            }
        }
    }

    /// Reads one value: an object, a list of objects, or a bare array of them.
    fn document(&mut self, implied: Option<Kind>, depth: usize, out: &mut Vec<Change>) -> Result<(), Fault> {
        if depth > DEEPEST_LIST {
            return Err(InputError::new(format!("lists are nested more than the limit of {DEEPEST_LIST} deep")).into());
        }
        if self.take(b'[') {
            return finish(self.items(implied)?, implied, depth, out);
        }
        let start = self.at;
        if !self.take(b'{') {
            return match self.value()? {
                serde_json::Value::Null => Ok(()),
                _ => Err(InputError::not_objects().into()),
            };
        }
        let (mut header, mut items) = (Header::default(), None);
        let mut members = 0;
        while !self.take(b'}') {
            if members > 0 {
                self.expect(b',')?;
            }
            members += 1;
            let key = self.key()?;
            if key == "items" && self.take(b'[') {
                items = Some(self.items(header.item_kind())?);
            } else if !self.header_member(&key, &mut header)? {
                self.value::<IgnoredAny>()?;
            }
        }
        // kubectl prints a list's `kind` after its items, and YAML has no closing bracket to miss.
        if let Some(items) =
            items.as_ref().filter(|_| !header.api_version.is_empty() && "List".starts_with(&*header.kind))
            && header.kind != "List"
        {
            let cause = format!("the list ends at item {} with no `kind: List`; was it cut short?", items.len());
            return Err(InputError::new(cause).into());
        }
        if header.kind.ends_with("List") || (header.kind.is_empty() && items.is_some()) {
            out.extend(header.item_kind().map(Change::Listed));
            let is_of_other_kind = header.item_kind().is_none() && !matches!(header.kind.as_str(), "" | "List");
            let items = items.filter(|_| !is_of_other_kind);
            return finish(items.unwrap_or_default(), header.item_kind(), depth, out);
        }
        let whole = &self.text[start..self.at];
        let kind = match header.kind.as_str() {
            "" if members == 0 => None,
            "" if implied.is_some() => implied,
            "" => return Err(InputError::in_object(whole, "an object", "it has no `kind`").into()),
            name => Kind::of(&header.api_version, name),
        };
        if let Some(kind) = kind {
            out.push(Change::Put(object(kind, whole)?));
        }
        Ok(within_limit(out.len())?)
    }
}

fn within_limit(objects: usize) -> Result<(), InputError> {
    if objects > MAX_OBJECTS {
        return Err(InputError::too_many());
    }
    Ok(())
}

fn finish(items: Vec<Item<'_>>, implied: Option<Kind>, depth: usize, out: &mut Vec<Change>) -> Result<(), Fault> {
    out.reserve(items.len());
    items.into_iter().enumerate().try_for_each(|(at, item)| match item {
        Item::Read(object) => {
            out.push(Change::Put(object));
            Ok(())
        }
        Item::PutOff(text) => Cursor { text, at: 0 }.document(implied, depth + 1, out).map_err(|fault| match fault {
            Fault::Content(error) => error.at(format_args!("item {} of the list", at + 1)).into(),
            syntax => syntax,
        }),
    })
}

/// serde_json counts lines from the start of the value that it was given, which is not where the user's file starts.
pub fn without_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    message.strip_suffix(&position).unwrap_or(&message).to_owned()
}

struct PlainNumbers;

impl serde_json::ser::Formatter for PlainNumbers {
    fn write_f64<W: ?Sized + io::Write>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        if value.abs() < 1e21 && value.fract() == 0.0 { write!(out, "{value}") } else { write!(out, "{value:?}") }
    }
}

/// Any value as JSON. `3.0` and `1e+06` become whole numbers, as in kubectl: Helm prints large numbers that way.
pub fn transcode<'de>(from: impl Deserializer<'de>) -> Result<String, serde_json::Error> {
    let mut json = serde_json::Serializer::with_formatter(Vec::new(), PlainNumbers);
    serde_transcode::transcode(from, &mut json)?;
    String::from_utf8(json.into_inner()).map_err(serde::ser::Error::custom)
}

/// Reads one object. Rewriting its numbers and tracking the path to a field are slow, so they wait for a failure.
pub fn object(kind: Kind, text: &str) -> Result<Object, InputError> {
    Object::parse(kind, &mut serde_json::Deserializer::from_str(text)).or_else(|_| {
        let plain = transcode(&mut serde_json::Deserializer::from_str(text));
        let (mut reader, mut track) =
            (serde_json::Deserializer::from_str(plain.as_deref().unwrap_or(text)), serde_path_to_error::Track::new());
        Object::parse(kind, serde_path_to_error::Deserializer::new(&mut reader, &mut track)).map_err(|error| {
            let (path, cause) = (track.path().to_string(), without_position(&error));
            InputError::in_object(text, kind.name(), &if path == "." { cause } else { format!("{path}: {cause}") })
        })
    })
}

/// Reads any number of JSON values, one after another.
pub fn changes(text: &str, out: &mut Vec<Change>) -> Result<(), Fault> {
    let mut cursor = Cursor { text, at: 0 };
    while cursor.peek().is_some() {
        cursor.document(None, 0, out)?;
    }
    Ok(())
}
