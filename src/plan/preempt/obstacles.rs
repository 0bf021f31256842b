//! Says what is in the way of a pod that no victims can make room for.

use itertools::Itertools;

use super::{search::Search, session::Victim};
use crate::{
    cluster::{NodeId, Pod},
    guard::{Code, Gang, Reason},
    plan::Need,
};

/// How many of the pods in the way a message names. All are among the plan's skipped pods.
const MOST_NAMED: usize = 5;

impl<'v> Search<'_, '_, 'v> {
    pub fn obstacles(&mut self) -> Reason {
        let incurable = self.screening.failing(|filter| !filter.is_curable());
        let overlay = &self.session.draft.overlay;
        let (asked, summary) = (self.screening.asked(), overlay.obstacles(&self.screening));
        let is_large_enough = |node: &NodeId| asked.fits(&Default::default(), overlay.nodes().allocatable(*node));
        let node = self.nearest.or_else(|| self.session.open.difference(&incurable).find(is_large_enough));
        let Some(node) = node else {
            let message = format!("none of the nodes on offer could take it, whoever left ({summary})");
            return Reason::of_pod(Code::NoDestination, self.pod, message);
        };
        let name = overlay.nodes().name(node);
        let held = self.held_on(node);
        let mut names = held.iter().take(MOST_NAMED).map(|(pod, _)| pod).join(", ");
        if held.len() > MOST_NAMED {
            names += &format!(" and {} more", held.len() - MOST_NAMED);
        }
        let cause = if held.is_empty() { "no victims open it".into() } else { format!("{names} must stay") };
        let waiting_helps = held.iter().any(|(_, reasons)| reasons.iter().all(|reason| reason.waiting_helps));
        held.into_iter().for_each(|(pod, reasons)| self.session.draft.skip(pod, false, reasons));
        let message = format!("no room can be made for it ({summary}); for {name}, {cause}");
        Reason::of_pod(Code::NoDestination, self.pod, message).passing(waiting_helps)
    }

    /// Nominates every pod that is in the way on a node, and returns those that stay. Rivals come first.
    fn held_on(&mut self, node: NodeId) -> Vec<(&'v Pod, Vec<Reason>)> {
        let (session, pod) = (&mut *self.session, self.pod);
        let (overlay, mark) = (&session.draft.overlay, session.draft.mark());
        let crowds = overlay.crowds(&self.screening, node, &mut self.crowds);
        let is_full = self.screening.failures(node).any(|filter| Code::from(filter) == Code::InsufficientResources);
        let rivals = crowds.iter().flat_map(|crowd| crowd.pods.iter().copied()).sorted_by_key(|it| it.key());
        let in_the_way =
            rivals.chain(overlay.residents(node).filter(|_| is_full)).unique_by(|it| it.id()).collect_vec();
        let need = if session.intent.relocate { Need::Required } else { Need::None };
        session.set_closed(&[node], session.intent.relocate);
        let mut held = Vec::new();
        for other in in_the_way {
            let mut reasons = session.immunities(pod, other);
            if let Some(gang) = Gang::of(other).filter(|gang| reasons.is_empty() && session.spare_members(*gang) == 0) {
                let message = format!("the gang {} has no member to spare, and cannot go whole", gang.name);
                reasons.push(Reason::new(Code::GangMember, gang, message).passing(true));
            }
            if reasons.is_empty() {
                let refusal = session.evict(pod, node, Victim { pod: other, is_of_whole_gang: false }, need).err();
                reasons.extend(refusal.into_iter().flat_map(|refusal| refusal.reasons));
            }
            held.extend((!reasons.is_empty()).then_some((other, reasons)));
        }
        session.draft.rollback(mark);
        held
    }
}
