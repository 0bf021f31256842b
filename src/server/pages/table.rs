//! Tables that stay quick at any length, and the small drawings in their cells.

use askama::Template;
use itertools::Itertools;

/// Rows beyond those shown are folded away in runs of this many. The browser finds text there, but lays nothing out.
const FOLD: usize = 500;
/// The most rows in one table.
const MOST: usize = 10_000;

#[derive(Template)]
#[template(path = "cell.html", whitespace = "suppress")]
pub enum Cell {
    #[template(block = "text")]
    Text { text: String },
    /// Never broken across lines.
    #[template(block = "name")]
    Name { text: String },
    #[template(block = "link")]
    Link { text: String, target: String },
    #[template(block = "verdict")]
    Verdict { text: String, class: &'static str },
    /// A bar for before over a bar for after, each as a share of `full`.
    #[template(block = "bars")]
    Bars { before: u32, after: u32, full: u32, unit: &'static str },
    /// A stretch of a timeline that is `full` long.
    #[template(block = "span")]
    Span { start: i32, length: i32, full: i32 },
    /// A count, shaded from 1 to 4. Blank if it is 0.
    #[template(block = "heat")]
    Heat { count: usize, shade: usize },
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text { text: text.to_string() }
    }

    pub fn name(text: impl ToString) -> Self {
        Self::Name { text: text.to_string() }
    }

    pub fn verdict(text: &str, is_good: bool) -> Self {
        Self::Verdict { text: text.into(), class: if is_good { "good" } else { "bad" } }
    }

    /// A link to a plan's page.
    pub fn plan(text: impl ToString, id: &str) -> Self {
        if id.is_empty() {
            Self::name("")
        } else {
            Self::Link { text: text.to_string(), target: format!("/plans/{id}") }
        }
    }

    /// A link to a list, narrowed.
    pub fn search(text: impl ToString, path: &str, filters: &[(&str, &str)]) -> Self {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(filters).finish();
        Self::Link { text: text.to_string(), target: format!("{path}?{query}") }
    }

    fn is_blank(&self) -> bool {
        matches!(self, Self::Text { text } | Self::Name { text } if text.is_empty())
    }
}

#[derive(Template)]
#[template(path = "table.html", whitespace = "suppress")]
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<Cell>>,
    shown: usize,
    omitted: usize,
}

impl Table {
    /// A column with nothing in it is left out.
    pub fn new<R: Into<Vec<Cell>>>(
        header: impl IntoIterator<Item = impl ToString>,
        rows: impl IntoIterator<Item = R>,
    ) -> Self {
        let mut given = rows.into_iter();
        let rows: Vec<Vec<Cell>> = given.by_ref().take(MOST).map(Into::into).collect();
        let header = header.into_iter().map(|title| title.to_string()).collect_vec();
        let used = (0..header.len()).map(|column| rows.iter().any(|row| !row[column].is_blank())).collect_vec();
        let rows = rows.into_iter().map(|row| keep(row, &used)).collect();
        Self { header: keep(header, &used), rows, shown: 15, omitted: given.count() }
    }

    /// How many rows stand before the first fold. A table of up to twice as many is shown whole.
    pub fn showing(self, shown: usize) -> Self {
        Self { shown, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Runs of rows, each with the number of rows before it.
    fn parts(&self) -> Vec<(usize, &[Vec<Cell>])> {
        let (shown, folded) =
            self.rows.split_at(if self.rows.len() > 2 * self.shown { self.shown } else { self.rows.len() });
        let folds = folded.chunks(FOLD).enumerate().map(|(at, rows)| (self.shown + at * FOLD, rows));
        [(0, shown)].into_iter().chain(folds).collect()
    }
}

fn keep<T>(entries: Vec<T>, used: &[bool]) -> Vec<T> {
    entries.into_iter().zip(used).filter_map(|(entry, used)| used.then_some(entry)).collect()
}

/// Tables under a heading. One with no rows is not shown.
#[derive(Template)]
#[template(path = "section.html")]
pub struct Section {
    pub title: &'static str,
    pub note: String,
    pub tables: Vec<Table>,
}

impl Section {
    pub fn new(title: &'static str, note: impl ToString, tables: impl IntoIterator<Item = Table>) -> Self {
        Self { title, note: note.to_string(), tables: tables.into_iter().filter(|table| !table.is_empty()).collect() }
    }
}
