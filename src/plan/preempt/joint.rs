//! Serves the pods of one priority, and then looks for an arrangement of them all that needs fewer victims.
//!
//! Only pods that nothing but resources holds back are moved. The funnel and the filters have the last word.

use foldhash::{HashMap, HashSet};

use super::{
    DEFAULT_STEPS,
    search::Search,
    session::{Room, Session, is_alike},
    walk::{Guest, Walk},
};
use crate::{
    cluster::{NodeId, Pod},
    guard::Gang,
    plan::Mark,
};

/// The trials that a pod gets for each other pod, up to one for every `STEPS_FOR_TRIAL` of its steps.
const TRIALS_FOR_PAIR: usize = 50;
const STEPS_FOR_TRIAL: usize = 100;

type Rooms<'v> = Vec<(&'v Pod, Room<'v>)>;

impl<'v> Session<'_, 'v> {
    /// The groups are of one priority.
    pub fn serve_together(&mut self, groups: &[Vec<&'v Pod>]) {
        if !self.intent.relocate && groups.iter().flatten().nth(1).is_some() {
            let (mark, first) = (self.draft.mark(), self.served.len());
            self.explaining(false);
            groups.iter().for_each(|group| self.serve_group(group));
            self.rearrange(groups, mark, first);
            self.explaining(true);
        }
        for group in groups {
            if self.draft.overlay.copies(group[0]).is_empty() {
                self.serve_group(group);
            }
        }
    }

    /// `mark` and `first` are where the draft and the served pods stood before these groups.
    fn rearrange(&mut self, groups: &[Vec<&'v Pod>], mark: Mark, first: usize) {
        let has_victims = self.served[first..].iter().any(|(_, room)| !room.victims.is_empty());
        if !has_victims || self.draft.moves().iter().any(|each| each.eviction.violates_budget) {
            return;
        }
        let rooms = self.take_back(mark, first);
        let better = self.improve(groups, &rooms);
        if !better.is_some_and(|better| self.make_rooms(better)) {
            self.take_back(mark, first);
            // Nothing has changed since these were made.
            self.make_rooms(rooms);
        }
    }

    /// Makes the rooms that must stay as they are, and returns better ones for the rest.
    fn improve(&mut self, groups: &[Vec<&'v Pod>], rooms: &Rooms<'v>) -> Option<Rooms<'v>> {
        let (view, priority) = (self.draft.view, self.draft.view.priority(groups[0][0]));
        let mut frozen = HashSet::default();
        for (pod, room) in rooms {
            let is_simple =
                |victim: &Pod| Gang::of(victim).is_none() && victim.node_name == view.nodes().name(room.node);
            if !self.is_plain(pod, priority) || !room.victims.iter().all(|victim| is_simple(victim.pod)) {
                frozen.insert(room.node);
            }
        }
        let (fixed, loose): (Rooms<'v>, Rooms<'v>) = rooms.iter().cloned().partition(|it| frozen.contains(&it.1.node));
        let top = |room: &Room<'v>| room.victims.iter().map(|victim| view.priority(victim.pod)).max();
        let lowest = loose.iter().filter_map(|(_, room)| top(room)).min()?;
        let placed: HashMap<_, _> = rooms.iter().map(|(pod, room)| (pod.id(), room)).collect();
        if !self.make_rooms(fixed) {
            return None;
        }

        let (mut guests, mut choices) = (Vec::new(), Vec::<(&Pod, std::rc::Rc<[NodeId]>)>::new());
        for (pod, is_alone) in groups.iter().flat_map(|group| group.iter().map(|pod| (*pod, group.len() == 1))) {
            let (room, is_optional) = (placed.get(&pod.id()).copied(), is_alone && Gang::of(pod).is_none());
            if !room.map_or_else(|| is_optional && self.is_plain(pod, priority), |it| !frozen.contains(&it.node)) {
                continue;
            }
            let known = choices.iter().rposition(|(other, _)| is_alike(pod, other)).unwrap_or_else(|| {
                choices.push((pod, Search::new(self, pod).roomy_nodes().into()));
                choices.len() - 1
            });
            let ceiling = room.and_then(top).unwrap_or(lowest);
            guests.push(Guest { pod, is_optional, ceiling, nodes: choices[known].1.clone() });
        }
        let steps = self.intent.max_steps.unwrap_or(DEFAULT_STEPS) as usize;
        let trials = guests.len() * (TRIALS_FOR_PAIR * (guests.len() - 1)).min(steps / STEPS_FOR_TRIAL);
        Walk::new(self, guests, &loose)?.run(trials)
    }

    fn is_plain(&mut self, pod: &'v Pod, priority: i32) -> bool {
        let (view, overlay) = (self.draft.view, &mut self.draft.overlay);
        view.priority(pod) == priority
            && !view.never_preempts(pod)
            && pod.spec.scheduling_gates.is_empty()
            && pod.status.nominated_node_name.is_empty()
            && overlay.unknown(pod).is_none()
            && overlay.screen_as_is(pod).needs_only_room()
    }

    fn make_rooms(&mut self, rooms: Rooms<'v>) -> bool {
        rooms.into_iter().all(|(pod, room)| self.occupy(pod, room).is_ok())
    }
}
