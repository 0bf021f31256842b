//! Empties nodes: all at once, in rolling batches, or against a deadline.

mod aftermath;
mod copies;
mod deadline;
mod extra_nodes;
mod rolling;
mod surge;
mod together;

use std::collections::BTreeSet;

pub(super) use copies::pool_taints;
pub use deadline::Deadline;
use itertools::Itertools;
use jiff::Timestamp;
pub use rolling::{Afterwards, Rolling};
pub use surge::deployment_of;
pub(super) use together::evict_all;

use super::{Action, Budgets, Draft, Plan, PlanError, Refusal, Request, Rules, Terms, find_node};
use crate::{
    cluster::{Amount, Kind, NodeId, Pod, Selector, Str, View},
    guard::{Allowances, Code, Limits, Reason, Situation, Stay, stays_in_drain},
};

/// kubectl's `--force` and `--delete-emptydir-data` are among the request's allowances.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drain {
    pub nodes: Vec<Str>,
    /// More nodes, by their labels.
    pub selector: Option<Selector>,
    /// Only these pods are the drain's concern.
    pub pod_selector: Option<Selector>,
    /// Evict what can go from a node even if another pod blocks it.
    pub partial: bool,
    /// Delete pods instead of evicting them. Budgets still order the plan.
    pub disable_eviction: bool,
    pub grace_seconds: Option<i64>,
    /// If above zero: do not wait for a pod whose deletion is more than this many seconds overdue.
    pub skip_wait_for_delete_seconds: i64,
    /// Let the pods of running Jobs finish, instead of evicting them.
    pub wait_for_jobs: bool,
    /// Start an extra replica first for a Deployment that would otherwise be down or blocked.
    pub surge: bool,
    pub rolling: Option<Rolling>,
    pub deadline: Option<Deadline>,
    /// The key and value of a label for each node that is cordoned.
    pub node_label: Option<(Str, Str)>,
}

impl Drain {
    /// The nodes that it names and selects, in order of name.
    pub fn chosen_nodes(&self, view: &View) -> Result<Vec<NodeId>, PlanError> {
        let mut chosen: BTreeSet<NodeId> = self.nodes.iter().map(|name| find_node(view, name)).try_collect()?;
        match &self.selector {
            Some(selector) => chosen.extend(view.nodes().selected(selector).ones()),
            None if chosen.is_empty() => return Err(PlanError::Invalid("a drain needs nodes or a selector".into())),
            None => {}
        }
        match &self.selector {
            Some(selector) if chosen.is_empty() => Err(PlanError::Invalid(format!("no node matches {selector}"))),
            _ => Ok(chosen.into_iter().collect()),
        }
    }

