//! Warnings of what the input did not let a plan check.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Move;
use crate::{
    cluster::{Kind, Pod, View},
    guard::{Code, Reason},
    schedule::Profiles,
};

/// The most unreadable objects that are named one by one.
const MOST_NAMED: usize = 20;

/// `pods` are those that the answer is about.
pub(super) fn warnings<'v>(view: &View, profiles: &Profiles, pods: impl Iterator<Item = &'v Pod>) -> Vec<Reason> {
    let mut needed = BTreeMap::from([(Kind::Pod, "every node is taken to be empty")]);
    let mut plugins = Vec::new();
    for pod in pods {
        needed.insert(Kind::PodDisruptionBudget, "no budget was checked");
        match pod.controller_kind() {
            Some(Kind::Job) => _ = needed.insert(Kind::Job, "whether an eviction would fail a Job was not checked"),
            Some(kind) if kind != Kind::Node => _ = needed.insert(kind, "pods' owner references were trusted"),
            _ => {}
        }
        if pod.claim_names().next().is_some() {
            needed.insert(Kind::CsiNode, "nodes' limits on attached volumes were not checked");
        }
        if pod.spec.priority.is_none() && !pod.spec.priority_class_name.is_empty() {
            needed.insert(Kind::PriorityClass, "pods that name a class but have no priority count as priority 0");
        }
        let mut terms = pod.spec.affinity.pod_affinity.terms().chain(pod.spec.affinity.pod_anti_affinity.terms());
        if terms.any(|term| term.namespace_selector.as_ref().is_some_and(|selector| !selector.is_empty())) {
            needed.insert(Kind::Namespace, "namespace selectors were matched against names alone");
        }
        plugins.extend(profiles.of(pod).into_iter().flat_map(|profile| profile.foreign_plugins()));
    }
    let absent = needed.into_iter().filter(|(kind, _)| !view.knows(*kind)).map(|(kind, effect)| {
        Reason::new(Code::KindAbsent, "", format!("the input has no {}, so {effect}", kind.name()))
    });
    let plugins = plugins.into_iter().sorted_unstable().dedup().map(|plugin| {
        Reason::new(Code::UnknownPlugin, "", format!("the scheduler plugin {plugin} is not modelled, and was left out"))
    });
    let unreadable = view.unreadable().k_smallest(MOST_NAMED).map(|(key, cause)| {
        Reason::new(
            Code::UnreadableObject,
            key,
            format!("{key} could not be read, so this may be out of date: {cause}"),
        )
    });
    absent.chain(plugins).chain(unreadable).collect()
}

/// A controller that the input lacks is taken to be gone, which is wrong if the input has only some of its kind.
pub(super) fn orphans(view: &View, moves: &[Move]) -> Option<Reason> {
    let is_orphan = |it: &&Move| !it.eviction.replaced && it.pod.is_active() && view.is_orphan(it.pod);
    let mut orphans = moves.iter().filter(is_orphan).map(|it| it.pod);
    let (first, more) = (orphans.next()?, orphans.count());
    let owner = first.controller()?;
    let others = if more == 0 { String::new() } else { format!(", nor for {more} more like it") };
    let message = format!(
        "{first} names the {} {}, which is not in the input: no room was sought for it{others}",
        owner.kind, owner.name
    );
    Some(Reason::of_pod(Code::NoController, first, message))
}
