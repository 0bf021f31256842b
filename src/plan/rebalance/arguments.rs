//! The arguments that several plugins share. Unlike a cluster's objects, they are read strictly.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::cluster::{Labels, Operator, Pod, Requirement, Selector, Str, read_typed};

/// Reads `value`, which stands at `place`. An error names the field.
pub fn decode<T: DeserializeOwned>(place: &str, value: Value) -> Result<T, String> {
    read_typed(place, value).map_err(|error| error.to_string())
}

pub fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.into()) }
}

/// Names that are either the only ones admitted, or the only ones left out.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "BothLists")]
pub struct Names(BothLists);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BothLists {
    include: Vec<Str>,
    exclude: Vec<Str>,
}

impl TryFrom<BothLists> for Names {
    type Error = String;

    fn try_from(lists: BothLists) -> Result<Self, String> {
        require(lists.include.is_empty() || lists.exclude.is_empty(), "set either include or exclude, not both")?;
        Ok(Self(lists))
    }
}

impl Names {
    /// Whether something that has all these names is admitted.
    pub fn admit<'a>(&self, mut names: impl Iterator<Item = &'a Str>) -> bool {
        match &self.0 {
            BothLists { include, .. } if !include.is_empty() => names.any(|name| include.contains(name)),
            BothLists { exclude, .. } => exclude.is_empty() || !names.any(|name| exclude.contains(name)),
        }
    }

    pub fn only_exclude(&self) -> bool {
        self.0.include.is_empty()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "SelectorDocument")]
pub struct LabelSelection(pub Selector);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SelectorDocument {
    match_labels: Labels,
    match_expressions: Vec<RequirementDocument>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequirementDocument {
    key: Str,
    operator: Operator,
    #[serde(default)]
    values: Vec<Str>,
}

impl TryFrom<SelectorDocument> for LabelSelection {
    type Error = String;

    fn try_from(document: SelectorDocument) -> Result<Self, String> {
        let mut selector = Selector::default();
        selector.narrow(&document.match_labels.into());
        for RequirementDocument { key, operator, values } in document.match_expressions {
            match operator {
                Operator::In | Operator::NotIn => require(!values.is_empty(), "In and NotIn need values"),
                Operator::Exists | Operator::DoesNotExist => {
                    require(values.is_empty(), "Exists and DoesNotExist take no values")
                }
                Operator::Gt | Operator::Lt => require(false, "Gt and Lt are for node selectors only"),
            }?;
            selector.match_expressions.push(Requirement { key, operator, values });
        }
        // A key or value that no label can have does not survive a trip through kubectl's syntax.
        let sound = selector.to_string().parse().is_ok_and(|again: Selector| again == selector);
        require(sound, "a key or a value has characters that no label can have")?;
        Ok(Self(selector))
    }
}

/// A selector in kubectl's `-l` syntax.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeSelection(pub Selector);

impl TryFrom<String> for NodeSelection {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

/// The pods that a strategy may evict.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub namespaces: Names,
    pub labels: LabelSelection,
}

impl Scope {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespaces.admit([pod.namespace()].into_iter()) && self.labels.0.matches(pod.labels())
    }
}
