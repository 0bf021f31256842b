//! A drain of nodes that go at a set time, whatever is done about them.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::{
    Drain,
    together::{Refusals, evict_in_order},
};
use crate::{
    cluster::Pod,
    guard::{Code, Reason},
    plan::{Budgets, Draft, LastCall, Need, Refusal, Rules, Terms},
};

/// Kept in hand for handing a step to an agent and for its call.
const MARGIN_SECONDS: i64 = 5;

/// Budgets and the last replica still order the moves, for as long as there is time.
const RULES: Rules = Rules {
    protections: None,
    budgets: Budgets::InWaves,
    keeps_replica: true,
    limited: false,
    destination: Need::Optional,
    may_return: true,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// From the plan's present until the nodes go.
    pub seconds: u32,
    /// Delete a pod past its budget at its last safe start.
    pub overrides_budgets: bool,
}

impl Deadline {
    pub(super) fn evict_all<'v>(self, drain: &Drain, draft: &mut Draft<'v>, mut pods: Vec<&'v Pod>) -> Refusals<'v> {
        let view = draft.view;
        // Budgets and room go to the first in line.
        draft.hardest_first(&mut pods);
        pods.sort_by_key(|pod| (Reverse(view.priority(pod)), Reverse(drain.grace_of(pod))));
        let refusals = evict_in_order(draft, pods, &|draft, pod, after| self.evict(drain, draft, pod, after));
        for (index, span) in draft.spans().into_iter().enumerate() {
            let pod = draft.moves[index].pod;
            let is_held = !self.overrides_budgets && draft.waits_for_budget(index);
            let left = (i64::from(self.seconds) - if is_held { span.turn } else { span.start }).max(0);
            let grace = drain.grace_of(pod);
            if left < grace {
                let cause = if is_held { "after waiting for its budget" } else { "before the deadline" };
                let message = format!("{pod} asks for {grace} s of grace, and may have only {left} s {cause}");
                draft.warn(Reason::of_pod(Code::ShortGrace, pod, message));
            }
        }
        refusals
    }

    fn evict<'v>(self, drain: &Drain, draft: &mut Draft<'v>, pod: &'v Pod, after: &[usize]) -> Result<usize, Refusal> {
        let (grace, seconds, now) = (drain.grace_of(pod), i64::from(self.seconds), draft.request.now);
        let slack = SignedDuration::from_secs((seconds - MARGIN_SECONDS).saturating_sub(grace).max(0));
        let at = now.checked_add(slack).unwrap_or(Timestamp::MAX);
        let terms = Terms {
            cause: "Deadline",
            rules: RULES,
            after,
            // A pod that outlives its node stays Terminating, and holds up a StatefulSet.
            grace_seconds: if grace > seconds { Some(seconds) } else { drain.grace_seconds },
            not_before: drain.awaited(pod, &draft.request.options.allow).map(|_| at),
            ..drain.terms()
        };
        let at_last =
            |budgets| Terms { rules: Rules { budgets, keeps_replica: false, ..RULES }, not_before: Some(at), ..terms };
        let index =
            draft.evict(pod, &terms).or_else(|_| draft.evict(pod, &at_last(Budgets::InWaves))).or_else(|refusal| {
                if self.overrides_budgets { draft.evict(pod, &at_last(Budgets::Violable)) } else { Err(refusal) }
            })?;
        draft.moves[index].eviction.last_call = Some(LastCall { at, deletes: self.overrides_budgets });
        Ok(index)
    }
}

impl LastCall {
    /// What is still asked of a move once its last safe start has come.
    pub fn rules(self) -> Rules {
        let budgets = if self.deletes { Budgets::Violable } else { Budgets::Together };
        Rules { budgets, keeps_replica: false, ..RULES }
    }
}
