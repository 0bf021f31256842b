//! The nodes, numbered in order of name, with their labels, taints and images as sets of those numbers.

use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::{CsiNode, Node, NodeSelector, NodeSelectorTerm, Operator, Requirement, Resources, Selector, Str, Taint};

/// A node's rank by name within one view, so the lower of two breaks a tie by name.
pub type NodeId = usize;
/// A set of [`NodeId`]s.
pub type NodeSet = FixedBitSet;

/// How one label divides the nodes into domains.
#[derive(Debug, Default)]
pub struct Topology {
    domain_of: Vec<u32>,
    by_value: HashMap<Str, usize>,
    /// Each domain's label value.
    pub values: Vec<Str>,
    /// Each domain's nodes.
    pub members: Vec<Vec<NodeId>>,
    /// The same as sets, where domains are few.
    sets: Vec<NodeSet>,
    /// The nodes that have the label.
    pub labelled: NodeSet,
}

impl Topology {
    const FEW_DOMAINS: usize = 64;

    fn new(nodes: &[Arc<Node>], key: &str) -> Self {
        let mut topology = Self { labelled: NodeSet::with_capacity(nodes.len()), ..Self::default() };
        for (id, node) in nodes.iter().enumerate() {
            let domain = node.metadata.labels.get(key).map(|value| {
                let domain = *topology.by_value.entry(value.into()).or_insert(topology.values.len());
                if domain == topology.values.len() {
                    topology.values.push(value.into());
                    topology.members.push(Vec::new());
                }
                topology.members[domain].push(id);
                topology.labelled.insert(id);
                domain as u32
            });
            topology.domain_of.push(domain.unwrap_or(u32::MAX));
        }
        if topology.members.len() <= Self::FEW_DOMAINS {
            let as_set = |members: &Vec<NodeId>| {
                let mut set = NodeSet::with_capacity(nodes.len());
                set.extend(members.iter().copied());
                set
            };
            topology.sets = topology.members.iter().map(as_set).collect();
        }
        topology
    }

    #[inline]
    pub fn domain(&self, node: NodeId) -> Option<usize> {
        self.domain_of.get(node).filter(|domain| **domain != u32::MAX).map(|domain| *domain as usize)
    }

    /// Whether there are many domains of one node each, as with host names.
    pub fn is_per_node(&self) -> bool {
        self.sets.is_empty() && self.labelled.count_ones(..) == self.members.len()
    }

    /// A domain's nodes as a set, where domains are few.
    pub fn domain_set(&self, domain: usize) -> Option<&NodeSet> {
        self.sets.get(domain)
    }

    /// Adds a domain's nodes to `set`.
    pub fn add_domain(&self, domain: usize, set: &mut NodeSet) {
        match self.sets.get(domain) {
            Some(members) => set.union_with(members),
            None => set.extend(self.members[domain].iter().copied()),
        }
    }

    /// The nodes of the domains that have a node in `set`.
    pub fn around(&self, set: &NodeSet) -> NodeSet {
        let mut around = self.labelled.clone();
        around.intersect_with(set);
        if !self.is_per_node() {
            let mut unseen = around.clone();
            while let Some(domain) = unseen.minimum().and_then(|node| self.domain(node)) {
                self.add_domain(domain, &mut around);
                match self.sets.get(domain) {
                    Some(members) => unseen.difference_with(members),
                    None => self.members[domain].iter().for_each(|node| unseen.remove(*node)),
                }
            }
        }
        around
    }

    /// How many domains have a node in `set`.
    pub fn domains_in(&self, set: &NodeSet) -> usize {
        if self.is_per_node() {
            return self.labelled.intersection_count(set);
        }
        let touches = |domain: &usize| match self.sets.get(*domain) {
            Some(members) => !members.is_disjoint(set),
            None => self.members[*domain].iter().any(|node| set.contains(*node)),
        };
        (0..self.members.len()).filter(touches).count()
    }
}

/// Built when first needed after a node changes, and shared by all views until the next such change.
#[derive(Debug, Default)]
pub struct NodeIndex {
    nodes: Vec<Arc<Node>>,
    ids: HashMap<Str, NodeId>,
    allocatable: Vec<Resources>,
    topologies: HashMap<Str, OnceLock<Topology>>,
    unlabelled: Topology,
    images: OnceLock<HashMap<Str, (i64, Vec<NodeId>)>>,
    attach_limits: HashMap<Str, Vec<(NodeId, usize)>>,
    /// Each distinct taint, without its time, and the nodes that have it.
    pub taints: Vec<(Taint, NodeSet)>,
    pub cordoned: NodeSet,
}

impl NodeIndex {
    pub(super) fn new<'a>(mut nodes: Vec<Arc<Node>>, drivers: impl Iterator<Item = &'a CsiNode>) -> Self {
        nodes.sort_unstable_by(|left, right| left.name().cmp(right.name()));
        let mut index = Self { cordoned: NodeSet::with_capacity(nodes.len()), ..Self::default() };
        index.unlabelled.labelled.grow(nodes.len());
        let mut taints = HashMap::default();
        for (id, node) in nodes.iter().enumerate() {
            index.ids.insert(node.name().clone(), id);
            index.allocatable.push(node.allocatable());
            index.cordoned.set(id, node.spec.unschedulable);
            for (key, _) in node.metadata.labels.iter() {
                if !index.topologies.contains_key(key) {
                    index.topologies.insert(key.into(), OnceLock::new());
                }
            }
            for taint in &node.spec.taints {
                let place = *taints.entry((&taint.key, &taint.value, taint.effect)).or_insert(index.taints.len());
                if place == index.taints.len() {
                    index
                        .taints
                        .push((Taint { time_added: None, ..taint.clone() }, NodeSet::with_capacity(nodes.len())));
                }
                index.taints[place].1.insert(id);
            }
        }
        for node in drivers {
            for driver in &node.spec.drivers {
                if let (Some(id), Some(count)) = (index.id(&node.metadata.name), driver.allocatable.count) {
                    index.attach_limits.entry(driver.name.clone()).or_default().push((id, count.max(0) as usize));
                }
            }
        }
        Self { nodes, ..index }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    pub fn name(&self, id: NodeId) -> &Str {
        self.nodes[id].name()
    }

    /// Every node, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(Arc::as_ref).enumerate()
    }

    #[inline]
    pub fn allocatable(&self, id: NodeId) -> &Resources {
        &self.allocatable[id]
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
        self.topologies.get(key).map_or(&self.unlabelled, |cell| cell.get_or_init(|| Topology::new(&self.nodes, key)))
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
        self.images.get_or_init(collect).get(name)
    }

    /// The nodes that limit how many of a CSI driver's volumes they attach, with their limits.
    pub fn attach_limits(&self, driver: &str) -> &[(NodeId, usize)] {
        self.attach_limits.get(driver).map_or(&[], Vec::as_slice)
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
