//! Standard output: JSON, YAML, a web page, or tables for people.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use itertools::Itertools;
use serde::Serialize;

use super::Failure;
use crate::{
    api::{
        Invalid, pb,
        words::{escape_controls, printable, some_of},
    },
    server::plan_page,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    /// Tables with more columns, and nothing shortened
    Wide,
    /// The RPC's response, in protobuf's JSON mapping
    Json,
    /// The same, as YAML
    Yaml,
    /// A plan's web page, as one file
    Html,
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

/// An answer that has a web page, which also shows what was asked.
pub trait HoldsPlan: Readable {
    type Request;

    fn with_request(&self, request: Self::Request) -> pb::GetPlanResponse;
}

impl HoldsPlan for pb::PlanEvictionsResponse {
    type Request = pb::PlanEvictionsRequest;

    fn with_request(&self, request: Self::Request) -> pb::GetPlanResponse {
        pb::GetPlanResponse { plan: self.plan.clone(), request: Some(request), ..Default::default() }
    }
}

impl HoldsPlan for pb::ShutdownPlanResponse {
    type Request = pb::ShutdownPlanRequest;

    fn with_request(&self, request: Self::Request) -> pb::GetPlanResponse {
        pb::GetPlanResponse { shutdown: self.plan.clone(), shutdown_request: Some(request), ..Default::default() }
    }
}

impl HoldsPlan for pb::GetPlanResponse {
    type Request = ();

    fn with_request(&self, (): ()) -> Self {
        self.clone()
    }
}

impl Output {
    /// A command that changes something, and prints no plan, calls this before it does.
    pub fn refuse_html(self) -> Result<(), Failure> {
        match self.format {
            Format::Html => Err(Invalid::field("--output", "only a plan can be printed as html").into()),
            _ => Ok(()),
        }
    }

    pub fn print(self, answer: &impl Readable) -> Result<(), Failure> {
        let text = match self.format {
            Format::Json => safe_json(serde_json::to_string_pretty(answer)? + "\n"),
            Format::Yaml => yaml(answer)?,
            Format::Html => return self.refuse_html(),
            Format::Table | Format::Wide => {
                let is_coloured = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
                let mut page = Page { blocks: Vec::new(), is_wide: self.format == Format::Wide, is_coloured };
                answer.write(&mut page);
                page.blocks.join("\n\n") + "\n"
            }
        };
        write_out(text.as_bytes())
    }

    pub fn print_plan<A: HoldsPlan>(self, answer: &A, request: A::Request) -> Result<(), Failure> {
        match self.format {
            Format::Html => write_out(plan_page(&answer.with_request(request)).as_bytes()),
            _ => self.print(answer),
        }
    }
}

pub fn write_out(bytes: &[u8]) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}

/// JSON itself escapes only the first 32 control characters.
pub fn safe_json(json: String) -> String {
    escape_controls(json, |control| format!("\\u{:04x}", u32::from(control)))
}

pub fn yaml(value: &impl Serialize) -> Result<String, Failure> {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.prefer_block_scalars = false;
    // The library escapes all but the marks that turn text around, which no valid name or label holds.
    Ok(safe_json(serde_saphyr::to_string_with_options(value, options)?))
}

/// Paragraphs and tables, a blank line apart. Everything put on it is made [`printable`].
pub struct Page {
    blocks: Vec<String>,
    pub is_wide: bool,
    is_coloured: bool,
}

impl Page {
    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let block = lines.into_iter().map(|line| printable(line.as_ref()).into_owned()).join("\n");
        self.blocks.extend(Some(block).filter(|block| !block.is_empty()));
    }

    pub fn verdict(&mut self, is_good: bool, headline: &str, details: impl IntoIterator<Item = String>) {
        let colour = if is_good { AnsiColor::Green } else { AnsiColor::Red };
        let style = if self.is_coloured { colour.on_default().bold() } else { Style::new() };
        let details = details.into_iter().map(|line| format!("\n{}", printable(&line))).join("");
        self.blocks.push(format!("{style}{}{style:#}{details}", printable(headline)));
    }

    /// A cell that only `-o wide` fills.
    pub fn wide(&self, text: impl FnOnce() -> String) -> String {
        if self.is_wide { text() } else { String::new() }
    }

    /// A list in a cell, which only `-o wide` gives whole.
    pub fn list(&self, entries: &[impl Display]) -> String {
        if self.is_wide { entries.iter().join(",") } else { some_of(entries) }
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
