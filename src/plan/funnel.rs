//! The one way by which a pod gets into a plan: protections, limits, budgets, placement, gain.

use std::rc::Rc;

use super::{
    Action, Budgets, Draft, Eviction, Move, Refusal, Rules, Terms,
    accounts::{Kin, Scope, Spending, Turn},
};
use crate::{
    cluster::{Pod, Workload},
    guard::{Charge, Code, Protections, Reason, Standing, operator_of},
};

/// What the guards make of a pod.
#[derive(Default)]
struct Clearance {
    reasons: Vec<Reason>,
    after: Vec<usize>,
    spending: Spending,
    is_hand_off: bool,
    violates_budget: bool,
    downtime: bool,
}

impl<'v> Draft<'v> {
    /// Records the pod's move and returns its index, or changes nothing and says why the pod stays.
    pub fn evict(&mut self, pod: &'v Pod, terms: &Terms<'_, 'v>) -> Result<usize, Refusal> {
        if self.is_cancelled() {
            return Err(Refusal { reasons: Vec::new() });
        }
        if let Some(reason) = self.is_no_candidate(pod, terms.action) {
            return Err(reason.into());
        }
        let mut clearance = self.clear(pod, terms.rules, terms.action);
        if !clearance.reasons.is_empty() && !terms.thorough {
            return Err(Refusal { reasons: clearance.reasons });
        }
        let mark = self.overlay.mark();
        let landing = self.land(pod, terms).map_err(|reason| clearance.reasons.push(reason));
        let Some(landing) = landing.ok().filter(|_| clearance.reasons.is_empty()) else {
            self.overlay.rollback(mark);
            return Err(Refusal { reasons: clearance.reasons });
        };

        let (index, spending) = (self.moves.len(), Spending { refills: landing.refills, ..clearance.spending });
        let enablers = landing.enablers.iter().filter_map(|enabler| self.move_of(enabler));
        let after = enablers.chain(clearance.after).chain(terms.after.iter().copied());
        let eviction = Eviction {
            id: index as u32 + 1,
            pod: pod.reference(),
            node: pod.node_name.clone(),
            destination: landing.destination.map(|node| self.view.nodes().name(node).clone()),
            wave: 1,
            after: after.map(|earlier| earlier as u32 + 1).collect(),
            not_before: terms.not_before,
            cause: terms.cause.into(),
            detail: terms.detail.into(),
            action: match terms.action {
                Action::Evict if clearance.violates_budget => Action::Delete,
                _ if clearance.is_hand_off => Action::HandOff,
                action => action,
            },
            workload: spending.workload.map(|place| self.accounts.workloads[place].workload.clone()),
            grace_seconds: terms.grace_seconds,
            replaced: landing.replaced,
            downtime: clearance.downtime,
            unverified: landing.unverified,
            violates_budget: clearance.violates_budget,
            preemptor: None,
            rules: terms.rules,
            batch: 1,
            chain_seconds: 0,
            last_call: None,
            waits_for_node: false,
        };
        self.accounts.enter(index, pod, spending, true);
        self.moved.insert(pod.id(), index);
        self.moves.push(Move { pod, destination: landing.destination, eviction, spending });
        Ok(index)
    }

    /// What would hold the pod now, short of placement and gain. It changes nothing, and is cheap.
    pub fn objections(&mut self, pod: &'v Pod, rules: Rules) -> Vec<Reason> {
        match self.is_no_candidate(pod, Action::Evict) {
            Some(reason) => vec![reason],
            None => self.clear(pod, rules, Action::Evict).reasons,
        }
    }

    /// For a search that counts budgets itself: where a budget stands, less what this draft has spent of it.
    pub fn standing(&mut self, budget: &'v crate::cluster::Budget) -> Standing {
        let place = self.accounts.budget(self.view, self.request, budget);
        let account = &self.accounts.budgets[place];
        Standing { allowed: account.standing.allowed - account.lanes.taken() as i64, ..account.standing }
    }

    /// The pod's workload, and how many more of its ready pods can go at once while one stays. `None` for a pod
    /// whose workload is not replicated.
    pub fn spare_replicas(&mut self, pod: &'v Pod) -> Option<(&Workload, usize)> {
        let place = self.kin(pod).workload?;
        let account = &self.accounts.workloads[place];
        account.is_replicated.then(|| (&account.workload, account.ready.saturating_sub(1 + account.lanes.taken())))
    }

