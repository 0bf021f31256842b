//! One strategy's turn at the draft: the policy's own checks, and then the funnel.

use foldhash::HashMap;

use super::{Move, Outcome, Scene, Stage, policy::Pass, scene::Survey};
use crate::{
    cluster::{NodeId, Pod},
    guard::{Code, Protections, Reason, Situation},
    plan::{Draft, Mark, Refusal, Rules, Terms},
    schedule::Overlay,
};

const SWAP: &str = "replicas would only take each other's places";

/// Why a strategy left pods. The latest for each pod, as a strategy may try one more than once.
#[derive(Default)]
pub(super) struct Refusals<'v>(HashMap<usize, (&'v Pod, Vec<Reason>)>);

impl<'v> Refusals<'v> {
    fn note(&mut self, pod: &'v Pod, reasons: Vec<Reason>) {
        self.0.insert(pod.id(), (pod, reasons));
    }

    /// Whether a pod stayed only because of where its replacement would land, which later moves can change.
    pub fn may_change(&self) -> bool {
        let is_about_place = |reason: &Reason| matches!(reason.code, Code::NoGain | Code::NoDestination);
        self.0.values().any(|(_, reasons)| reasons.iter().all(is_about_place))
    }

    pub fn update(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn explain(self, draft: &mut Draft<'v>) {
        self.0.into_values().for_each(|(pod, reasons)| draft.skip(pod, false, reasons));
    }
}

/// What a [`Strategy`](super::Strategy) evicts through.
pub struct Round<'a, 'v> {
    draft: &'a mut Draft<'v>,
    survey: &'a mut Survey<'v>,
    position: usize,
    pass: &'v Pass,
    refusals: Refusals<'v>,
}

impl<'a, 'v> Round<'a, 'v> {
    pub(super) fn new(draft: &'a mut Draft<'v>, survey: &'a mut Survey<'v>, position: usize) -> Self {
        let pass = &survey.policy.passes[position];
        Self { draft, survey, position, pass, refusals: Refusals::default() }
    }

    pub(super) fn run(mut self) -> Refusals<'v> {
        self.pass.strategy.run(&mut self);
        self.refusals
    }

    pub fn scene(&mut self) -> Scene<'_, 'v> {
        self.survey.scene(&mut self.draft.overlay, self.position)
    }

    /// How many pods this strategy has taken from the node, in this turn and earlier ones.
    pub fn taken_from(&self, node: NodeId) -> usize {
        let moves = self.draft.overlay.departures(node).iter().filter_map(|pod| self.draft.move_of(pod));
        moves.filter(|index| self.survey.authors[*index] == self.position).count()
    }

    pub fn mark(&self) -> Mark {
        self.draft.mark()
    }

    /// Takes back every eviction since the mark.
    pub fn rollback(&mut self, mark: Mark) {
        self.draft.rollback(mark);
        let moves = self.draft.moves().len();
        self.survey.cleared.retain(|_, index| *index < moves);
    }

    /// Evicts the pod if the strategy has a complaint and nothing holds it, and says whether it did. The plan says
    /// what holds a pod that stays.
    pub fn evict(&mut self, pod: &'v Pod, node: NodeId) -> bool {
        let nominated = self.nominate(pod, node);
        nominated.is_some_and(|it| it.map_err(|Refusal { reasons }| self.refusals.note(pod, reasons)).is_ok())
    }

