//! Turns the rooms that were found into the plan's evictions.

use itertools::Itertools;

use super::session::Session;
use crate::{
    cluster::Pod,
    guard::{Code, Reason},
    plan::{Mark, Need},
};

impl<'v> Session<'_, 'v> {
    pub fn settle(&mut self, start: Mark) {
        if !self.intent.relocate {
            self.spare_the_needless();
            self.draft.rollback(start);
            self.evict_together();
        }
        let view = self.draft.view;
        for node in self.served.iter().map(|(_, room)| room.node).filter(|node| self.clearing.contains(*node)).unique()
        {
            for pod in view.pods_on(view.nodes().name(node)).filter(|pod| pod.is_deleted() && pod.is_placed()) {
                let reason = Reason::of_pod(Code::Terminating, pod, "it is terminating, so its room counts as free");
                self.draft.skip(pod, false, [reason.passing(true)]);
            }
        }
    }

    /// A later pod's victim can free enough for an earlier pod too. The victim of highest priority is spared first.
    fn spare_the_needless(&mut self) {
        if self.served.len() < 2 {
            return;
        }
        let view = self.draft.view;
        let victims = self.served.iter().enumerate().flat_map(|(place, (_, room))| {
            room.victims.iter().filter(|victim| !victim.is_of_whole_gang).map(move |victim| (place, victim.pod))
        });
        let ranked = victims.sorted_by_key(|(_, pod)| std::cmp::Reverse(view.priority(pod))).collect_vec();
        for (place, victim) in ranked {
            if self.can_stay(victim) {
                self.served[place].1.victims.retain(|other| other.pod.id() != victim.id());
            }
        }
    }

    /// If so, the overlay has the pod back.
    fn can_stay(&mut self, victim: &'v Pod) -> bool {
        let overlay = &mut self.draft.overlay;
        let has_room =
            |home: &usize| victim.requests().fits(overlay.requested(*home), overlay.nodes().allocatable(*home));
        // A gang's spare member cannot stay if the rest of the gang goes later, and a resized pod has no exact copy.
        let is_plain = crate::guard::Gang::of(victim).is_none() && *victim.load() == victim.spec.load;
        let Some(home) = overlay.home(victim).filter(has_room).filter(|_| is_plain) else { return false };
        let mark = overlay.mark();
        overlay.add(victim, home);
        let all_fit = self.served.iter().all(|(pod, room)| {
            overlay.trying(|overlay| {
                overlay.withdraw(pod, room.node);
                overlay.check(pod, room.node).is_empty()
            })
        });
        if !all_fit {
            overlay.rollback(mark);
        }
        all_fit
    }

    /// Victims go at once, so each replacement sees a cluster with all of them gone and every pod placed.
    fn evict_together(&mut self) {
        let served = std::mem::take(&mut self.served);
        for (pod, room) in &served {
            room.victims.iter().for_each(|victim| self.draft.overlay.remove(victim.pod));
            self.draft.place(pod, room.node);
        }
        for (pod, room) in &served {
            for victim in &room.victims {
                if let Err(refusal) = self.evict(pod, room.node, *victim, Need::Optional) {
                    self.draft.skip(victim.pod, true, refusal.reasons);
                }
            }
        }
        self.draft.moves.iter_mut().for_each(|each| each.eviction.after.clear());
        self.served = served;
    }
}