    pub(super) fn kin(&mut self, pod: &'v Pod) -> Rc<Kin<'v>> {
        self.accounts.kin(self.view, self.request, pod)
    }

    fn is_no_candidate(&mut self, pod: &'v Pod, action: Action) -> Option<Reason> {
        let (code, message) = match () {
            _ if pod.is_expected || self.moved.contains_key(&pod.id()) => (Code::AlreadyMoving, "it is moving already"),
            _ if pod.is_deleted() => (Code::Terminating, "it is terminating already"),
            _ if self.kin(pod).is_closing => (Code::Terminating, "its namespace is being deleted"),
            _ if pod.is_mirror() && action != Action::ByKubernetes => (Code::MirrorPod, "only its kubelet can stop it"),
            _ => return None,
        };
        Some(Reason::of_pod(code, pod, message).passing(code != Code::MirrorPod))
    }

    fn clear(&mut self, pod: &'v Pod, rules: Rules, action: Action) -> Clearance {
        let (view, request) = (self.view, self.request);
        let mut clearance = Clearance::default();
        clearance.spending.workload = self.kin(pod).workload;
        // An operator takes its time, so only a voluntary move is left to it.
        clearance.is_hand_off = rules.protections.is_some()
            && matches!(action, Action::Evict | Action::HandOff)
            && operator_of(pod).is_some();
        if let Some(protections) = rules.protections {
            let planned = Scope::job(pod).map_or(0, |job| self.accounts.count(job));
            let protections = Protections { deletes: action == Action::Delete, ..protections };
            clearance.reasons = protections.check(view, pod, &request.options.allow, request.now, planned);
        }
        if rules.limited {
            self.clear_limits(pod, &mut clearance);
        }
        if rules.budgets != Budgets::Ignored {
            self.clear_budget(pod, rules.budgets, &mut clearance);
        }
        if pod.is_healthy() && rules.budgets != Budgets::Surged {
            self.clear_replicas(rules, &mut clearance);
        }
        clearance
    }

    fn clear_limits(&self, pod: &'v Pod, clearance: &mut Clearance) {
        let workload = clearance.spending.workload;
        for ((cap, code, counted), scope) in self.limits.caps().into_iter().zip(Scope::limited(pod, workload)) {
            let Some(cap) = cap.filter(|cap| self.accounts.count(scope) >= *cap as usize) else { continue };
            let object = match scope {
                Scope::Node(node) => format!("Node {node}"),
                Scope::Namespace(namespace) => format!("Namespace {namespace}"),
                Scope::Workload(Some(place)) => self.accounts.workloads[place].workload.to_string(),
                Scope::Workload(None) => continue,
                Scope::Plan | Scope::Job(..) => String::new(),
            };
            clearance.reasons.push(Reason::new(
                code,
                object,
                format!("the limit of {cap} evictions {counted} is reached"),
            ));
        }
        clearance.reasons.extend(workload.and_then(|place| self.accounts.workloads[place].hold).cloned());
    }

    fn clear_budget(&mut self, pod: &'v Pod, rule: Budgets, clearance: &mut Clearance) {
        let budget = match Charge::under(&self.kin(pod).budgets, pod) {
            Charge::To(budget) => budget,
            Charge::Ambiguous(_) if rule == Budgets::Violable => return clearance.violates_budget = true,
            Charge::Ambiguous(budgets) if !clearance.is_hand_off => {
                return clearance.reasons.push(Charge::ambiguity(&budgets));
            }
            Charge::Ambiguous(_) | Charge::Free => return,
        };
        let place = self.accounts.budget(self.view, self.request, budget);
        let account = &self.accounts.budgets[place];
        if account.standing.excuses(budget, pod) {
            return;
        }
        if rule == Budgets::Surged {
            let is_enough = account.standing.allows_after_surge(budget);
            return clearance.reasons.extend((!is_enough).then(|| account.standing.refusal(self.view, budget, pod)));
        }
        clearance.spending.budget = Some(place);
        // An operator keeps its budget at zero so that it is asked. It is asked for one pod at a time.
        let lanes = account.standing.allowed.max(clearance.is_hand_off.into()) as usize;
        match account.lanes.next(lanes) {
            Turn::Now => {}
            Turn::After(earlier) if rule == Budgets::InWaves => clearance.after.push(earlier),
            _ if rule == Budgets::Violable => clearance.violates_budget = true,
            _ => clearance.reasons.push(account.standing.refusal(self.view, budget, pod)),
        }
    }

    fn clear_replicas(&self, rules: Rules, clearance: &mut Clearance) {
        let account = clearance.spending.workload.map(|place| &self.accounts.workloads[place]);
        let Some(account) = account.filter(|account| account.is_replicated) else {
            return clearance.downtime = !clearance.is_hand_off;
        };
        clearance.spending.takes_replica = true;
        match account.lanes.next(account.ready.saturating_sub(1)) {
            Turn::Now => {}
            Turn::After(earlier)
                if rules.keeps_replica && rules.budgets != Budgets::Together && rules.budgets != Budgets::Violable =>
            {
                clearance.after.push(earlier);
            }
            _ if !rules.keeps_replica || self.request.options.allow.last_replica => clearance.downtime = true,
            _ => {
                let (workload, is_alone) = (&account.workload, account.ready == 1);
                let message = if is_alone {
                    format!("it is the only ready replica of {workload}: wait for another, or allow the last replica")
                } else {
                    format!("{workload} would have no ready replica left: this plan takes the others")
                };
                clearance.reasons.push(Reason::new(Code::LastReplica, workload, message).passing(is_alone));
            }
        }
    }
}
