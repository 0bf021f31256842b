//! One request's pods, served in turn on one overlay and one set of budgets.

use std::{borrow::Cow, cmp::Reverse};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{CAUSES, GANG_CAUSES, Preempt, gangs::Gangs, making_room, search::Search};
use crate::{
    cluster::{Brief, Cohort, NodeId, NodeSet, Pod},
    guard::{Code, Gang, Reason, Situation, preemption_opt_out},
    plan::{
        Budgets, Draft, Mark, Need, NodeChange, Placement, PlacementMode, Refusal, Rules, Terms, held::waiting,
        is_replaced, landing::unknown_reason,
    },
    schedule::{Filter, Unknown},
};

#[derive(Clone, Copy)]
pub struct Victim<'v> {
    pub pod: &'v Pod,
    pub is_of_whole_gang: bool,
}

/// A node, and who must go for a pod to fit there.
#[derive(Clone)]
pub struct Room<'v> {
    pub node: NodeId,
    pub victims: Vec<Victim<'v>>,
}

pub struct Session<'d, 'v> {
    pub draft: &'d mut Draft<'v>,
    pub intent: &'v Preempt,
    /// The nodes that the request allows.
    pub offered: NodeSet,
    /// Those of them on which room may be made now.
    pub open: NodeSet,
    /// By node, its pods that are still there.
    pub briefs: Vec<Cow<'v, [Brief]>>,
    /// Whether a pod has somewhere to go, by its id. It holds for one search.
    pub destinations: HashMap<usize, bool>,
    /// The nodes with a terminating pod.
    pub clearing: NodeSet,
    pub served: Vec<(&'v Pod, Room<'v>)>,
    gangs: Gangs<'v>,
    /// The last pod that found no room, while nothing has changed since.
    refused: Option<(&'v Pod, Reason)>,
    /// Whether a pod that finds no room is told why. A first pass need not, as the pod is tried again.
    explains: bool,
    /// By a running pod's id: a pod that needs it nearby, if the plan still places that one.
    companions: HashMap<usize, &'v Pod>,
}

/// Whether nothing but their names and ages tells two pods apart.
pub fn is_alike(pod: &Pod, other: &Pod) -> bool {
    Cohort(other) == Cohort(pod) && other.spec == pod.spec && other.volumes == pod.volumes
}

impl<'d, 'v> Session<'d, 'v> {
    pub fn new(draft: &'d mut Draft<'v>, intent: &'v Preempt, offered: NodeSet) -> Self {
        // Room that is being given up costs no victim.
        let (view, clearing) = (draft.view, draft.overlay.remove_terminating());
        let lasting = |all: &'v [Brief]| Cow::Borrowed(&all[all.iter().take_while(|it| !it.is_lasting).count()..]);
        let mut briefs = vec![Cow::default(); view.nodes().len()];
        view.hosts().for_each(|(node, host)| briefs[node] = lasting(&host.briefs));
        let ((destinations, served, gangs, refused, companions), open) = (Default::default(), offered.clone());
        Self {
            draft,
            intent,
            open,
            offered,
            briefs,
            destinations,
            clearing,
            served,
            gangs,
            refused,
            explains: true,
            companions,
        }
    }

    /// Returns whether every pod has a node.
    pub fn run(mut self, pods: Vec<&'v Pod>) -> bool {
        let groups = self.groups(pods);
        self.keep_held_room(&groups);
        let start = self.draft.mark();
        let view = self.draft.view;
        for class in groups.chunk_by(|own, other| view.priority(own[0]) == view.priority(other[0])) {
            self.serve_together(class);
        }
        self.settle(start);
        self.served.len() == groups.iter().flatten().count()
    }

    pub fn explaining(&mut self, explains: bool) {
        (self.explains, self.refused) = (explains, None);
    }

    /// Undoes the rooms of the served pods from `first` on, which were made since the mark.
    pub fn take_back(&mut self, mark: Mark, first: usize) -> Vec<(&'v Pod, Room<'v>)> {
        self.draft.rollback(mark);
        let rooms = self.served.split_off(first);
        rooms.iter().for_each(|(_, room)| self.note_change(room));
        rooms
    }

