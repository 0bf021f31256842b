//! Where a pod asks to run: node affinity, pod affinity and topology spread.

use serde::{Deserialize, Serialize};

use super::{Labels, Operator, Requirement, Selector, Str};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WhenUnsatisfiable {
    #[default]
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum InclusionPolicy {
    Honor,
    Ignore,
}

slim! {
    pub struct Affinity {
        pub node_affinity: NodeAffinity,
        pub pod_affinity: PodAffinity,
        pub pod_anti_affinity: PodAffinity,
    }

    pub struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<PreferredNodes>,
    }

    /// Matches the nodes that match any of its terms.
    pub struct NodeSelector {
        pub node_selector_terms: Vec<NodeSelectorTerm>,
    }

    /// Matches the nodes that pass all of its tests; an empty one matches none.
    pub struct NodeSelectorTerm {
        pub match_expressions: Vec<Requirement>,
        pub match_fields: Vec<Requirement>,
    }

    pub struct PreferredNodes {
        pub weight: i32,
        pub preference: NodeSelectorTerm,
    }

    pub struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Vec<PodAffinityTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<PreferredPods>,
    }

    pub struct PodAffinityTerm {
        /// Without one, the term matches no pod.
        pub label_selector: Option<Selector>,
        pub namespaces: Vec<Str>,
        pub namespace_selector: Option<Selector>,
        pub topology_key: Str,
        pub match_label_keys: Vec<Str>,
        pub mismatch_label_keys: Vec<Str>,
    }

    pub struct PreferredPods {
        pub weight: i32,
        pub pod_affinity_term: PodAffinityTerm,
    }

    pub struct SpreadConstraint {
        pub max_skew: i32,
        pub topology_key: Str,
        pub when_unsatisfiable: WhenUnsatisfiable,
        pub label_selector: Option<Selector>,
        pub min_domains: Option<i32>,
        pub node_affinity_policy: Option<InclusionPolicy>,
        pub node_taints_policy: Option<InclusionPolicy>,
        pub match_label_keys: Vec<Str>,
    }
}

impl PodAffinity {
    pub fn terms(&self) -> impl Iterator<Item = &PodAffinityTerm> {
        self.required.iter().chain(self.preferred.iter().map(|each| &each.pod_affinity_term))
    }

    /// Folds `matchLabelKeys` and `mismatchLabelKeys` into the selectors.
    pub(super) fn merge_label_keys(&mut self, own: &Labels) {
        let preferred = self.preferred.iter_mut().map(|each| &mut each.pod_affinity_term);
        for term in self.required.iter_mut().chain(preferred) {
            if let Some(selector) = &mut term.label_selector {
                selector.narrow_by_keys(&std::mem::take(&mut term.match_label_keys), Operator::In, own);
                selector.narrow_by_keys(&std::mem::take(&mut term.mismatch_label_keys), Operator::NotIn, own);
            }
        }
    }
}

impl PodAffinityTerm {
    /// The only namespaces that the term can reach, or `None` where a namespace selector decides.
    pub(super) fn fixed_namespaces<'a>(&'a self, own: &'a Str) -> Option<&'a [Str]> {
        let listed = if self.namespaces.is_empty() { std::slice::from_ref(own) } else { &self.namespaces };
        self.namespace_selector.is_none().then_some(listed)
    }
}

impl SpreadConstraint {
    pub fn is_hard(&self) -> bool {
        self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule
    }

    pub fn honours_node_affinity(&self) -> bool {
        self.node_affinity_policy != Some(InclusionPolicy::Ignore)
    }

    pub fn honours_taints(&self) -> bool {
        self.node_taints_policy == Some(InclusionPolicy::Honor)
    }
}
