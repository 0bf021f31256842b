//! The cluster as one strategy sees it.

use std::{any::Any, cell::OnceCell, rc::Rc};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Policy, policy::Pass, preference::Tier};
use crate::{
    cluster::{NodeId, NodeIndex, NodeSet, Pod, View},
    guard::{Code, Reason},
    plan::Request,
    schedule::Overlay,
};

type Resident<'v> = (&'v Pod, NodeId);

/// What the strategies of one plan share, and what each has worked out so far.
pub(super) struct Survey<'v> {
    pub policy: &'v Policy,
    request: &'v Request,
    /// The ready nodes that the policy selects.
    pub nodes: NodeSet,
    /// Finished pods that the plan evicts, each with its move. The overlay knows only pods that take room.
    pub cleared: HashMap<usize, usize>,
    /// How many of the strategies have had a turn.
    pub spoken: usize,
    /// Whether a renewal that would take a replica's place must wait for a later turn.
    pub is_patient: bool,
    /// For each move, the position of its strategy.
    pub authors: Vec<usize>,
    residents: OnceCell<Vec<Resident<'v>>>,
    notes: Vec<Notes<'v>>,
}

#[derive(Default)]
struct Notes<'v> {
    suspects: OnceCell<Vec<Resident<'v>>>,
    memo: OnceCell<Rc<dyn Any>>,
}

impl<'v> Survey<'v> {
    pub fn new(view: &'v View, policy: &'v Policy, request: &'v Request) -> Self {
        let mut nodes = view.nodes().selected(&policy.nodes);
        view.nodes().iter().filter(|(_, node)| !node.is_ready()).for_each(|(id, _)| nodes.remove(id));
        let notes = policy.passes.iter().map(|_| Notes::default()).collect();
        let (cleared, authors, residents) = Default::default();
        Self { policy, request, nodes, cleared, spoken: 0, is_patient: false, authors, residents, notes }
    }

    pub fn scene<'a>(&'a self, overlay: &'a mut Overlay<'v>, pass: usize) -> Scene<'a, 'v> {
        Scene { overlay, survey: self, pass: &self.policy.passes[pass], notes: &self.notes[pass] }
    }
}

/// The cluster with the plan's moves so far, narrowed to the nodes and pods that a strategy is given.
pub struct Scene<'a, 'v> {
    /// For questions only: leave it as you found it.
    pub overlay: &'a mut Overlay<'v>,
    survey: &'a Survey<'v>,
    pub(super) pass: &'v Pass,
    notes: &'a Notes<'v>,
}

impl<'a, 'v> Scene<'a, 'v> {
    pub fn view(&self) -> &'v View {
        self.overlay.view()
    }

    pub fn nodes(&self) -> &'v NodeIndex {
        self.overlay.nodes()
    }

    /// The ready nodes that the policy selects.
    pub fn selected(&self) -> &'a NodeSet {
        &self.survey.nodes
    }

    pub fn now(&self) -> Timestamp {
        self.survey.request.now
    }

    /// Whole seconds since `then`. `None` if it is unknown or still to come.
    pub fn seconds_since(&self, then: Option<Timestamp>) -> Option<u64> {
        then.filter(|then| *then <= self.now()).map(|then| self.now().duration_since(then).as_secs().unsigned_abs())
    }

    /// Whether the strategy's `namespaces` and `labelSelector` take in the pod.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.pass.scope.covers(pod)
    }

    /// Whether the pod is neither being deleted nor evicted by the plan so far.
    pub fn stays(&self, pod: &Pod) -> bool {
        !pod.is_deleted()
            && !pod.is_expected
            && !self.overlay.has_left(pod)
            && !self.survey.cleared.contains_key(&pod.id())
    }

    /// Whether the evictor's selectors take in the pod as well.
    pub fn may_nominate(&self, pod: &Pod) -> bool {
        self.covers(pod) && self.pass.profile.evictor.selects(self.view(), pod)
    }

    /// What the profile's evictor and filters have against evicting the pod.
    pub fn protections(&mut self, pod: &'v Pod) -> Vec<Reason> {
        let profile = &self.pass.profile;
        let mut reasons = profile.evictor.protections(self.view(), pod, &self.survey.request.options.allow, self.now());
        let objections = profile.filters.iter().filter_map(|filter| filter.objection(self, pod, None));
        reasons.extend(objections.map(|why| Reason::of_pod(Code::Protected, pod, why)));
        reasons
    }

    /// Whether the policy wants room on another node now, and there is none.
    pub(super) fn lack_of_fit(&mut self, pod: &'v Pod, node: NodeId) -> Option<Reason> {
        let (nodes, selected) = (self.nodes(), self.selected());
        let by_evictor = self.pass.profile.evictor.must_fit().map(|selector| nodes.selected(selector));
        let by_strategy = self.pass.strategy.needs_fit().then_some(selected);
        if by_evictor.is_none() && by_strategy.is_none() {
            return None;
        }
        let message = self.overlay.trying(|overlay| {
            overlay.remove(pod);
            let screening = overlay.screen(pod);
            let has_room = |set: &NodeSet| screening.feasible().intersection(set).any(|other| other != node);
            if by_evictor.iter().chain(by_strategy).all(has_room) {
                None
            } else if has_room(screening.feasible()) {
                Some("the other nodes that can take its replacement are outside the policy's nodeSelector".into())
            } else {
                Some(format!("no other node can take its replacement ({})", overlay.obstacles(&screening)))
            }
        });
        message.map(|message| Reason::of_pod(Code::NoDestination, pod, message))
    }

    /// The covered pods of the selected nodes, by node and name, whether or not they [stay](Self::stays).
    pub fn residents(&self) -> impl Iterator<Item = Resident<'v>> + use<'a, 'v> {
        let (view, scope) = (self.view(), &self.pass.scope);
        let on = |node| view.pods_on(view.nodes().name(node)).map(move |pod| (pod, node));
        let all = self.survey.residents.get_or_init(|| self.selected().ones().flat_map(on).collect());
        all.iter().copied().filter(move |(pod, _)| scope.covers(pod))
    }

    /// The pods that had a complaint when planning began and still have one, in the order in which they should go.
    pub fn offenders(&mut self) -> Vec<Resident<'v>> {
        let (view, notes, strategy) = (self.view(), self.notes, &self.pass.strategy);
        let suspects = notes.suspects.get_or_init(|| {
            let mut found: Vec<_> =
                self.residents().filter(|(pod, node)| strategy.complaint(self, pod, *node).is_some()).collect();
            found.sort_by_cached_key(|(pod, _)| (strategy.rank(pod), Tier::of(view, pod), pod.key()));
            found
        });
        let offends = |(pod, node): &Resident<'v>| self.stays(pod) && strategy.complaint(self, pod, *node).is_some();
        suspects.iter().copied().filter(offends).collect()
    }

    /// A value that the strategy works out once for each plan. It must be of one type throughout.
    pub(super) fn once<T: Any>(&self, work_out: impl FnOnce() -> T) -> Rc<T> {
        let memo = self.notes.memo.get_or_init(|| Rc::new(work_out()));
        memo.clone().downcast().expect("a strategy keeps one type of value")
    }
}
