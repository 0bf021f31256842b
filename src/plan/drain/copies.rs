//! Kinds of node, and fresh nodes of a kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::cluster::{Change, CsiNode, HOSTNAME, Kind, Meta, Node, NodeId, Object, Pod, PodDocument, Str, Taint, View};

/// The taints that a node has for the pool that it is in.
pub fn pool_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.taints.iter().filter(|taint| !taint.is_transient())
}

/// The node labels by which these pods choose, short of naming nodes.
pub(super) fn selected_keys<'v>(pods: impl IntoIterator<Item = &'v Pod>) -> BTreeSet<&'v str> {
    let mut keys = BTreeSet::new();
    for pod in pods {
        let terms = pod.spec.affinity.node_affinity.required.iter().flat_map(|it| &it.node_selector_terms);
        keys.extend(terms.flat_map(|term| &term.match_expressions).map(|test| test.key.as_str()));
        keys.extend(pod.spec.node_selector.iter().map(|(key, _)| key));
    }
    keys.remove(HOSTNAME);
    keys
}

/// Groups the nodes that agree in their pools' taints and in these labels.
pub(super) fn kinds(view: &View, nodes: impl IntoIterator<Item = NodeId>, keys: &BTreeSet<&str>) -> Vec<Vec<NodeId>> {
    let mut kinds: BTreeMap<_, Vec<NodeId>> = BTreeMap::new();
    for id in nodes {
        let node = view.nodes().node(id);
        let taints: BTreeSet<_> = pool_taints(node).map(|taint| (&taint.key, &taint.value)).collect();
        let labels: Vec<_> = keys.iter().map(|key| node.metadata.labels.get(key)).collect();
        kinds.entry((taints, labels)).or_default().push(id);
    }
    kinds.into_values().collect()
}

/// The name of a copy. No real node has a space in its name.
pub(super) fn copy_name(model: &str, note: &str) -> Str {
    format!("{} ({note})", original_name(model)).into()
}

/// The real node that a node is, or is a copy of.
pub(super) fn original_name(name: &str) -> &str {
    name.split(' ').next().unwrap_or(name)
}

/// Adds to `view` a node like one of `source`, as it would join: ready, and running only its DaemonSets' pods.
pub(super) fn add_copy(view: &mut View, source: &View, model: &str, name: &Str) {
    let Some(model) = source.node(model) else { return };
    let metadata = Meta { name: name.clone(), labels: model.metadata.labels.with(HOSTNAME, name), ..Meta::default() };
    let mut node = Node { metadata: metadata.clone(), ..Node::default() };
    node.spec.taints = pool_taints(model).cloned().collect();
    (node.status.capacity, node.status.allocatable) = (model.status.capacity.clone(), model.status.allocatable.clone());
    view.apply(Change::Put(Object::Node(Arc::new(node))));
    if let Some(Object::CsiNode(drivers)) = source.get(Kind::CsiNode, "", model.name()) {
        view.apply(Change::Put(Object::CsiNode(Arc::new(CsiNode { metadata, spec: drivers.spec.clone() }))));
    }
    for daemon in source.pods_on(model.name()).filter(|pod| pod.is_daemon() && pod.is_active()) {
        let mut document = PodDocument::from(daemon);
        document.metadata.name = format!("{} on {name}", daemon.name()).into();
        document.spec.node_name.clone_from(name);
        view.apply(Change::Put(Object::Pod(Arc::new(document.into()))));
    }
}
