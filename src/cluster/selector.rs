//! Label selectors, in their structured form and in kubectl's `-l` syntax.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Labels, Str};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    #[default]
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

slim! {
    /// One test of one label.
    pub struct Requirement {
        pub key: Str,
        pub operator: Operator,
        pub values: Vec<Str>,
    }

    /// Matches the labels that pass all of its tests, so an empty one matches everything.
    pub struct Selector {
        pub match_labels: Labels,
        pub match_expressions: Vec<Requirement>,
    }
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: &[&str]) -> Self {
        Self { key: key.into(), operator, values: values.iter().map(Str::new).collect() }
    }

    /// Whether a label with this value, or without one, passes. A malformed requirement passes nothing.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|each| each == value));
        let compared = || match self.values.as_slice() {
            [bound] if !bound.starts_with(['-', '+']) => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !self.values.is_empty() && !listed(),
            Operator::Exists => self.values.is_empty() && value.is_some(),
            Operator::DoesNotExist => self.values.is_empty() && value.is_none(),
            Operator::Gt => compared().is_some_and(|order| order.is_gt()),
            Operator::Lt => compared().is_some_and(|order| order.is_lt()),
        }
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|each| each.accepts(labels.get(&each.key)))
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// Adds the tests of `other`.
    pub fn narrow(&mut self, other: &Self) {
        let equal = other.match_labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, &[value]));
        self.match_expressions.extend(equal.chain(other.match_expressions.iter().cloned()));
    }

    /// Adds a test for each of `keys` that `own` has, as the API server does with `matchLabelKeys`.
    pub fn narrow_by_keys(&mut self, keys: &[Str], operator: Operator, own: &Labels) {
        for key in keys {
            let requirement = own.get(key).map(|value| Requirement::new(key, operator, &[value]));
            self.match_expressions.extend(requirement.filter(|new| !self.match_expressions.contains(new)));
        }
    }

    /// Each key that must have one of a few values, with those values. Indexes are keyed on these.
    pub(super) fn anchors(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        let listed = self.match_expressions.iter().filter(|each| each.operator == Operator::In);
        let listed = listed.map(|each| (each.key.as_str(), each.values.iter().map(Str::as_str).collect()));
        self.match_labels.iter().map(|(key, value)| (key, vec![value])).chain(listed)
    }
}

impl From<Labels> for Selector {
    fn from(match_labels: Labels) -> Self {
        Self { match_labels, match_expressions: Vec::new() }
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let parts = text.split(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        let parse = |part: &str| {
            parse_requirement(part.trim()).ok_or_else(|| {
                format!("{part:?} in the selector {text:?} is not a test such as a=b, a!=b, a in (b,c), a or !a")
            })
        };
        let match_expressions = parts.filter(|_| !text.trim().is_empty()).map(parse).try_collect()?;
        Ok(Self { match_labels: Labels::default(), match_expressions })
    }
}

fn parse_requirement(text: &str) -> Option<Requirement> {
    let in_value = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let (negated, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest.trim_start()));
    let (key, rest) = text.split_at(text.find(|c| !in_value(c) && c != '/').unwrap_or(text.len()));
    let rest = rest.trim_start();
    let signs =
        [("==", Operator::In), ("=", Operator::In), ("!=", Operator::NotIn), (">", Operator::Gt), ("<", Operator::Lt)];
    let (operator, values) = if rest.is_empty() {
        (if negated { Operator::DoesNotExist } else { Operator::Exists }, Vec::new())
    } else if let Some((value, operator)) = signs.iter().find_map(|(sign, op)| Some((rest.strip_prefix(sign)?, *op))) {
        (operator, vec![value.trim()])
    } else {
        let (word, list) = rest.strip_suffix(')')?.split_once('(')?;
        let words = [("in", Operator::In), ("notin", Operator::NotIn)];
        (words.iter().find(|(name, _)| *name == word.trim())?.1, list.split(',').map(str::trim).collect())
    };
    let numeric = matches!(operator, Operator::Gt | Operator::Lt);
    let valid = |value: &&str| value.chars().all(in_value) && (!numeric || value.parse::<u64>().is_ok());
    (!key.is_empty() && (!negated || values.is_empty()) && values.iter().all(valid))
        .then(|| Requirement::new(key, operator, &values))
}

impl fmt::Display for Requirement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            Operator::In if self.values.len() == 1 => write!(out, "{key}={values}"),
            Operator::In => write!(out, "{key} in ({values})"),
            Operator::NotIn => write!(out, "{key} notin ({values})"),
            Operator::Exists => write!(out, "{key}"),
            Operator::DoesNotExist => write!(out, "!{key}"),
            Operator::Gt => write!(out, "{key}>{values}"),
            Operator::Lt => write!(out, "{key}<{values}"),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equal = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        write!(out, "{}", equal.chain(self.match_expressions.iter().map(ToString::to_string)).format(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_syntax_selects_what_kubectl_would() {
        let labels: Labels = [("app", "web"), ("rank", "7"), ("blank", "")].into_iter().collect();
        for (text, matches) in [
            ("", true),
            ("app=web", true),
            ("app == web, rank>6", true),
            ("rank<7", false),
            ("tier!=db", true),
            ("app in (db, web),!tier", true),
            ("app notin (web)", false),
            ("blank=", true),
            ("tier=", false),
            ("example.com/tier", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector), "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["=a", "a=b,", "a in b", "a in (b", "!a=b", "a>x", "a b", "a=b c", "a=é"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