    /// Evicts all of these pods of one node, or none.
    pub fn evict_all(&mut self, pods: &[&'v Pod], node: NodeId) {
        let (mark, mut blocker) = (self.mark(), None);
        for pod in pods.iter().copied() {
            let mut reasons = self.scene().protections(pod);
            if !self.scene().may_nominate(pod) {
                reasons.push(Reason::of_pod(Code::Protected, pod, "the policy's namespaces or selectors leave it out"));
            }
            if !reasons.is_empty() {
                self.refusals.note(pod, reasons);
                blocker.get_or_insert(pod);
            }
        }
        let mut order = pods.to_vec();
        let Some(blocker) = blocker.or_else(|| {
            self.draft.hardest_first(&mut order);
            order.iter().copied().find(|pod| !self.evict(pod, node))
        }) else {
            return;
        };
        self.rollback(mark);
        let message = format!("{blocker} stays, so its node would not be emptied");
        let reason = Reason::new(Code::NodeBlocked, format_args!("Pod {blocker}"), message);
        for pod in pods.iter().filter(|pod| pod.id() != blocker.id()) {
            self.refusals.0.entry(pod.id()).or_insert((pod, Vec::new())).1.push(reason.clone());
        }
    }

    /// `None` if the strategy does not want the pod gone. Otherwise the index of its move, or why it stays.
    pub(super) fn nominate(&mut self, pod: &'v Pod, node: NodeId) -> Option<Result<usize, Refusal>> {
        let (pass, is_cancelled) = (self.pass, self.draft.is_cancelled());
        let mut scene = self.scene();
        if is_cancelled || !scene.stays(pod) || !scene.may_nominate(pod) {
            return None;
        }
        let complaint = pass.strategy.complaint(&mut scene, pod, node)?;
        let mut reasons = scene.protections(pod);
        if reasons.is_empty() {
            reasons.extend(scene.lack_of_fit(pod, node));
        }
        Some(if reasons.is_empty() { self.submit(pod, node, &complaint) } else { Err(Refusal { reasons }) })
    }

    fn submit(&mut self, pod: &'v Pod, from: NodeId, complaint: &str) -> Result<usize, Refusal> {
        let (pass, position, survey, mark) = (self.pass, self.position, &*self.survey, self.mark());
        let gain = |overlay: &mut Overlay<'v>, destination: Option<NodeId>| {
            let Some(to) = destination else { return Ok(()) };
            objection(survey, overlay, position, Move { pod, from, to }).map_or(Ok(()), |why| {
                Err(format!("its replacement would go to {}, and {why}", overlay.nodes().name(to)))
            })
        };
        // The policy has had its say on local data. A pod whose controller is gone is still the funnel's to keep.
        let bare_pods = !super::evictor::has_opted_in(pod);
        let rules = Rules {
            protections: Some(Protections { bare_pods, local_data: false, ..Protections::of(Situation::Rebalance) }),
            may_return: pass.stage == Stage::Deschedule,
            ..Rules::voluntary(Situation::Rebalance)
        };
        let grace_seconds = survey.policy.grace_seconds.map(i64::from);
        let terms = Terms { detail: complaint, gain: Some(&gain), grace_seconds, ..Terms::new(&pass.name, rules) };
        let index = self.draft.evict(pod, &terms)?;

        let destination = self.draft.moves()[index].destination;
        let mut filters = pass.profile.last_filters.iter();
        if let Some(why) = filters.find_map(|filter| filter.objection(&mut self.scene(), pod, destination)) {
            self.rollback(mark);
            return Err(Reason::of_pod(Code::Protected, pod, why).into());
        }
        self.survey.authors.truncate(index);
        self.survey.authors.push(position);
        if pod.is_finished() {
            self.survey.cleared.insert(pod.id(), index);
        }
        Ok(index)
    }
}

/// Why a move that has just been made in the overlay is not worth making.
fn objection<'v>(survey: &Survey<'v>, overlay: &mut Overlay<'v>, position: usize, step: Move<'v>) -> Option<String> {
    let passes = &survey.policy.passes;
    match passes[position].strategy.weigh(&mut survey.scene(overlay, position), step) {
        Outcome::Futile(why) => return Some(why.into()),
        Outcome::Harms(why) => return Some(why),
        Outcome::Helps if passes[position].stage == Stage::Deschedule => {
            let waits = survey.is_patient && passes[position].strategy.renews();
            return (waits && is_among(step.pod, overlay.departures(step.to))).then(|| SWAP.into());
        }
        Outcome::Helps => {}
    }
    let earlier = passes[..position.max(survey.spoken)].iter().enumerate();
    let mut earlier = earlier.filter(|(other, pass)| *other != position && pass.scope.covers(step.pod));
    let harm =
        earlier.find_map(|(position, pass)| match pass.strategy.weigh(&mut survey.scene(overlay, position), step) {
            Outcome::Harms(why) => Some(format!("{why}, which {} is against", pass.name)),
            Outcome::Helps | Outcome::Futile(_) => None,
        });
    harm.or_else(|| swaps_places(overlay, step).then(|| SWAP.into()))
}

/// Whether the plan has already taken a replica from where this one goes, or sent one to where it comes from.
fn swaps_places(overlay: &Overlay, Move { pod, from, to }: Move) -> bool {
    is_among(pod, overlay.arrivals(from)) || is_among(pod, overlay.departures(to))
}

/// Whether the pod or another of its replicas is one of these.
fn is_among(pod: &Pod, others: &[&Pod]) -> bool {
    others.iter().any(|other| other.controller() == pod.controller() && other.namespace() == pod.namespace())
}
