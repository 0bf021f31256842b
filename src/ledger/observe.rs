//! Takes in what an agent saw, and notes what it means: evictions by others, replacements, and nodes that return.

use std::sync::Arc;

use foldhash::HashSet;

use super::{
    NodeShutdown, Turn,
    book::{Entry, Room, path},
    log::Edit,
};
use crate::{
    api::pb::{self, object_change::Change},
    cluster::{Kind, Node, Object, ObjectKey, Pod},
    plan::InFlight,
};

/// Why Kubernetes is disrupting the pod, if it is.
fn disruption(pod: &Pod) -> Option<&str> {
    pod.status.condition("DisruptionTarget").filter(|it| it.is_true()).map(|condition| condition.reason.as_str())
}

/// Names an object that an agent of another release could read and this server cannot.
fn key_of(kind: Kind, json: &[u8]) -> ObjectKey {
    let object: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default().into();
    ObjectKey { kind, namespace: field("namespace"), name: field("name") }
}

impl Turn {
    /// What the view shows already is left out of the log, so a full list costs only what has changed.
    pub fn observe(&mut self, changes: Vec<pb::ObjectChange>) {
        for pb::ObjectChange { api_version, kind, change } in changes {
            // A newer agent may mirror more kinds.
            let Some((kind, change)) = Kind::of(&api_version, &kind).zip(change) else { continue };
            let key =
                |name: pb::ObjectName| ObjectKey { kind, namespace: name.namespace.into(), name: name.name.into() };
            match change {
                Change::Put(json) => match Object::from_json(kind, &json) {
                    Ok(object) => self.put(object),
                    Err(error) => self.edit(Edit::Unreadable(key_of(kind, &json), error.to_string().into())),
                },
                Change::Delete(name) => self.delete(key(name)),
                Change::Unreadable(pb::UnreadableObject { name, cause }) => {
                    self.edit(Edit::Unreadable(key(name.unwrap_or_default()), cause.into()));
                }
                Change::Listed(listed) => self.keep_only(kind, Some(listed.names.into_iter().map(key).collect())),
                Change::Unavailable(_) => self.keep_only(kind, None),
            }
        }
    }

    /// With no list, the kind is unknown from now on.
    fn keep_only(&mut self, kind: Kind, listed: Option<HashSet<ObjectKey>>) {
        let unreadable = self.view.unreadable().map(|(key, _)| key.clone()).filter(|key| key.kind == kind);
        let is_gone = |key: &ObjectKey| listed.as_ref().is_none_or(|listed| !listed.contains(key));
        let gone: Vec<_> = self.view.all(kind).map(Object::key).chain(unreadable).filter(is_gone).collect();
        gone.into_iter().for_each(|key| self.delete(key));
        if self.view.knows(kind) != listed.is_some() {
            self.edit(Edit::Known(kind, listed.is_some()));
        }
    }

    fn put(&mut self, object: Object) {
        let key = object.key();
        let old = self.view.object(&key).cloned();
        if old.as_ref() == Some(&object) && self.view.unreadable().all(|(unreadable, _)| *unreadable != key) {
            return;
        }
        match (&old, &object) {
            (Some(Object::Pod(old)), Object::Pod(pod)) if old.metadata.uid == pod.metadata.uid => {
                self.pod_changes(old, pod);
            }
            (old, Object::Pod(pod)) => {
                if let Some(Object::Pod(old)) = old {
                    self.pod_goes(old);
                }
                self.pod_lands(pod);
            }
            (_, Object::Node(node)) => self.node_changes(node),
            _ => {}
        }
        self.edit(Edit::Put(key.kind, object));
    }

    fn delete(&mut self, key: ObjectKey) {
        match self.view.object(&key).cloned() {
            Some(Object::Pod(pod)) => self.pod_goes(&pod),
            Some(Object::Node(_)) if self.ledger.shutdown(&key.name).is_some() => {
                self.enter(Entry::Shutdown(key.name.clone(), None));
            }
            _ => {}
        }
        self.edit(Edit::Delete(key));
    }

