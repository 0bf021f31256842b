//! Chooses the nodes: greedily in a few orders, then among every mix of the nodes at the margin.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use super::{headroom::Headroom, nominate, price::UNIT};
use crate::{
    cluster::{NodeId, NodeSet, Pod},
    guard::{Code, Reason},
    plan::{Draft, NodeChange, NodeFate, drain::evict_all},
};

/// Every mix of this many nodes is considered.
const MARGIN: usize = 12;
/// The pods that may be placed in trying to improve on the first answer. A count, not a time, so plans repeat.
const EFFORT: usize = 60_000;

/// A node that only lack of room, or a limit, can hold.
pub struct Candidate<'v> {
    pub node: NodeId,
    pub price: i64,
    pub pods: Vec<&'v Pod>,
}

type Choice<'a, 'v> = Vec<&'a Candidate<'v>>;

/// Why a candidate stays, and for the sake of which of its pods.
struct Obstacle<'v> {
    pod: Option<&'v Pod>,
    reasons: Vec<Reason>,
}

pub struct Search<'a, 'v> {
    candidates: &'a [Candidate<'v>],
    headroom: Headroom,
    /// Each has been through [`Self::empty_together`].
    best: Choice<'a, 'v>,
    /// The latest of each candidate that has met one.
    obstacles: BTreeMap<NodeId, Obstacle<'v>>,
    placed: usize,
}

/// More is better: the cost saved, then fewer evictions, then more nodes.
fn worth(choice: &[&Candidate]) -> (i128, Reverse<usize>, usize) {
    let saved = choice.iter().map(|each| i128::from(each.price)).sum();
    (saved, Reverse(choice.iter().map(|each| each.pods.len()).sum()), choice.len())
}

impl<'a, 'v> Search<'a, 'v> {
    pub fn new(draft: &mut Draft<'v>, candidates: &'a [Candidate<'v>], headroom_percent: u32) -> Self {
        let headroom = Headroom::new(&draft.overlay, headroom_percent);
        let mut search = Self { candidates, headroom, best: Vec::new(), obstacles: BTreeMap::new(), placed: 0 };
        let nodes = draft.view.nodes();
        let size = |it: &Candidate| nodes.allocatable(it.node).bulk();
        let per = |amount: i64, it: &Candidate| (i128::from(amount) << 50) / i128::from(it.price.max(1));
        let by_evictions = candidates.iter().sorted_by_key(|it| per(it.pods.len() as i64, it)).collect_vec();
        let by_room = by_evictions.iter().copied().sorted_by_key(|it| per(size(it), it)).collect_vec();
        let by_price = by_evictions.iter().copied().sorted_by_key(|it| Reverse(it.price)).collect_vec();
        let names = |order: &Choice| order.iter().map(|it| it.node).collect_vec();
        for order in [by_room, by_evictions.clone(), by_price].iter().unique_by(|order| names(order)) {
            if search.best.len() < candidates.len() && search.placed < EFFORT {
                let choice = search.one_by_one(draft, order);
                search.propose(draft, choice);
            }
        }
        search.mix_margin(draft, &by_evictions);
        search
    }

    /// Takes each node that can be emptied on top of those before it.
    fn one_by_one(&mut self, draft: &mut Draft<'v>, order: &[&'a Candidate<'v>]) -> Choice<'a, 'v> {
        let (start, mut emptied, mut choice) = (draft.mark(), draft.view.nodes().none(), Vec::new());
        for candidate in order {
            let mark = draft.mark();
            emptied.insert(candidate.node);
            match self.empty_next(draft, candidate, &emptied) {
                Ok(()) => choice.push(*candidate),
                Err(obstacle) => {
                    draft.rollback(mark);
                    emptied.remove(candidate.node);
                    self.obstacles.insert(candidate.node, obstacle);
                }
            }
        }
        draft.rollback(start);
        choice
    }

    fn empty_next(&mut self, draft: &mut Draft<'v>, it: &Candidate<'v>, emptied: &NodeSet) -> Result<(), Obstacle<'v>> {
        draft.change_node(it.node, NodeChange::Cordon);
        // In the end all are cordoned first, so pods that were to come here go elsewhere at their one move.
        let mut guests = draft.overlay.arrivals(it.node).to_vec();
        guests.iter().for_each(|guest| draft.overlay.withdraw(guest, it.node));
        for pod in &it.pods {
            self.placed += 1;
            nominate(draft, pod, &[]).map_err(|refusal| Obstacle { pod: Some(pod), reasons: refusal.reasons })?;
        }
        draft.hardest_first(&mut guests);
        for guest in guests {
            self.placed += 1;
            let node = draft.overlay.place(guest).map_err(|_| room_needed(guest))?;
            draft.overlay.add(guest, node);
        }
        self.headroom.shortfall(&draft.overlay, emptied).map_or(Ok(()), |reason| Err(reason.into()))
    }

