//! Carries out a drain against a deadline: a move that has not started by its last call stops waiting.

use jiff::SignedDuration;

use super::{Order, Turn, order::Task, run::Stage, turn::At};
use crate::plan::{Action, LastCall};

/// How much longer the cordon is still awaited, without which a replacement could land on the node that goes.
const WAIT_FOR_CORDON: SignedDuration = SignedDuration::from_secs(2);

impl Turn {
    /// Until it has come, no refusal fails the step.
    pub(super) fn last_call(&self, (id, index): At) -> Option<LastCall> {
        self.run(id).order.steps[index].eviction()?.last_call
    }

    pub(super) fn make_last_calls(&mut self, id: &str) {
        let run = self.run(id);
        let waiting =
            (0..run.statuses.len()).filter(|it| run.order.deadline.is_some() && run.stage(*it) == Stage::Waiting);
        let calls = waiting.filter_map(|index| Some((index, self.last_call((id, index))?)));
        let due: Vec<_> = calls.filter(|(_, call)| call.at <= self.now).collect();
        if due.is_empty() {
            return;
        }
        let mut order = Order::clone(&run.order);
        for (index, call) in due {
            let step = &mut order.steps[index];
            step.after = step.after.iter().min().copied().into_iter().collect();
            step.latest = Some(self.now + WAIT_FOR_CORDON);
            if let Task::Remove { eviction, .. } = &mut step.task {
                let is_covered =
                    self.view.same_pod(&eviction.pod).is_some_and(|pod| !self.view.budgets_of(pod).is_empty());
                (eviction.last_call, eviction.rules) = (None, call.rules());
                if call.deletes && is_covered {
                    (eviction.action, eviction.violates_budget) = (Action::Delete, true);
                }
            }
            self.change_status((id, index), |status| (status.retry, status.blocked, status.refusals) = (None, None, 0));
        }
        self.amend(id, order);
    }
}
