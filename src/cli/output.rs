//! Standard output: JSON, or tables for people.

use std::{
    borrow::Cow,
    io::{self, BufWriter, Write},
};

use itertools::Itertools;
use serde::Serialize;

use super::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    /// The RPC's response, in protobuf's JSON mapping
    Json,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// How to print the answer
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "table", global = true)]
    pub format: Format,
}

/// An answer that people can read.
pub trait Readable: Serialize {
    fn write(&self, page: &mut Page);
}

impl Output {
    pub fn print(self, answer: &impl Readable) -> Result<(), Failure> {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let written = match self.format {
            Format::Json => serde_json::to_writer_pretty(&mut out, answer).map_err(io::Error::from),
            Format::Table => {
                let mut page = Page::default();
                answer.write(&mut page);
                out.write_all(page.blocks.join("\n\n").as_bytes())
            }
        };
        match written.and_then(|()| writeln!(out)).and_then(|()| out.flush()) {
            // The reader, such as `head`, has seen enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => Ok(other?),
        }
    }
}

/// Text with its control characters escaped, so that cluster data cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() })
        .collect::<String>()
        .into()
}

/// Paragraphs and tables, a blank line apart. Everything put on it is made [`printable`].
#[derive(Default)]
pub struct Page {
    blocks: Vec<String>,
}

impl Page {
    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let block = lines.into_iter().map(|line| printable(line.as_ref()).into_owned()).join("\n");
        self.blocks.extend(Some(block).filter(|block| !block.is_empty()));
    }

    /// A table in kubectl's style. One with no rows is left out, and so is a column with nothing in it.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let rows = rows.into_iter().collect_vec();
        if rows.is_empty() {
            return;
        }
        let used = (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect_vec();
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(used.iter().map(|&column| header[column]));
        table.add_rows(rows.iter().map(|row| used.iter().map(|&column| printable(&row[column]))));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
        self.blocks.push(table.trim_fmt());
    }
}
