//! Turns YAML into JSON, as kubectl does before it reads an object.

use itertools::Itertools;
use memchr::memmem;
use serde::{Deserialize, Deserializer};

use super::{InputError, MAX_OBJECTS, json};

/// About how much text one core reads at a time.
const PIECE: usize = 1 << 18;
/// The most text around a list's items that is worth repeating in each piece.
const LONGEST_FRAME: usize = 1 << 10;

struct Json(String);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        json::transcode(from).map(Self).map_err(serde::de::Error::custom)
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

/// The library names a limit by its own identifier, and by the time that it gets here the error is only text.
fn complaint(error: &serde_saphyr::Error) -> InputError {
    let (text, budget) = (error.to_string(), serde_saphyr::Budget::default());
    let breached = text.split_once("budget breached: ").and_then(|(_, rest)| rest.split(' ').next());
    InputError::new(match breached.or(text.contains("alias replay").then_some("Events")) {
        Some("Depth") => format!("YAML is nested deeper than the limit of {} levels", budget.max_depth),
        Some("Aliases" | "Anchors") => format!("more than the limit of {} YAML aliases or anchors", budget.max_aliases),
        Some("Documents") => format!("more than the limit of {MAX_OBJECTS} YAML documents"),
        // Plain text cannot reach these.
        Some("Events" | "Nodes" | "ScalarBytes" | "RecordedAnchorEvents" | "RecordedAnchorBytes") => format!(
            "YAML aliases expand past the limit of {} values or {} MiB",
            budget.max_recorded_anchor_events,
            budget.max_total_scalar_bytes >> 20
        ),
        _ => format!("not valid YAML: {text}"),
    })
}

fn convert(text: &str, options: serde_saphyr::Options) -> Result<Vec<String>, InputError> {
    let documents: Vec<Json> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| complaint(&error))?;
    Ok(documents.into_iter().map(|Json(text)| text).filter(|text| text != "null").collect())
}

/// The JSON text of each document that is not empty.
pub fn documents(text: &str) -> Result<Vec<String>, InputError> {
    convert(text, options(text))
}

/// As [`documents`], for one of the [`pieces`]. An anchor is an error: it could be meant for another piece, and the
/// limit on what aliases expand to must hold for the text as a whole.
pub fn documents_of_piece(piece: &[&str; 3]) -> Result<Vec<String>, InputError> {
    let text = piece.concat();
    let mut options = options(&text);
    options.budget.iter_mut().for_each(|budget| budget.max_anchors = 0);
    convert(&text, options)
}

/// Cuts long text into parts that can be read apart: runs of documents, or shorter copies of a list as kubectl
/// prints it. Each is a head, a body and a tail.
pub fn pieces(text: &str) -> Result<Vec<[&str; 3]>, InputError> {
    let ((start, end), opener) = list_items(text).map_or(((0, text.len()), "\n---"), |span| (span, "\n- "));
    // Counting takes a moment, and reading so many would take minutes.
    if memmem::find_iter(&text.as_bytes()[start..end], opener).count() > MAX_OBJECTS {
        return Err(InputError::too_many());
    }
    let next = |at: &usize| {
        let from = (*at < end).then_some(end.min(at + PIECE))?;
        Some(memmem::find(&text.as_bytes()[from..end], opener.as_bytes()).map_or(end, |offset| from + offset + 1))
    };
    let cuts = std::iter::successors(Some(start), next).tuple_windows();
    Ok(cuts.map(|(from, to)| [&text[..start], &text[from..to], &text[end..]]).collect())
}

/// Where the items are, if the text is one list whose items are not indented.
fn list_items(text: &str) -> Option<(usize, usize)> {
    let mut lines = text.split_inclusive('\n');
    let mut start = 0;
    lines.find(|line| {
        start += line.len();
        line.trim_end() == "items:" || start > LONGEST_FRAME
    })?;
    let items = lines.take_while(|line| line.starts_with([' ', '#', '\r', '\n']) || line.starts_with("- "));
    let end = start + items.map(str::len).sum::<usize>();
    (text[start..].starts_with("- ") && start + text.len() - end <= LONGEST_FRAME).then_some((start, end))
}
