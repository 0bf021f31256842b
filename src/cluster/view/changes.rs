//! The one way in which a view is built and kept current: a change to one object, and to every index that holds it.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Name, View, volume_key};
use crate::cluster::{
    Brief, Change, Cohort, InputError, Object, Pod, Str,
    index::{ANY_NAMESPACE, Map, entry, hash},
    node_index::Layout,
    owners,
};

impl View {
    /// Applies the changes of one input. Giving an object twice there is an error, unless both copies are the same.
    pub fn load(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<(), InputError> {
        let before = self.clone();
        let mut replaced = HashSet::default();
        for change in changes {
            let Change::Put(object) = change else {
                self.apply(change);
                continue;
            };
            let Some(old) = self.put(object) else { continue };
            let key = old.key();
            let overrides = before.object(&key).is_some() && replaced.insert(key.clone());
            if !overrides && self.object(&key) != Some(&old) {
                return Err(InputError::new(format!("{key} is given twice, and the two differ")));
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Put(object) => drop(self.put(object)),
            Change::Listed(kind) => self.known[kind as usize] = true,
            Change::Unreadable(key, cause) => self.unreadable.insert_mut(key, cause),
            Change::Delete(key) => {
                self.unreadable.remove_mut(&key);
                let Some(old) = self.object(&key).cloned() else { return };
                self.index(&old, false);
                let namespaces = &mut self.objects[key.kind as usize];
                if namespaces
                    .get_mut(&key.namespace)
                    .is_some_and(|names| names.remove_mut(&key.name) && names.is_empty())
                {
                    namespaces.remove_mut(&key.namespace);
                }
            }
        }
    }

    /// Returns the object that was there before.
    fn put(&mut self, mut object: Object) -> Option<Object> {
        let kind = object.kind();
        self.known[kind as usize] = true;
        if !self.unreadable.is_empty() {
            self.unreadable.remove_mut(&object.key());
        }
        let old = self.get(kind, &object.metadata().namespace, &object.metadata().name).cloned();
        if old.as_ref() == Some(&object) {
            return old;
        }
        if let Object::Pod(pod) = &mut object {
            let alike = self.cohorts.get_key_value(&Cohort(pod.clone())).map(|(alike, _)| alike);
            if let Some(Cohort(alike)) = alike {
                Arc::make_mut(pod).share_with(alike);
            }
        }
        let layout = match (&old, &object) {
            (Some(Object::Node(old)), Object::Node(new)) if Layout::is_same(old, new) => Some(self.layout.clone()),
            _ => None,
        };
        if let Some(old) = &old {
            self.index(old, false);
        }
        self.index(&object, true);
        if let Some(layout) = layout {
            self.layout = layout;
        }
        let names = entry(&mut self.objects[kind as usize], &object.metadata().namespace);
        names.insert_mut(object.metadata().name.clone(), object);
        old
    }

    /// Enters an object in the indexes, or takes it out.
    fn index(&mut self, object: &Object, present: bool) {
        let (namespace, name) = (&object.metadata().namespace, &object.metadata().name);
        match object {
            Object::Pod(pod) => self.index_pod(pod, present),
            Object::Node(_) | Object::CsiNode(_) => (self.nodes, self.layout) = Default::default(),
            Object::PodDisruptionBudget(budget) => {
                if let Some(selector) = &budget.spec.selector {
                    self.budgets.set_selector(namespace, selector, name, present);
                }
            }
            Object::Service(service) if !service.spec.selector.is_empty() => {
                self.services.set_selector(namespace, &service.spec.selector.clone().into(), name, present);
            }
            Object::VolumeAttachment(attachment) => {
                self.attachments.set(hash(&attachment.spec.node_name), name, present)
            }
            _ => {
                let above = match object {
                    Object::HorizontalPodAutoscaler(autoscaler) => Some(&autoscaler.spec.scale_target_ref),
                    _ => object.as_controller().and_then(|controller| controller.metadata.controller()),
                };
                if let Some(above) = above {
                    let key = owners::key(namespace, &above.kind, &above.name);
                    self.dependents.set(key, &(object.kind(), name.clone()), present);
                }
            }
        }
    }

    fn index_pod(&mut self, pod: &Arc<Pod>, present: bool) {
        let name = || (pod.namespace().clone(), pod.name().clone());
        let file = |map: &mut Map<Name, Arc<Pod>>| {
            if present { map.insert_mut(name(), pod.clone()) } else { _ = map.remove_mut(&name()) }
        };
        if pod.is_bound() {
            self.index_on_host(pod, present);
        } else {
            file(&mut self.unscheduled);
            if pod.is_active() && !pod.status.nominated_node_name.is_empty() {
                file(&mut self.nominated);
            }
        }
        for key in pod.volumes.iter().filter_map(|volume| volume_key(pod, volume)) {
            self.volume_users.set(key, &name(), present);
        }
        let cohort = Cohort(pod.clone());
        let members = entry(&mut self.cohorts, &cohort);
        members.set(pod, present);
        if members.pods.size() == usize::from(present) {
            self.index_cohort(&cohort, present);
        }
    }

    fn index_on_host(&mut self, pod: &Arc<Pod>, present: bool) {
        let host = entry(&mut self.hosts, &pod.node_name);
        if pod.is_placed() {
            host.load.add(pod.load(), if present { 1 } else { -1 });
            let brief = Brief::from(&**pod);
            let place = host.briefs.partition_point(|held| *held < brief);
            if present {
                host.briefs.insert(place, brief)
            } else {
                _ = host.briefs.remove(place)
            }
            let claims = pod.claim_names().count();
            host.claims = if present { host.claims + claims } else { host.claims - claims };
        }
        match host.pods.binary_search_by(|held| held.key().cmp(&pod.key())) {
            Ok(place) => drop(host.pods.remove(place)),
            Err(place) => host.pods.insert(place, pod.clone()),
        }
        if host.pods.is_empty() {
            self.hosts.remove_mut(&pod.node_name);
        }
    }

    fn index_cohort(&mut self, cohort: &Cohort, present: bool) {
        let (pod, namespace) = (&cohort.0, cohort.0.namespace());
        self.by_label.set_labelled(namespace, pod.labels(), cohort, present);
        if let Some(owner) = pod.controller() {
            self.by_owner.set(owners::key(namespace, &owner.kind, &owner.name), cohort, present);
        }
        for port in pod.spec.host_ports() {
            self.by_port.set(hash(port.host_port), cohort, present);
        }
        for term in pod.spec.affinity.pod_affinity.terms().chain(pod.spec.affinity.pod_anti_affinity.terms()) {
            let Some(selector) = &term.label_selector else { continue };
            for scope in term.fixed_namespaces(namespace).unwrap_or(&[Str::const_new(ANY_NAMESPACE)]) {
                self.by_term.set_selector(scope, selector, cohort, present);
            }
        }
        if !present {
            self.cohorts.remove_mut(cohort);
        }
    }
}
