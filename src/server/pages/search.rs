//! A list with a form that narrows it, and a link to its next page.

use std::collections::BTreeMap;

use askama::Template;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use tonic::{Code, Status};

use super::{
    PageError,
    frame::{Frame, Html},
    table::Table,
};
use crate::api::{Invalid, time};

/// A page's query string.
#[derive(Default, serde::Deserialize)]
#[serde(transparent)]
pub struct Search(BTreeMap<String, String>);

/// An input of the form: its name in the query, and a hint of what goes in it.
pub type Field = (&'static str, &'static str);

pub const PAGE_SIZE: u32 = 50;
pub const SINCE: Field = ("since", "2027-01-31 09:00");
pub const UNTIL: Field = ("until", "2027-01-31");

impl Search {
    pub fn text(&self, name: &str) -> String {
        self.0.get(name).map(|text| text.trim().into()).unwrap_or_default()
    }

    /// In UTC, unless it states an offset.
    pub fn time(&self, name: &str) -> Result<Option<pbjson_types::Timestamp>, Invalid> {
        let text = self.text(name);
        let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
        let parsed = (!text.is_empty()).then(|| text.parse::<Timestamp>().or_else(in_utc)).transpose();
        parsed
            .map(|it| it.map(time::timestamp))
            .map_err(|_| Invalid::field(name, "expected a time such as 2027-01-31 09:00"))
    }

    /// An enum's value, by the words that a table shows it as. 0 if none is given.
    pub fn choice<E: Into<i32>>(&self, name: &str, parse: fn(&str) -> Result<E, &'static str>) -> Result<i32, Invalid> {
        match self.text(name).as_str() {
            "" => Ok(0),
            text => parse(text).map(Into::into).map_err(|cause| Invalid::field(name, cause)),
        }
    }

    /// The query of the same search's next page, if there is one.
    fn next(&self, token: &str) -> Option<String> {
        let kept = self.0.iter().filter(|(name, value)| *name != "page" && !value.is_empty());
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        (!token.is_empty()).then(|| query.extend_pairs(kept).append_pair("page", token).finish())
    }
}

#[derive(Template)]
#[template(path = "list.html")]
pub struct List<'l> {
    pub search: &'l Search,
    pub fields: &'l [Field],
    /// The rows and the token of the next page, or what is wrong with the search.
    pub found: Result<(Table, String), String>,
    /// Shown in place of no rows.
    pub blank: &'l str,
}

impl Search {
    /// A search that makes no sense gets its form back, with the cause.
    pub fn page(
        &self,
        title: &str,
        fields: &[Field],
        found: Result<(Table, String), Status>,
    ) -> Result<Html, PageError> {
        let found = match found {
            Err(status) if matches!(status.code(), Code::InvalidArgument | Code::NotFound) => {
                Err(status.message().into())
            }
            other => Ok(other?),
        };
        let found = found.map(|(table, next)| (table.showing(PAGE_SIZE as usize), next));
        Ok(Frame::served(title, &List { search: self, fields, found, blank: "Nothing was found." }))
    }
}
