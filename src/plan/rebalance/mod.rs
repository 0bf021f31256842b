//! Runs a descheduler policy. Its strategies share one draft, so none spends another's room or undoes its work.

mod arguments;
mod evictor;
mod plugins;
mod policy;
mod preference;
mod round;
mod scene;
mod strategies;
mod strategy;

pub use plugins::{Plugins, Stage};
pub use policy::Policy;
pub use round::Round;
pub use scene::Scene;
pub use strategy::{Filter, Move, Outcome, Strategy};

use self::{round::Refusals, scene::Survey};
use super::{Draft, Measure, NodeChange, PlanError, Refusal};
use crate::{
    cluster::{Effect, Kind, Pod, Taint, View},
    guard::{Code, Limits, Reason},
};

/// The key of the `PreferNoSchedule` taint that keeps replacements off the nodes being relieved.
pub const STEERING_TAINT: &str = "rehome.io/relieving";

/// Each sweep gains far less than the one before it.
const MOST_SWEEPS: usize = 4;

#[derive(Clone, Debug)]
pub struct Rebalance {
    pub policy: Policy,
    /// Taint the nodes being relieved while the plan runs, and predict with that.
    pub steer: bool,
}

impl Rebalance {
    /// A rebalance does what it can, so no pod that stays blocks it.
    pub(super) fn plan<'v>(&'v self, draft: &mut Draft<'v>) -> Result<bool, PlanError> {
        let policy = &self.policy;
        self.check(draft.view).map_err(|cause| PlanError::Invalid(format!("rebalance.policy: {cause}")))?;
        let mut survey = Survey::new(draft.view, policy, draft.request);
        self.warnings(draft.view, &survey).into_iter().for_each(|warning| draft.warn(warning));
        if survey.nodes.count_ones(..) < 2 {
            let message = "the policy selects fewer than two ready nodes, so it does nothing";
            draft.warn(Reason::new(Code::SettingIgnored, "", message));
            return Ok(true);
        }
        draft.limits = draft.limits.and(policy.limits);