    /// The pods that keep a node from being empty: those to evict, and those to wait for.
    pub fn remaining<'v>(&self, view: &'v View, node: &str, allow: &Allowances, now: Timestamp) -> Vec<&'v Pod> {
        let counts = |pod: &&Pod| !matches!(self.stays(view, pod, allow, now), Some((Stay::Ignored, _)));
        self.concerned(view, node).filter(counts).collect()
    }

    fn concerned<'v>(&self, view: &'v View, node: &str) -> impl Iterator<Item = &'v Pod> {
        let selected = |pod: &Pod| self.pod_selector.as_ref().is_none_or(|selector| selector.matches(pod.labels()));
        view.pods_on(node).filter(move |pod| !pod.is_expected && selected(pod))
    }

    /// Why there is no need to evict the pod, if there is none.
    pub fn stays(&self, view: &View, pod: &Pod, allow: &Allowances, now: Timestamp) -> Option<(Stay, Reason)> {
        let stay =
            |stay, code, message| Some((stay, Reason::of_pod(code, pod, message).passing(stay == Stay::Awaited)));
        // As in kubectl, a DaemonSet is looked up by name alone.
        let set_exists =
            |name: &str| !view.knows(Kind::DaemonSet) || view.get(Kind::DaemonSet, pod.namespace(), name).is_some();
        let overdue = pod.metadata.deletion_timestamp.map(|due| now.duration_since(due).as_secs());
        if pod.is_mirror() {
            return stay(Stay::Ignored, Code::MirrorPod, "it is a static pod, which stays with its kubelet");
        }
        if pod.is_daemon() && !pod.is_finished() && pod.controller().is_some_and(|owner| set_exists(&owner.name)) {
            return stay(Stay::Ignored, Code::DaemonSet, "it belongs to a DaemonSet, and stays with its node");
        }
        let asked = stays_in_drain(pod).filter(|(stay, _)| *stay == Stay::Ignored && !allow.opt_outs);
        let asked = asked.or_else(|| Some((Stay::Awaited, self.awaited(pod, allow)?)));
        match (asked.filter(|_| self.deadline.is_none()), overdue) {
            (Some((Stay::Ignored, reason)), _) => Some((Stay::Ignored, reason)),
            (_, Some(overdue)) if (1..overdue).contains(&self.skip_wait_for_delete_seconds) => {
                stay(Stay::Ignored, Code::Terminating, "it has been terminating for too long to wait for")
            }
            (_, Some(_)) => stay(Stay::Awaited, Code::Terminating, "it is terminating already"),
            _ if view.is_closing(pod.namespace()) => {
                stay(Stay::Awaited, Code::Terminating, "its namespace is being deleted")
            }
            (asked, None) => asked,
        }
    }

    /// Why the pod should be left to finish, if it should.
    fn awaited(&self, pod: &Pod, allow: &Allowances) -> Option<Reason> {
        let asked = stays_in_drain(pod).filter(|(stay, _)| *stay == Stay::Awaited && !allow.opt_outs);
        let is_job = self.wait_for_jobs && pod.is_active() && pod.controller_kind() == Some(Kind::Job);
        let job = || Reason::of_pod(Code::AwaitingCompletion, pod, "its Job is left to finish").passing(true);
        asked.map(|(_, reason)| reason).or_else(|| is_job.then(job))
    }

    /// The pods to evict from a node, and the others with the reason why they stay.
    pub fn sort_out<'v>(&self, draft: &Draft<'v>, node: NodeId) -> (Vec<&'v Pod>, Vec<(&'v Pod, Stay, Reason)>) {
        let (view, request) = (draft.view, draft.request);
        self.concerned(view, view.nodes().name(node)).partition_map(|pod| {
            match self.stays(view, pod, &request.options.allow, request.now) {
                None => itertools::Either::Left(pod),
                Some((stay, reason)) => itertools::Either::Right((pod, stay, reason)),
            }
        })
    }

    pub fn terms<'v>(&self) -> Terms<'_, 'v> {
        Terms {
            action: if self.disable_eviction { Action::Delete } else { Action::Evict },
            grace_seconds: self.grace_seconds,
            thorough: true,
            ..Terms::new("Drain", Rules::voluntary(Situation::Drain))
        }
    }

    fn grace_of(&self, pod: &Pod) -> i64 {
        if pod.is_finished() { 0 } else { self.grace_seconds.unwrap_or(pod.grace_seconds()) }
    }

    fn nominate<'v>(&self, draft: &mut Draft<'v>, pod: &'v Pod, after: &[usize]) -> Result<usize, Refusal> {
        let terms = Terms { after, ..self.terms() };
        let outcome = if self.surge { surge::evict(draft, pod, &terms) } else { draft.evict(pod, &terms) };
        outcome.or_else(|refusal| {
            let rolling = self.rolling.filter(|_| refusal.only_lacks_node());
            let waiting = rolling.and_then(|rolling| rolling.evict_to_wait(draft, pod, &terms));
            waiting.and_then(Result::ok).ok_or(refusal)
        })
    }

    pub(super) fn evict_again<'v>(
        draft: &mut Draft<'v>,
        pod: &'v Pod,
        terms: &Terms<'_, 'v>,
    ) -> Result<usize, Refusal> {
        let surged = deployment_of(draft.view, pod).filter(|_| terms.rules.budgets == Budgets::Surged);
        match surged.and_then(|deployment| surge::hazard(draft.view, pod, deployment)) {
            Some(hazard) => Err(hazard.into()),
            None => draft.evict(pod, terms),
        }
    }

    fn check(&self, request: &Request) -> Result<(), PlanError> {
        let rolling = self.rolling.unwrap_or_default();
        let fault = match () {
            _ if self.deadline.is_some() && self.rolling.is_some() => "a drain with a deadline cannot be rolling",
            _ if self.deadline.is_some() && self.surge => "a drain with a deadline cannot wait for a surge",
            _ if self.rolling.is_none() => return Ok(()),
            _ if self.partial => "a rolling drain cannot be partial: a node that is not emptied never comes back",
            _ if self.pod_selector.is_some() => "a rolling drain takes whole nodes out, so it cannot select pods",
            _ if request.options.limits != Limits::default() => {
                "a rolling drain takes no limits on evictions: pace it with the cluster's budgets"
            }
            _ if matches!(rolling.at_once, Some(Amount::Count(0) | Amount::Percent(0 | 101..))) => {
                "the nodes that may be out at once must be at least 1, or from 1% to 100%"
            }
            _ if rolling.lets_pods_wait && rolling.afterwards == Afterwards::Removed => {
                "pods can wait only for nodes that are rebooted or replaced"
            }
            _ => return Ok(()),
        };
        Err(PlanError::Invalid(fault.into()))
    }

    pub(super) fn plan(&self, view: &View, request: &Request) -> Result<Plan, PlanError> {
        self.check(request)?;
        let names = self.chosen_nodes(view)?.into_iter().map(|node| view.nodes().name(node)).collect_vec();
        let attempt = |view: &View, order: Option<&[Str]>| {
            let nodes = names.iter().filter_map(|name| view.nodes().id(name)).collect_vec();
            if let Some(rolling) = self.rolling {
                return rolling.attempt(self, view, request, &nodes, order);
            }
            let mut draft = Draft::new(view, request);
            let blocked = self.empty(&mut draft, &nodes);
            let wants = extra_nodes::wants(&mut draft, &blocked);
            // A trial with more nodes is given an order, and only its wants matter.
            let plan = if order.is_some() { Plan::default() } else { draft.finish(true) };
            Attempt { plan, wants, order: Vec::new() }
        };
        let Attempt { mut plan, wants, order } = attempt(view, None);
        let pods = plan.evictions.len() + plan.skipped.len();
        plan.fleet.extra_nodes =
            extra_nodes::extra_nodes(view, pods, wants, |grown| attempt(grown, Some(&order)).wants);
        plan.fleet.sort();
        if let Some((key, value)) = &self.node_label {
            let change = super::NodeChange::Label(key.clone(), value.clone());
            let labels =
                plan.node_steps.iter().map(|step| super::NodeStep { node: step.node.clone(), change: change.clone() });
            plan.node_steps.extend(labels.collect_vec());
        }
        Ok(plan)
    }

    /// Plans one batch of a rolling drain when its turn has come, on the cluster as it is then.
    pub fn plan_batch(&self, view: &View, request: &Request, nodes: &[Str]) -> Plan {
        let view = super::in_flight::expected_view(view, request);
        let mut draft = Draft::new(&view, request);
        self.empty(&mut draft, &nodes.iter().filter_map(|name| view.nodes().id(name)).collect_vec());
        draft.finish(true)
    }
}

/// A drain's plan, and what its blocked pods lack.
#[derive(Default)]
struct Attempt {
    plan: Plan,
    wants: Vec<extra_nodes::Want>,
    /// For a rolling drain: the order in which the nodes were tried.
    order: Vec<Str>,
}