    /// The pods that stand or fall together, the highest priority first and then the hardest to place.
    fn groups(&mut self, mut pods: Vec<&'v Pod>) -> Vec<Vec<&'v Pod>> {
        let view = self.draft.view;
        for gang in pods.iter().filter_map(|pod| Gang::of(pod)).unique().collect_vec() {
            pods.extend(self.gangs.members(view, gang).iter().filter(|member| !member.is_bound()));
        }
        let mut pods = pods.into_iter().unique_by(|pod| pod.id()).collect_vec();
        pods.sort_by_cached_key(|pod| {
            let (asked, choice) = (&pod.spec.load.requests, self.draft.overlay.allowed_nodes(pod).count_ones(..));
            let size = Reverse((&asked.others, asked.cpu, asked.memory));
            (Reverse(view.priority(pod)), choice, size, pod.key())
        });
        if self.intent.gang {
            return vec![pods];
        }
        let (mut groups, mut places): (Vec<Vec<&Pod>>, _) = (Vec::new(), HashMap::default());
        for pod in pods {
            let place = Gang::of(pod).map_or(groups.len(), |gang| *places.entry(gang).or_insert(groups.len()));
            groups.resize(groups.len().max(place + 1), Vec::new());
            groups[place].push(pod);
        }
        groups
    }

    /// The scheduler lets a pod of higher priority take a nominee's room. Another plan does not.
    fn keep_held_room(&mut self, groups: &[Vec<&'v Pod>]) {
        let own: HashSet<_> = groups.iter().flatten().map(|pod| pod.id()).collect();
        let held = waiting(&self.draft.overlay, &self.draft.request.held).filter(|(pod, _)| !own.contains(&pod.id()));
        held.collect_vec().into_iter().for_each(|(pod, node)| self.draft.overlay.add(pod, node));
    }

    pub fn serve_group(&mut self, group: &[&'v Pod]) {
        let (mark, served, open) = (self.draft.mark(), self.served.len(), self.open.clone());
        let attempt = self
            .quorum(group)
            .and_then(|()| group.iter().try_for_each(|pod| self.serve(pod).map_err(|reason| (*pod, reason))));
        let Err((unplaced, reason)) = attempt else { return };
        self.take_back(mark, served);
        self.open = open;
        if !self.explains {
            return;
        }
        for pod in group.iter().filter(|pod| pod.id() != unplaced.id()) {
            let message = format!("its gang is placed whole or not at all, and {unplaced} has no place");
            self.draft.skip(
                pod,
                true,
                [Reason::of_pod(Code::GangMember, unplaced, message).passing(reason.waiting_helps)],
            );
        }
        self.draft.skip(unplaced, true, [reason]);
    }

    /// A gang with too few pods cannot start, so room for it would be wasted.
    fn quorum(&mut self, group: &[&'v Pod]) -> Result<(), (&'v Pod, Reason)> {
        let view = self.draft.view;
        for (gang, pod) in group.iter().filter_map(|pod| Some((Gang::of(pod)?, *pod))).unique_by(|it| it.0) {
            let members = self.gangs.members(view, gang).len();
            if let Some(minimum) = gang.minimum(view, pod).filter(|minimum| *minimum > members) {
                let message = format!("the gang {} needs {minimum} pods to start, and has {members}", gang.name);
                return Err((pod, Reason::new(Code::GangMember, gang, message).passing(true)));
            }
        }
        Ok(())
    }

    fn serve(&mut self, pod: &'v Pod) -> Result<(), Reason> {
        if !pod.spec.scheduling_gates.is_empty() {
            let gates = pod.spec.scheduling_gates.iter().map(|gate| &gate.name).join(", ");
            let message = format!("no scheduler will try it until its scheduling gates are removed: {gates}");
            return Err(Reason::of_pod(Code::NoDestination, pod, message).passing(true));
        }
        self.accept_unknown(pod)?;
        if let Some((_, reason)) = self.refused.as_ref().filter(|(other, _)| is_alike(pod, other)) {
            return Err(Reason { object: format!("Pod {pod}"), ..reason.clone() });
        }
        let room = self.find_room(pod).inspect_err(|reason| self.refused = Some((pod, reason.clone())))?;
        self.occupy(pod, room)
    }

    /// Makes a room and puts its pod there, or changes nothing.
    pub fn occupy(&mut self, pod: &'v Pod, room: Room<'v>) -> Result<(), Reason> {
        let mark = self.draft.mark();
        if let Err(Refusal { reasons }) = self.make_room(pod, &room) {
            self.draft.rollback(mark);
            let cancelled = || Reason::of_pod(Code::NoDestination, pod, "planning was cancelled");
            return Err(reasons.into_iter().next().unwrap_or_else(cancelled));
        }
        self.note_change(&room);
        if self.intent.relocate {
            // A taint there would shut out a replacement that an earlier move counts on.
            self.draft
                .moves()
                .iter()
                .rev()
                .take(room.victims.len())
                .filter_map(|it| it.destination)
                .for_each(|node| self.open.remove(node));
        }
        self.companions.extend(self.draft.overlay.companions(pod, room.node).into_iter().map(|it| (it.id(), pod)));
        self.served.push((pod, room));
        Ok(())
    }

    /// A caller that names the nodes has applied its own scheduler's rules.
    fn accept_unknown(&mut self, pod: &'v Pod) -> Result<(), Reason> {
        let Some(unknown) = self.draft.overlay.unknown(pod) else { return Ok(()) };
        let is_vouched = matches!(unknown, Unknown::Scheduler(_)) && !self.intent.nodes.is_empty();
        let reason = unknown_reason(pod, unknown);
        if !is_vouched && self.draft.request.options.placement != PlacementMode::Advisory {
            return Err(reason);
        }
        self.draft.warn(Reason { message: format!("the place of {pod} is unverified: {}", reason.message), ..reason });
        Ok(())
    }

    fn find_room(&mut self, pod: &'v Pod) -> Result<Room<'v>, Reason> {
        let mut free_now = self.offered.clone();
        free_now.difference_with(&self.clearing);
        for among in [&free_now, &self.offered].into_iter().dedup() {
            if let Ok(node) = self.draft.overlay.place_among(pod, Some(among)) {
                return Ok(Room { node, victims: Vec::new() });
            }
        }
        if !self.intent.relocate && self.draft.view.never_preempts(pod) {
            return Err(Reason::of_pod(Code::NoDestination, pod, "it fits nowhere, and its preemptionPolicy is Never"));
        }
        self.destinations.clear();
        let mut search = Search::new(self, pod);
        let found = search.run();
        if search.is_cut_short {
            let message = format!("the search for {pod} ran out of steps, so a better answer may exist");
            search.session.draft.warn(Reason::of_pod(Code::Unproven, pod, message));
        }
        let explains = search.session.explains;
        found.ok_or_else(|| if explains { search.obstacles() } else { Reason::of_pod(Code::NoDestination, pod, "") })
    }

    fn note_change(&mut self, room: &Room<'v>) {
        let overlay = &self.draft.overlay;
        for node in room.victims.iter().filter_map(|victim| overlay.home(victim.pod)).dedup() {
            self.briefs[node] = overlay.residents(node).map(Brief::from).sorted_unstable().collect();
        }
        self.refused = None;
    }

    /// The highest priority that a victim of this pod can have.
    pub fn ceiling(&self, pod: &Pod) -> i32 {
        if self.intent.relocate { i32::MAX } else { self.draft.view.priority(pod).saturating_sub(1) }
    }

    pub fn rules(&self, is_of_whole_gang: bool) -> Rules {
        let may_violate = self.intent.allow_budget_violations;
        let budgets = if may_violate { Budgets::Violable } else { Budgets::Together };
        if self.intent.relocate {
            return Rules { budgets, keeps_replica: !is_of_whole_gang, ..Rules::voluntary(Situation::Relocate) };
        }
        Rules { budgets, keeps_replica: !may_violate && !is_of_whole_gang, limited: true, ..Rules::FORCED }
    }

    /// What keeps a pod from being a victim of `pod`, whoever else goes.
    pub fn immunities(&mut self, pod: &Pod, victim: &'v Pod) -> Vec<Reason> {
        let (view, rules) = (self.draft.view, self.rules(false));
        if !self.intent.relocate && view.priority(victim) >= view.priority(pod) {
            let message = format!("its priority of {} is not below that of {pod}", view.priority(victim));
            return vec![Reason::of_pod(Code::PriorityNotLower, victim, message)];
        }
        let mut reasons =
            self.draft.objections(victim, Rules { budgets: Budgets::Ignored, keeps_replica: false, ..rules });
        reasons.extend(preemption_opt_out(victim).filter(|_| !self.draft.request.options.allow.opt_outs));
        if let Some(placed) = self.companions.get(&victim.id()).filter(|it| !self.draft.overlay.copies(it).is_empty()) {
            reasons.push(Reason::of_pod(
                Code::PodAffinity,
                placed,
                format!("{placed}, which the plan places, needs it nearby"),
            ));
        }
        if self.intent.relocate && victim.is_daemon() {
            reasons.push(Reason::of_pod(Code::DaemonSet, victim, "its DaemonSet would bring it back to the same node"));
        }
        reasons
    }

    pub fn may_take(&mut self, pod: &Pod, victim: &'v Pod) -> bool {
        let is_required = self.intent.relocate && self.draft.request.options.placement == PlacementMode::Required;
        self.immunities(pod, victim).is_empty()
            && (!is_required || !is_replaced(self.draft.view, victim) || self.has_destination(victim))
    }

    pub fn has_destination(&mut self, pod: &'v Pod) -> bool {
        let Draft { view, overlay, .. } = &mut *self.draft;
        let fits_elsewhere = |overlay: &mut crate::schedule::Overlay<'v>| {
            overlay.remove(pod);
            overlay.screen(pod).feasible().ones().any(|node| Some(node) != overlay.home(pod))
        };
        *self.destinations.entry(pod.id()).or_insert_with(|| is_replaced(view, pod) && overlay.trying(fits_elsewhere))
    }

    /// The gang's pods that are on a node, and that the plan has not taken.
    pub fn running(&mut self, gang: Gang<'v>) -> Vec<&'v Pod> {
        let members = self.gangs.members(self.draft.view, gang);
        members.iter().copied().filter(|pod| pod.is_bound() && self.draft.move_of(pod).is_none()).collect()
    }

    /// How many of them can go without the rest. With no stated minimum, none can.
    pub fn spare_members(&mut self, gang: Gang<'v>) -> usize {
        let running = self.running(gang);
        let minimum = running.first().and_then(|member| gang.minimum(self.draft.view, member));
        minimum.map_or(0, |minimum| running.len().saturating_sub(minimum))
    }

    pub fn can_relocate(&mut self, pod: &'v Pod, room: &Room<'v>) -> bool {
        let mark = self.draft.mark();
        let works = self.make_room(pod, room).is_ok();
        self.draft.rollback(mark);
        works
    }

    /// A served pod whose hard spread the victims would break, by emptying another domain.
    pub fn upset_by(&mut self, room: &Room<'v>) -> Option<&'v Pod> {
        let overlay = &mut self.draft.overlay;
        let upset = self.served.iter().find(|(pod, own)| {
            room.victims.iter().any(|victim| overlay.spreads_among(pod, victim.pod))
                && overlay.trying(|overlay| {
                    overlay.withdraw(pod, own.node);
                    let is_even = !overlay.check(pod, own.node).contains(&Filter::TopologySpread);
                    room.victims.iter().for_each(|victim| overlay.remove(victim.pod));
                    is_even && overlay.check(pod, own.node).contains(&Filter::TopologySpread)
                })
        });
        upset.map(|(pod, _)| *pod)
    }

    /// After an error, the caller rolls back.
    fn make_room(&mut self, pod: &'v Pod, room: &Room<'v>) -> Result<(), Refusal> {
        if let Some(placed) = self.upset_by(room) {
            let message = format!("its victims would break the topology spread of {placed}, which the plan places");
            return Err(Reason::of_pod(Code::TopologySpread, placed, message).into());
        }
        if !self.intent.relocate {
            // Destinations are worked out last, so that no victim's replacement is in a later pod's way.
            room.victims.iter().try_for_each(|victim| self.evict(pod, room.node, *victim, Need::None))?;
        } else if !room.victims.is_empty() {
            let rooms = self.served.iter().map(|(_, room)| room).filter(|room| !room.victims.is_empty());
            let closed = rooms.map(|room| room.node).collect_vec();
            self.set_closed(&closed, true);
            if !closed.contains(&room.node) {
                self.draft.change_node(room.node, NodeChange::Taint(making_room()));
            }
            room.victims.iter().try_for_each(|victim| self.evict(pod, room.node, *victim, Need::Required))?;
            self.set_closed(&[&closed[..], &[room.node]].concat(), false);
        }
        if !self.draft.overlay.check(pod, room.node).is_empty() {
            return Err(Reason::of_pod(Code::NoGain, pod, "other pods would still be in its way").into());
        }
        self.draft.place(pod, room.node);
        Ok(())
    }

    pub fn set_closed(&mut self, nodes: &[NodeId], closed: bool) {
        nodes.iter().for_each(|node| self.draft.overlay.set_taint(*node, &making_room(), closed));
    }

    pub fn evict(&mut self, pod: &Pod, node: NodeId, victim: Victim<'v>, destination: Need) -> Result<(), Refusal> {
        let (node, rules) =
            (self.draft.view.nodes().name(node), Rules { destination, ..self.rules(victim.is_of_whole_gang) });
        let cause = if victim.is_of_whole_gang { GANG_CAUSES } else { CAUSES }[usize::from(self.intent.relocate)];
        let opening = if victim.is_of_whole_gang { "goes with its whole gang, to make" } else { "makes" };
        let detail = format!("{opening} room for {pod} on {node}");
        let index = self.draft.evict(victim.pod, &Terms { detail: &detail, ..Terms::new(cause, rules) })?;
        self.draft.moves[index].eviction.preemptor = Some(Placement { pod: pod.reference(), node: node.clone() });
        Ok(())
    }
}
