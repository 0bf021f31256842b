//! The nodes, numbered in order of name, with their labels, taints and images as sets of those numbers.

use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use itertools::Itertools;

use super::{
    CsiNode, Node, NodeSelector, NodeSelectorTerm, Operator, Requirement, Resources, Selector, Str, Taint, Topology,
};

/// A node's rank by name within one view, so the lower of two breaks a tie by name.
pub type NodeId = usize;
/// A set of [`NodeId`]s.
pub type NodeSet = FixedBitSet;

/// The part of the index that outlasts a node's cordon, taints, conditions and annotations, which change most often.
#[derive(Debug, Default)]
pub(super) struct Layout {
    names: Vec<Str>,
    ids: HashMap<Str, NodeId>,
    allocatable: Vec<Resources>,
    topologies: HashMap<Str, OnceLock<Topology>>,
    unlabelled: Topology,
    images: OnceLock<HashMap<Str, (i64, Vec<NodeId>)>>,
    attach_limits: HashMap<Str, Vec<(NodeId, usize)>>,
}

impl Layout {
    pub fn new<'a>(nodes: &[&Arc<Node>], drivers: impl Iterator<Item = &'a CsiNode>) -> Self {
        let mut layout = Self::default();
        layout.unlabelled.labelled.grow(nodes.len());
        for (id, node) in nodes.iter().sorted_unstable_by_key(|node| node.name()).enumerate() {
            layout.names.push(node.name().clone());
            layout.ids.insert(node.name().clone(), id);
            layout.allocatable.push(node.allocatable());
            for (key, _) in node.metadata.labels.iter() {
                if !layout.topologies.contains_key(key) {
                    layout.topologies.insert(key.into(), OnceLock::new());
                }
            }
        }
        for node in drivers {
            for driver in &node.spec.drivers {
                if let (Some(id), Some(count)) = (layout.ids.get(&node.metadata.name), driver.allocatable.count) {
                    layout.attach_limits.entry(driver.name.clone()).or_default().push((*id, count.max(0) as usize));
                }
            }
        }
        layout
    }

    /// Whether two versions of a node agree in all that a layout reads.
    pub fn is_same(old: &Node, new: &Node) -> bool {
        old.metadata.labels == new.metadata.labels
            && old.allocatable() == new.allocatable()
            && old.status.images == new.status.images
    }
}

/// Built when first needed after a node changes, and shared by all views until the next such change.
#[derive(Debug)]
pub struct NodeIndex {
    nodes: Vec<Arc<Node>>,
    layout: Arc<Layout>,
    /// Each distinct taint, without its time, and the nodes that have it.
    pub taints: Vec<(Taint, NodeSet)>,
    pub cordoned: NodeSet,
}

impl NodeIndex {
    pub(super) fn new(layout: Arc<Layout>, unordered: &[&Arc<Node>]) -> Self {
        let mut nodes = unordered.to_vec();
        unordered.iter().for_each(|node| nodes[layout.ids[node.name()]] = node);
        let (none, mut places) = (NodeSet::with_capacity(nodes.len()), HashMap::default());
        let (mut cordoned, mut taints) = (none.clone(), Vec::new());
        for (id, node) in nodes.iter().enumerate() {
            cordoned.set(id, node.spec.unschedulable);
            for taint in &node.spec.taints {
                let place = *places.entry((&taint.key, &taint.value, taint.effect)).or_insert(taints.len());
                if place == taints.len() {
                    taints.push((Taint { time_added: None, ..taint.clone() }, none.clone()));
                }
                taints[place].1.insert(id);
            }
        }
        Self { nodes: nodes.into_iter().cloned().collect(), layout, taints, cordoned }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.layout.ids.get(name).copied()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    pub fn name(&self, id: NodeId) -> &Str {
        &self.layout.names[id]
    }

    /// Every node, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(Arc::as_ref).enumerate()
    }

    #[inline]
    pub fn allocatable(&self, id: NodeId) -> &Resources {
        &self.layout.allocatable[id]
    }

    pub fn none(&self) -> NodeSet {
        NodeSet::with_capacity(self.len())
    }

    pub fn all(&self) -> NodeSet {
        let mut all = self.none();
        all.insert_range(..);
        all
    }

    pub fn topology(&self, key: &str) -> &Topology {
        let Layout { topologies, unlabelled, .. } = &*self.layout;
        topologies.get(key).map_or(unlabelled, |cell| cell.get_or_init(|| Topology::new(&self.nodes, key)))
    }

    /// An image's size, and the nodes that hold it.
    pub fn image(&self, name: &str) -> Option<&(i64, Vec<NodeId>)> {
        let collect = || {
            let mut images: HashMap<Str, (i64, Vec<NodeId>)> = HashMap::default();
            for (id, node) in self.iter() {
                for image in &node.status.images {
                    for name in &image.names {
                        images.entry(name.clone()).or_insert((image.size_bytes, Vec::new())).1.push(id);
                    }
                }
            }
            images
        };
        self.layout.images.get_or_init(collect).get(name)
    }

    /// The nodes that limit how many of a CSI driver's volumes they attach, with their limits.
    pub fn attach_limits(&self, driver: &str) -> &[(NodeId, usize)] {
        self.layout.attach_limits.get(driver).map_or(&[], Vec::as_slice)
    }

    pub fn passing(&self, requirement: &Requirement) -> NodeSet {
        let topology = self.topology(&requirement.key);
        let mut set = self.none();
        if requirement.operator == Operator::In {
            let listed = requirement.values.iter().filter_map(|value| topology.by_value.get(value));
            listed.for_each(|domain| topology.add_domain(*domain, &mut set));
            return set;
        }
        if requirement.accepts(None) {
            set = self.all();
            set.difference_with(&topology.labelled);
        }
        let passing = topology.values.iter().enumerate().filter(|(_, value)| requirement.accepts(Some(value)));
        passing.for_each(|(domain, _)| topology.add_domain(domain, &mut set));
        set
    }

    pub fn passing_all<'a>(&self, requirements: impl IntoIterator<Item = &'a Requirement>) -> NodeSet {
        let mut set = self.all();
        requirements.into_iter().for_each(|requirement| set.intersect_with(&self.passing(requirement)));
        set
    }

    pub fn selected(&self, selector: &Selector) -> NodeSet {
        let mut requirements = Selector::default();
        requirements.narrow(selector);
        self.passing_all(&requirements.match_expressions)
    }

    pub fn matching_term(&self, term: &NodeSelectorTerm) -> NodeSet {
        if term.match_expressions.is_empty() && term.match_fields.is_empty() {
            return self.none();
        }
        let mut set = self.passing_all(&term.match_expressions);
        for field in &term.match_fields {
            let mut named = self.none();
            named.extend(field.values.first().and_then(|name| self.id(name)));
            match (field.key.as_str(), field.operator, field.values.len()) {
                ("metadata.name", Operator::In, 1) => set.intersect_with(&named),
                ("metadata.name", Operator::NotIn, 1) => set.difference_with(&named),
                _ => set.clear(),
            }
        }
        set
    }

    pub fn matching(&self, selector: &NodeSelector) -> NodeSet {
        let mut set = self.none();
        selector.node_selector_terms.iter().for_each(|term| set.union_with(&self.matching_term(term)));
        set
    }
}
