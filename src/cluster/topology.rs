//! How one label divides the nodes into domains.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Node, NodeId, NodeSet, Str};

#[derive(Debug, Default)]
pub struct Topology {
    domain_of: Vec<u32>,
    pub(super) by_value: HashMap<Str, usize>,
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

    pub(super) fn new(nodes: &[Arc<Node>], key: &str) -> Self {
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
