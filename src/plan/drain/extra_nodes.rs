//! How many more nodes, of which existing shape and zone, would let a drain finish.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use super::{
    copies::{add_copy, copy_name, kinds, original_name, selected_keys},
    together::Refusals,
};
use crate::{
    cluster::{Pod, Resources, Str, View, ZONE},
    guard::Code,
    plan::{Draft, ExtraNodes},
};

/// Each round plans the drain again, with up to twice as many more nodes as the one before.
const MOST_ROUNDS: usize = 8;
/// The pods and nodes that may be gone through in trying to do with fewer nodes. A count, so plans repeat.
const EFFORT: usize = 30_000;

/// A pod that has no destination, and the nodes of which a fresh copy could take it.
pub(super) struct Want {
    /// The node that it is on.
    pub node: Str,
    requests: Resources,
    models: Vec<Str>,
}

pub(super) fn wants<'v>(draft: &mut Draft<'v>, blocked: &Refusals<'v>) -> Vec<Want> {
    let refused = blocked.values().flatten();
    let homeless = refused.filter(|(_, refusal)| refusal.reasons.iter().any(|it| it.code == Code::NoDestination));
    let homeless = homeless.map(|(pod, _)| *pod).collect_vec();
    if homeless.is_empty() {
        return Vec::new();
    }
    let (nodes, mut keys) = (draft.view.nodes(), selected_keys(homeless.iter().copied()));
    keys.insert(ZONE);
    let mut shapes = nodes.none();
    for kind in kinds(draft.view, 0..nodes.len(), &keys) {
        shapes.extend(kind.into_iter().unique_by(|node| nodes.allocatable(*node)));
    }
    let want = |pod: &'v Pod| {
        draft.overlay.trying(|overlay| {
            overlay.remove(pod);
            let screening = overlay.screen(pod);
            let models = overlay.new_node_models_among(&screening, shapes.clone());
            let models = models.map(|node| original_name(nodes.name(node)).into()).unique().collect();
            Want { node: pod.node_name.clone(), requests: pod.spec.load.requests.clone(), models }
        })
    };
    homeless.into_iter().map(want).filter(|want| !want.models.is_empty()).collect()
}

/// One model for each node that it takes to hold the pods by their requests. The shape that suits most goes first.
fn pack(view: &View, wants: &[Want]) -> Vec<Str> {
    let mut waiting = wants.iter().sorted_by_key(|want| Reverse(&want.requests)).collect_vec();
    let mut opened = Vec::new();
    loop {
        let suited = waiting.iter().flat_map(|want| &want.models).counts();
        let Some((model, _)) = suited.into_iter().max_by_key(|(model, pods)| (*pods, Reverse(*model))) else {
            return opened;
        };
        let allocatable = view.node(model).map(|node| node.allocatable()).unwrap_or_default();
        let mut rooms: Vec<Resources> = Vec::new();
        for want in waiting.extract_if(.., |want| want.models.contains(model)) {
            match rooms.iter_mut().find(|used| want.requests.fits(used, &allocatable)) {
                Some(used) => used.add(&want.requests, 1),
                None => rooms.push(want.requests.clone()),
            }
        }
        opened.extend(rooms.iter().map(|_| model.clone()));
    }
}

/// `attempt` plans the drain on a view and gives its wants. Every answer has been tried by it, and one that would
/// not satisfy all wants is not given. `pods` is the number that the drain is about.
pub(super) fn extra_nodes(
    view: &View,
    pods: usize,
    mut wants: Vec<Want>,
    attempt: impl Fn(&View) -> Vec<Want>,
) -> Vec<ExtraNodes> {
    let attempt_with = |models: &[Str]| {
        let mut grown = view.clone();
        for (place, model) in models.iter().enumerate() {
            add_copy(&mut grown, view, model, &copy_name(model, &format!("extra {}", place + 1)));
        }
        attempt(&grown)
    };
    let mut added: Vec<Str> = Vec::new();
    for round in 0..MOST_ROUNDS {
        if wants.is_empty() {
            break;
        }
        // Pods that keep apart need more nodes than their requests do, but never more than one each.
        let more = pack(view, &wants);
        added.extend(more.iter().cycle().take((more.len() << round).min(wants.len())).cloned());
        wants = attempt_with(&added);
    }
    if !wants.is_empty() {
        return Vec::new();
    }
    let mut counts: BTreeMap<Str, usize> = added.into_iter().counts().into_iter().collect();
    let mut trials_left = EFFORT / (1 + pods + view.nodes().len());
    for model in counts.keys().cloned().sorted_by_key(|model| Reverse(counts[model])).collect_vec() {
        let is_alone = counts.values().filter(|count| **count > 0).count() == 1;
        let options = (usize::from(is_alone)..counts[&model]).collect_vec();
        // The most that a binary search takes.
        let trials = options.len().checked_ilog2().map_or(0, |halvings| halvings as usize + 2);
        let Some(left) = trials_left.checked_sub(trials) else { continue };
        trials_left = left;
        let too_few = options.partition_point(|count| {
            let trial =
                counts.iter().flat_map(|(it, held)| vec![it.clone(); if *it == model { *count } else { *held }]);
            !attempt_with(&trial.collect_vec()).is_empty()
        });
        counts.extend(options.get(too_few).map(|enough| (model, *enough)));
    }
    let zone = |model: &str| view.node(model).and_then(|node| node.zone()).unwrap_or_default().into();
    let needed = counts.into_iter().filter(|(_, count)| *count > 0);
    needed.map(|(like, count)| ExtraNodes { zone: zone(&like), like, count: count as u32 }).collect()
}