    /// Cordons all of the nodes and moves their pods, as the plan will. Returns the obstacles that it meets.
    fn empty_together(&mut self, draft: &mut Draft<'v>, choice: &[&Candidate<'v>]) -> BTreeMap<NodeId, Obstacle<'v>> {
        let mut emptied = draft.view.nodes().none();
        emptied.extend(choice.iter().map(|each| each.node));
        emptied.ones().for_each(|node| draft.change_node(node, NodeChange::Cordon));
        let pods = choice.iter().flat_map(|each| &each.pods).copied().collect_vec();
        self.placed += pods.len();
        let refused = evict_all(draft, pods, &nominate).into_iter().filter_map(|(node, refused)| {
            let (pod, refusal) = refused.into_iter().next()?;
            Some((node, Obstacle { pod: Some(pod), reasons: refusal.reasons }))
        });
        let mut obstacles: BTreeMap<_, _> = refused.collect();
        if let Some(last) = choice.last().filter(|_| obstacles.is_empty()) {
            obstacles.extend(self.headroom.shortfall(&draft.overlay, &emptied).map(|it| (last.node, it.into())));
        }
        obstacles
    }

    fn try_together(&mut self, draft: &mut Draft<'v>, choice: &[&Candidate<'v>]) -> BTreeMap<NodeId, Obstacle<'v>> {
        let mark = draft.mark();
        let obstacles = self.empty_together(draft, choice);
        draft.rollback(mark);
        obstacles
    }

    /// Drops nodes until the rest can go together, and keeps those if they are the best so far.
    fn propose(&mut self, draft: &mut Draft<'v>, mut choice: Choice<'a, 'v>) {
        for round in 0.. {
            if worth(&choice) <= worth(&self.best) || draft.is_cancelled() {
                return;
            }
            let mut obstacles = self.try_together(draft, &choice);
            if obstacles.is_empty() {
                self.best = choice;
                return;
            }
            // A node that stays takes the pods of several others, so only some of the troubled ones are given up.
            let count = obstacles.len().div_ceil(4).max(round);
            let troubled = choice.iter().rev().filter_map(|each| obstacles.remove_entry(&each.node));
            let dropped: BTreeMap<_, _> = troubled.take(count).collect();
            choice.retain(|each| !dropped.contains_key(&each.node));
            self.obstacles.extend(dropped);
        }
    }

    /// Tries, best first, every other mix of the last nodes that were chosen and the first that were not.
    fn mix_margin(&mut self, draft: &mut Draft<'v>, order: &[&'a Candidate<'v>]) {
        if self.placed >= EFFORT {
            return;
        }
        let is_chosen = |it: &&Candidate| self.best.iter().any(|chosen| chosen.node == it.node);
        let (mut fixed, mut open): (Choice, Choice) = order.iter().copied().partition(is_chosen);
        open.truncate(MARGIN - fixed.len().min(MARGIN / 2));
        open.extend(fixed.drain(fixed.len().saturating_sub(MARGIN - open.len())..));
        let to_beat = worth(&self.best);
        let mixes = open.into_iter().powerset().map(|mix| [&fixed[..], &mix].concat());
        for mix in mixes.filter(|mix| worth(mix) > to_beat).sorted_by_cached_key(|mix| Reverse(worth(mix))) {
            if self.placed >= EFFORT || draft.is_cancelled() {
                return;
            }
            if has_room(draft, &mix) && self.try_together(draft, &mix).is_empty() {
                self.best = mix;
                return;
            }
        }
    }

    /// Writes the best choice to the draft, with what holds each other candidate.
    pub fn finish(mut self, draft: &mut Draft<'v>) {
        let best = std::mem::take(&mut self.best);
        self.empty_together(draft, &best);
        draft.fleet.saved = worth(&best).0 as f64 / UNIT;
        let mut emptied = draft.view.nodes().none();
        emptied.extend(best.iter().map(|each| each.node));
        for candidate in self.candidates {
            let name = draft.view.nodes().name(candidate.node);
            if emptied.contains(candidate.node) {
                draft.fleet.nodes.push(NodeFate::emptied(name));
                continue;
            }
            // What holds it beside the final choice is the truest answer.
            let mark = draft.mark();
            emptied.insert(candidate.node);
            let latest = self.empty_next(draft, candidate, &emptied).err();
            emptied.remove(candidate.node);
            draft.rollback(mark);
            let Obstacle { pod, reasons } = latest.or(self.obstacles.remove(&candidate.node)).unwrap_or_else(|| {
                let message = "its room is needed for the pods of the nodes that are emptied";
                Reason::new(Code::RoomNeeded, format_args!("Node {name}"), message).into()
            });
            draft.fleet.nodes.push(match pod {
                Some(pod) => NodeFate::held_by(name, [(pod, &reasons[..])]),
                None => NodeFate::held(name, reasons.clone()),
            });
            pod.into_iter().for_each(|pod| draft.skip(pod, false, reasons.clone()));
        }
    }
}

/// Whether the other nodes' free CPU and memory, all added up, is enough. This spares most hopeless trials.
fn has_room(draft: &Draft, choice: &[&Candidate]) -> bool {
    let nodes = draft.view.nodes();
    let mut staying = nodes.all();
    choice.iter().for_each(|each| staying.remove(each.node));
    ["cpu", "memory"].into_iter().all(|resource| {
        let free =
            |node| nodes.allocatable(node).get(resource).saturating_sub(draft.overlay.requested(node).get(resource));
        let moving =
            choice.iter().flat_map(|each| &each.pods).filter(|pod| pod.is_active() && pod.controller().is_some());
        moving.map(|pod| i128::from(pod.spec.load.requests.get(resource))).sum::<i128>()
            <= staying.ones().map(|node| i128::from(free(node).max(0))).sum()
    })
}

fn room_needed<'v>(guest: &Pod) -> Obstacle<'v> {
    let message = format!("its room is needed for {guest}, which leaves {}", guest.node_name);
    Reason::of_pod(Code::RoomNeeded, guest, message).into()
}

impl From<Reason> for Obstacle<'_> {
    fn from(reason: Reason) -> Self {
        Self { pod: None, reasons: vec![reason] }
    }
}