        let (before, start) = (self.measure(draft, &survey), draft.mark());
        if self.steer {
            self.taint_relieved_nodes(draft, &survey);
        }
        self.sweep(draft, &mut survey)?;
        if draft.moves().is_empty() {
            draft.rollback(start);
        }
        let after = self.measure(draft, &survey);
        let compared = before.into_iter().zip(after).map(|((position, name, before), (.., after))| {
            let pass = &policy.passes[position];
            Measure {
                profile: pass.profile.name.clone(),
                strategy: pass.name.clone(),
                name: name.into(),
                before,
                after,
            }
        });
        draft.measures.extend(compared);
        Ok(true)
    }

    /// Runs the strategies in turn. Those that left a pod for want of a good place run again once others have moved.
    /// A last sweep takes the renewals that found no better one.
    fn sweep<'v>(&self, draft: &mut Draft<'v>, survey: &mut Survey<'v>) -> Result<(), PlanError> {
        let mut refusals: Vec<Refusals> = self.policy.passes.iter().map(|_| Refusals::default()).collect();
        // For each strategy, how many moves the plan must have for it to be worth a turn.
        let mut due = vec![0; refusals.len()];
        for sweep in 0..=MOST_SWEEPS {
            // Under a limit, a renewal that waited could lose its turn to a younger pod.
            survey.is_patient = sweep < MOST_SWEEPS && draft.limits == Limits::default();
            for (position, refusals) in refusals.iter_mut().enumerate() {
                if draft.is_cancelled() {
                    return Err(PlanError::Cancelled);
                }
                let moves = draft.moves().len();
                let may_have_waited = due[position] != usize::MAX && self.policy.passes[position].strategy.renews();
                let has_turn = if sweep < MOST_SWEEPS { due[position] <= moves } else { may_have_waited };
                if has_turn {
                    let latest = Round::new(draft, survey, position).run();
                    due[position] = if latest.may_change() { moves + 1 } else { usize::MAX };
                    refusals.update(latest);
                    survey.spoken = survey.spoken.max(position + 1);
                }
            }
        }
        refusals.into_iter().for_each(|refusals| refusals.explain(draft));
        Ok(())
    }

    /// Puts a planned pod to each strategy of the name that chose it, until one still wants it gone.
    pub(super) fn evict_again<'v>(
        &'v self,
        draft: &mut Draft<'v>,
        pod: &'v Pod,
        cause: &str,
    ) -> Result<usize, Refusal> {
        let mut survey = Survey::new(draft.view, &self.policy, draft.request);
        let mut refusal = Refusal::from(Reason::of_pod(Code::NoGain, pod, format!("{cause} no longer wants it gone")));
        let node = draft.view.nodes().id(&pod.node_name).filter(|node| survey.nodes.contains(*node));
        let passes = self.policy.passes.iter().enumerate().filter(|(_, pass)| pass.name == cause);
        for ((position, _), node) in passes.zip(node.into_iter().cycle()) {
            match Round::new(draft, &mut survey, position).nominate(pod, node) {
                Some(Ok(index)) => return Ok(index),
                Some(Err(Refusal { reasons })) => {
                    // The pod should still go, and other moves can change where its replacement would land.
                    let hopeful = |it: Reason| if it.code == Code::NoGain { it.passing(true) } else { it };
                    refusal.reasons = reasons.into_iter().map(hopeful).collect();
                }
                None => {}
            }
        }
        Err(refusal)
    }

    /// Refuses a policy that rests on something that the cluster lacks.
    fn check(&self, view: &View) -> Result<(), String> {
        for pass in &self.policy.passes {
            pass.profile.evictor.check_against(view)?;
            let lacking = [Kind::NodeMetrics, Kind::PodMetrics].into_iter().find(|kind| !view.knows(*kind));
            if let Some(kind) = lacking.filter(|_| pass.strategy.needs_metrics()) {
                return Err(format!("{} has metricsUtilization, but the input has no {}", pass.name, kind.name()));
            }
        }
        Ok(())
    }

    fn warnings(&self, view: &View, survey: &Survey) -> Vec<Reason> {
        let ignored = self.policy.ignored.iter().map(|sentence| Reason::new(Code::SettingIgnored, "", sentence));
        let measures = self.policy.passes.iter().any(|pass| pass.strategy.needs_metrics());
        let names = survey.nodes.ones().filter(|_| measures).map(|node| view.nodes().name(node));
        let unmeasured: Vec<_> = names.filter(|name| view.get(Kind::NodeMetrics, "", name).is_none()).collect();
        let unmeasured = unmeasured.first().map(|first| {
            let count = unmeasured.len();
            let message =
                format!("nodes with no NodeMetrics neither lose nor gain pods by usage: {count}, such as {first}");
            Reason::new(Code::KindAbsent, format_args!("Node {first}"), message)
        });
        ignored.chain(unmeasured).collect()
    }

    fn taint_relieved_nodes<'v>(&self, draft: &mut Draft<'v>, survey: &Survey<'v>) {
        let mut relieved = draft.view.nodes().none();
        for (position, pass) in self.policy.passes.iter().enumerate() {
            relieved.extend(pass.strategy.relieves(&mut survey.scene(&mut draft.overlay, position)));
        }
        let taint = Taint::new(STEERING_TAINT, "", Effect::PreferNoSchedule);
        relieved.ones().for_each(|node| draft.change_node(node, NodeChange::Taint(taint.clone())));
    }

    /// Each figure with the position of its strategy.
    fn measure<'v>(&self, draft: &mut Draft<'v>, survey: &Survey<'v>) -> Vec<(usize, &'static str, i64)> {
        let passes = self.policy.passes.iter().enumerate();
        let figures = passes.flat_map(|(position, pass)| {
            let figures = pass.strategy.measure(&mut survey.scene(&mut draft.overlay, position));
            figures.into_iter().map(move |(name, figure)| (position, name, figure))
        });
        figures.collect()
    }
}
