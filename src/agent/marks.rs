//! Sets cordons, taints, labels, annotations and surges, and takes them back.
//!
//! The same write notes on the object which plans need each setting. So a plan undoes only what plans have set, only
//! once none needs it, and an agent can clean up after a crash with no database.

use std::collections::BTreeMap;

use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kubernetes::{Fault, Kubernetes, path};
use crate::{
    api::{
        pb::{self, Outcome, StepReport, mark::Setting},
        time,
    },
    cluster::{Kind, Object},
    ledger::NOTE,
};

const TRIES: usize = 5;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Note {
    /// Holds only the setting.
    set: pb::Mark,
    /// The value that it replaced.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    was: Value,
    /// Each with the time after which it no longer needs the setting.
    plans: BTreeMap<String, Option<Timestamp>>,
}

/// An object as it was read, and the change to it that is being put together.
struct Edit {
    object: Value,
    notes: Vec<Note>,
    patch: Value,
}

fn notes(text: Option<&str>) -> Vec<Note> {
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl pb::Target {
    pub(super) fn path(&self) -> Result<String, Fault> {
        let kind =
            Kind::of("", &self.kind).ok_or_else(|| Fault::new(400, format!("no kind is named {:?}", self.kind)))?;
        Ok(path(kind, &self.namespace, &self.name))
    }
}

/// What the setting makes of its field.
fn wanted(setting: &Setting) -> Value {
    match setting {
        Setting::Cordon(_) => json!(true),
        Setting::Taint(taint) if taint.value.is_empty() => json!({"key": taint.key, "effect": taint.effect}),
        Setting::Taint(taint) => json!({"key": taint.key, "value": taint.value, "effect": taint.effect}),
        Setting::Label(entry) | Setting::Annotation(entry) => json!(entry.value),
        Setting::SurgeFrom(count) => json!(i64::from(*count) + 1),
    }
}

fn is_taint(held: &Value, taint: &pb::MarkTaint) -> bool {
    held["key"] == *taint.key && held["effect"] == *taint.effect
}

impl Edit {
    fn taints(&self) -> Vec<Value> {
        let taints = self.patch["spec"]["taints"].as_array().or(self.object["spec"]["taints"].as_array());
        taints.cloned().unwrap_or_default()
    }

    /// The setting's field as it stands. Null if it is absent.
    fn get(&self, setting: &Setting) -> Value {
        match setting {
            Setting::Cordon(_) => self.object["spec"]["unschedulable"].clone(),
            Setting::Taint(taint) => self.taints().into_iter().find(|held| is_taint(held, taint)).unwrap_or_default(),
            Setting::Label(entry) => self.object["metadata"]["labels"][&entry.key].clone(),
            Setting::Annotation(entry) => self.object["metadata"]["annotations"][&entry.key].clone(),
            Setting::SurgeFrom(_) => self.object["spec"]["replicas"].clone(),
        }
    }

    fn put(&mut self, setting: &Setting, value: Value) {
        match setting {
            Setting::Cordon(_) => self.patch["spec"]["unschedulable"] = value,
            Setting::Taint(taint) => {
                let others = self.taints().into_iter().filter(|held| !is_taint(held, taint));
                self.patch["spec"]["taints"] = others.chain(Some(value).filter(|it| !it.is_null())).collect();
            }
            Setting::Label(entry) => self.patch["metadata"]["labels"][&entry.key] = value,
            Setting::Annotation(entry) => self.patch["metadata"]["annotations"][&entry.key] = value,
            Setting::SurgeFrom(_) => self.patch["spec"]["replicas"] = value,
        }
    }

    fn set(&mut self, setting: &Setting, plan: &str, until: Option<Timestamp>) -> Result<(), Fault> {
        let (set, was) = (pb::Mark { setting: Some(setting.clone()), ..Default::default() }, self.get(setting));
        let is_in_place = was == wanted(setting);
        let is_surged = self
            .notes
            .iter()
            .any(|note| matches!(note.set.setting, Some(Setting::SurgeFrom(n)) if was == i64::from(n) + 1));
        match (self.notes.iter_mut().find(|note| note.set == set), setting) {
            (Some(note), _) if is_in_place => drop(note.plans.insert(plan.into(), until)),
            // The first to be undone would find a count that it did not set, and leave it.
            (_, Setting::SurgeFrom(_)) if is_surged => return Err(Fault::new(409, "another plan has surged it")),
            (_, Setting::SurgeFrom(count)) if was != *count => {
                return Err(Fault::new(422, format!("its count has been changed to {was}")));
            }
            // Someone else has set it, so it is not for a plan to take back.
            (None, _) if is_in_place => {}
            _ => {
                self.notes.retain(|note| note.set != set);
                self.notes.push(Note { set, was, plans: [(plan.into(), until)].into() });
                self.put(setting, wanted(setting));
            }
        }
        Ok(())
    }

    /// Takes plans off the notes, and undoes each setting that no plan needs and nobody has changed since.
    fn release(&mut self, lets_go: impl Fn(&pb::Mark, &str, Option<Timestamp>) -> bool) {
        for mut note in std::mem::take(&mut self.notes) {
            note.plans.retain(|plan, until| !lets_go(&note.set, plan, *until));
            match &note.set.setting {
                _ if !note.plans.is_empty() => self.notes.push(note),
                Some(setting) if self.get(setting) == wanted(setting) => self.put(setting, note.was),
                _ => {}
            }
        }
    }
}

impl Kubernetes {
    /// Reads, changes and writes an object, again if it was written meanwhile. What changes nothing is not sent.
    async fn edit(
        &self,
        place: &str,
        uid: &str,
        change: impl Fn(&mut Edit) -> Result<(), Fault>,
    ) -> Result<StepReport, Fault> {
        let mut tries = 0;
        loop {
            let Some(object) = self.read(place, uid).await? else { return Ok(StepReport::gone()) };
            let before = notes(object["metadata"]["annotations"][NOTE].as_str());
            let mut edit = Edit { object, notes: before.clone(), patch: Value::Null };
            change(&mut edit)?;
            let Edit { object, notes, mut patch } = edit;
            if notes == before && patch.is_null() {
                return Ok(StepReport::new(Outcome::Done, 0, "there was nothing to change"));
            }
            patch["metadata"]["annotations"][NOTE] = json!((!notes.is_empty()).then(|| json!(notes).to_string()));
            patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
            tries += 1;
            match self.call(Method::PATCH, place, Some(&patch)).await {
                Err(Fault { status: 404 | 409, .. }) if tries < TRIES => {}
                written => return written.map(|_| StepReport::new(Outcome::Done, 200, "")),
            }
        }
    }

    pub(super) async fn mark(&self, mark: &pb::Mark, plan: &str) -> Result<StepReport, Fault> {
        let (target, until) =
            (mark.target.clone().unwrap_or_default(), time::read_timestamp("", mark.expire_time).ok().flatten());
        let setting = mark.setting.as_ref().ok_or_else(|| Fault::new(400, "the agent is too old for this setting"))?;
        self.edit(&target.path()?, &target.uid, |edit| edit.set(setting, plan, until)).await
    }

    pub(super) async fn unmark(&self, mark: &pb::Mark, plan: &str) -> Result<StepReport, Fault> {
        let target = mark.target.clone().unwrap_or_default();
        let release = |edit: &mut Edit| {
            edit.release(|set, holder, _| set.setting == mark.setting && holder == plan);
            Ok(())
        };
        self.edit(&target.path()?, &target.uid, release).await
    }

    /// Undoes what was meant to last only as long as a plan whose time is over.
    pub(super) async fn clean_up(&self, object: &Object) {
        let (meta, now) = (object.metadata(), Timestamp::now());
        let is_over = |until: Option<Timestamp>| until.is_some_and(|until| until < now);
        let is_stale = notes(meta.annotations.get(NOTE)).iter().any(|note| note.plans.values().copied().any(is_over));
        // A ReplicaSet's note is only a copy of its Deployment's.
        if !is_stale || object.kind() == Kind::ReplicaSet {
            return;
        }
        let release = |edit: &mut Edit| {
            edit.release(|_, _, until| is_over(until));
            Ok(())
        };
        match self.edit(&path(object.kind(), &meta.namespace, &meta.name), &meta.uid, release).await {
            Ok(_) => tracing::info!("undid what an earlier plan left on {}", object.key()),
            Err(fault) => tracing::warn!("cannot undo what an earlier plan left on {}: {fault}", object.key()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_surge_waits_for_the_first_to_be_undone() {
        let mut edit = Edit { object: json!({"spec": {"replicas": 1}}), notes: Vec::new(), patch: Value::Null };
        assert!(edit.set(&Setting::SurgeFrom(1), "first", None).is_ok());
        edit.object = std::mem::take(&mut edit.patch);
        assert_eq!(edit.set(&Setting::SurgeFrom(2), "second", None).err().map(|fault| fault.status), Some(409));
        edit.release(|_, plan, _| plan == "first");
        assert_eq!(edit.patch, json!({"spec": {"replicas": 1}}));
    }
}