    fn pod_changes(&mut self, old: &Arc<Pod>, pod: &Pod) {
        if let Some(reason) = disruption(pod).filter(|_| disruption(old).is_none() && old.is_active())
            && !self.ledger.moves.contains_key(&pod.metadata.uid)
        {
            self.open_move(InFlight { pod: old.clone(), destination: None }, None);
            let open = self.ledger.moves[&pod.metadata.uid].clone();
            self.accept_move(&open);
            let kind = pb::AuditKind::Observed.into();
            self.audit(pb::AuditEvent { kind, cause: reason.into(), ..open.about.clone() });
        }
        if pod.is_deleted() {
            self.pod_goes(old);
        } else if !old.is_bound() {
            self.pod_lands(pod);
        }
    }

    fn pod_goes(&mut self, old: &Pod) {
        self.release_room(old);
        if !old.is_active() || self.ledger.runs.is_empty() || self.ledger.moves.contains_key(&old.metadata.uid) {
            return;
        }
        for run in self.ledger.runs.clone().values() {
            let scaled = run.order.rescale().filter(|(index, _)| run.statuses[*index].attempt > 0);
            let Some(target) = scaled.and_then(|(_, rescale)| rescale.target.as_ref()) else { continue };
            if *old.namespace() == target.namespace
                && self.view.owners_of(old).any(|owner| owner.kind == target.kind && owner.name == target.name)
            {
                let is_chosen =
                    run.order.steps.iter().filter_map(|it| it.eviction()).any(|it| it.pod == old.reference());
                self.audit(pb::AuditEvent {
                    pod: Some((&old.reference()).into()),
                    node: old.node_name.to_string(),
                    workload: path(&target.workload()),
                    cause: if is_chosen { "as chosen" } else { "not one of those chosen" }.into(),
                    ..self.plan_event(&run.id, pb::AuditKind::ScaledAway)
                });
            }
        }
    }

    /// A pod that has just got a node replaces the one of its name, else one that was predicted to land there, else
    /// the one of its workload that left first.
    fn pod_lands(&mut self, pod: &Pod) {
        if !pod.is_bound() || !pod.is_active() {
            return;
        }
        self.release_room(pod);
        let Some(workload) = self.view.workload_of(pod) else { return };
        let waiting =
            self.ledger.moves.values().filter(|it| it.successor.is_none() && it.workload.as_ref() == Some(&workload));
        let keeps_name = pod.controller_kind() == Some(Kind::StatefulSet);
        let best = waiting.filter(|open| !keeps_name || open.flight.pod.name() == pod.name()).min_by_key(|open| {
            (open.flight.pod.name() != pod.name(), open.flight.destination.as_ref() != Some(&pod.node_name), open.start)
        });
        if let Some(open) = best.cloned().filter(|open| !self.is_late_instead(open, pod)) {
            self.land(&open, pod);
        } else {
            self.land_late(pod);
        }
    }

    /// A pod that has a node, or is gone, needs no room kept.
    fn release_room(&mut self, pod: &Pod) {
        for (id, room) in self.ledger.rooms.clone() {
            let held: Vec<_> = room.held.iter().filter(|held| held.pod.key() != pod.key()).cloned().collect();
            if held.len() < room.held.len() {
                self.enter(Entry::Room(id, (!held.is_empty()).then(|| Arc::new(Room { held, until: room.until }))));
            }
        }
    }

    /// A node has returned once it has a new boot id, or is ready after it was not.
    fn node_changes(&mut self, node: &Node) {
        let Some(old) = self.ledger.shutdown(node.name()).filter(|shutdown| shutdown.is_active) else { return };
        let has_returned = node.status.node_info.boot_id != old.boot_id || (old.was_down && node.is_ready());
        let new = NodeShutdown { is_active: !has_returned, was_down: !node.is_ready(), ..old.clone() };
        let (has_changed, plan) = (new != *old, new.plan.clone());
        if has_changed {
            self.enter(Entry::Shutdown(node.name().clone(), Some(new)));
        }
        if has_returned && self.ledger.runs.contains_key(&plan) {
            self.stop(&plan, pb::PlanState::Failed, "the node has returned");
        }
    }
}
