//! `RemoveDuplicates`: nodes that hold more than their share of one controller's pods.

use std::{cell::RefCell, collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use itertools::Itertools;
use serde::Deserialize;

use super::states::owner_kinds;
use crate::{
    cluster::{NodeId, Pod, Str, Workload},
    plan::rebalance::{Move, Outcome, Round, Scene, Strategy, preference::Tier},
};

/// How many workloads take turns. What the overlay knows of each is kept for only so many.
const MOST_AT_ONCE: usize = 256;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Duplicates {
    exclude_owner_kinds: Vec<Str>,
}

/// Whether two pods have one controller and the same images.
fn are_twins(pod: &Pod, other: &Pod) -> bool {
    fn images(pod: &Pod) -> impl Iterator<Item = &Str> {
        pod.spec.containers.iter().map(|container| &container.image).sorted_unstable()
    }
    // The namespace is at hand, and tells most pods apart.
    pod.namespace() == other.namespace()
        && pod.controller() == other.controller()
        && other.is_active()
        && (Arc::ptr_eq(&pod.spec, &other.spec) || images(pod).eq(images(other)))
}

/// How many pods like this one a node holds, the pod itself included.
fn twins_on(scene: &Scene, pod: &Pod, node: NodeId) -> usize {
    let stayed =
        scene.view().pods_on(scene.nodes().name(node)).filter(|it| are_twins(pod, it) && !scene.overlay.has_left(it));
    stayed.count() + scene.overlay.arrivals(node).iter().filter(|other| are_twins(pod, other)).count()
}

impl Duplicates {
    /// The most pods like this one that a node would hold if they were even. `None` if they are not to be evened.
    fn share<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod) -> Option<usize> {
        let excluded = owner_kinds(pod).any(|kind| self.exclude_owner_kinds.contains(kind));
        let owner = pod.controller().filter(|_| !excluded && pod.is_active())?;
        let hosts = scene.overlay.allowed_nodes(pod).intersection_count(scene.selected());
        let is_selected = |other: &Pod| scene.overlay.home(other).is_some_and(|node| scene.selected().contains(node));
        let counted = scene.once(RefCell::<HashMap<(Workload, usize), usize>>::default);
        let key = (Workload::new(&owner.kind, pod.namespace(), &owner.name), Arc::as_ptr(&pod.spec).addr());
        let twins = *counted.borrow_mut().entry(key).or_insert_with_key(|(owner, _)| {
            scene.view().pods_owned_by(owner).iter().filter(|other| are_twins(pod, other) && is_selected(other)).count()
        });
        (hosts > 1).then(|| twins.div_ceil(hosts).max(1))
    }

    /// One pod for each set of twins that is too many for its node, with the number too many.
    fn crowds<'v>(&self, scene: &mut Scene<'_, 'v>) -> Vec<(&'v Pod, NodeId, usize)> {
        let (mut seen, mut suspects) = (HashMap::<_, Vec<&Pod>>::default(), Vec::new());
        for node in scene.selected().ones() {
            seen.clear();
            for pod in scene.overlay.pods_on(node).filter(|pod| pod.is_active() && scene.covers(pod)) {
                let Some(owner) = pod.controller() else { continue };
                let earlier = seen.entry((pod.namespace(), &owner.name)).or_default();
                if earlier.iter().filter(|other| are_twins(pod, other)).take(2).count() == 1 {
                    suspects.push((pod, node));
                }
                earlier.push(pod);
            }
        }
        // One workload at a time, so that what is known of its pods is worked out once.
        suspects.sort_by_key(|(pod, _)| pod.key());
        let crowd = |(pod, node)| {
            let surplus = twins_on(scene, pod, node).saturating_sub(self.share(scene, pod)?);
            (surplus > 0).then_some((pod, node, surplus))
        };
        suspects.into_iter().filter_map(crowd).collect()
    }
}

impl Strategy for Duplicates {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, node: NodeId) -> Option<String> {
        let (twins, share) = (twins_on(scene, pod, node), self.share(scene, pod)?);
        (twins > share).then(|| format!("its node holds {twins} such pods, and its share is {share}"))
    }

    fn weigh<'v>(&self, scene: &mut Scene<'_, 'v>, Move { pod, from, to }: Move<'v>) -> Outcome {
        let there = twins_on(scene, pod, to);
        match (there > 1).then(|| self.share(scene, pod)).flatten().filter(|share| there > *share) {
            None => Outcome::Helps,
            Some(share) if twins_on(scene, pod, from) >= share => Outcome::Futile("it would be a duplicate there too"),
            Some(_) => Outcome::Harms("it would be a duplicate there".into()),
        }
    }

    /// Workloads take turns. Twins that left together would all be sent to the node that is emptiest at that moment.
    fn run(&self, round: &mut Round) {
        let (view, crowds) = (round.scene().view(), self.crowds(&mut round.scene()));
        let by_workload = crowds.chunk_by(|(pod, ..), (other, ..)| are_twins(pod, other)).map(|crowds| {
            let pods = crowds.iter().flat_map(|(model, node, _)| {
                let twins = view.pods_on(view.nodes().name(*node)).filter(|other| are_twins(model, other));
                twins.map(|pod| (pod, *node))
            });
            pods.sorted_by_key(|(pod, ..)| Tier::of(view, pod)).collect::<VecDeque<_>>()
        });
        for turns in &by_workload.chunks(MOST_AT_ONCE) {
            let mut turns: VecDeque<_> = turns.collect();
            while let Some(mut pods) = turns.pop_front() {
                let Some((pod, node)) = pods.pop_front() else { continue };
                round.evict(pod, node);
                turns.push_back(pods);
            }
        }
    }

    fn measure(&self, scene: &mut Scene) -> Vec<(&'static str, i64)> {
        vec![("violations", self.crowds(scene).iter().map(|(.., surplus)| *surplus as i64).sum())]
    }
}
