//! The changes of a busy cluster. They leave it as it was, so they can be repeated for ever.

use std::time::Instant;

use anyhow::Result;
use rehome::cluster::{Change, Kind, Object, View};
use serde_json::{Value, json};

use crate::timing::Timings;

/// So many pods come and go for each node that is cordoned and uncordoned: one change in a thousand is to a node.
const PODS_FOR_EACH_NODE: usize = 500;
const ROUNDS: usize = 4;

fn put(kind: Kind, object: &Value) -> Result<Change> {
    Ok(Change::Put(Object::from_json(kind, &serde_json::to_vec(object)?)?))
}

/// One more replica is made, scheduled, started and removed.
fn life_of_copy(model: &Object, serial: usize) -> Result<[Change; 4]> {
    let mut running = serde_json::to_value(model)?;
    running["metadata"]["name"] = format!("{}-{serial}", model.metadata().name).into();
    running["metadata"]["uid"] = format!("copy-{serial}").into();
    let mut bound = running.clone();
    bound["status"] = json!({"phase": "Pending"});
    let mut pending = bound.clone();
    pending["spec"]["nodeName"] = "".into();
    let mut key = model.key();
    key.name = format!("{}-{serial}", key.name).into();
    Ok([put(Kind::Pod, &pending)?, put(Kind::Pod, &bound)?, put(Kind::Pod, &running)?, Change::Delete(key)])
}

pub fn changes(view: &View) -> Result<Vec<Change>> {
    let (pods, nodes): (Vec<_>, Vec<_>) = (view.all(Kind::Pod).collect(), view.all(Kind::Node).collect());
    let mut changes = Vec::new();
    for serial in 0..PODS_FOR_EACH_NODE * ROUNDS {
        changes.extend(life_of_copy(pods[serial * 7919 % pods.len()], serial)?);
        if serial % PODS_FOR_EACH_NODE == 0 {
            let node = nodes[serial % nodes.len()];
            let mut cordoned = serde_json::to_value(node)?;
            cordoned["spec"]["unschedulable"] = true.into();
            changes.extend([put(Kind::Node, &cordoned)?, Change::Put(node.clone())]);
        }
    }
    Ok(changes)
}

/// A reader holds each version while the next is made, as on a server, so nothing is changed in place.
pub fn time_changes(view: &View, seconds: f64) -> Result<Value> {
    let (changes, mut view) = (changes(view)?, view.clone());
    let mut timings = Timings::lasting(seconds);
    while timings.wants_more() {
        let (round, start) = (changes.clone(), Instant::now());
        for change in round {
            let held = view.clone();
            view.apply(change);
            drop(held);
        }
        timings.samples.push(start.elapsed() / changes.len() as u32);
    }
    Ok(timings.report())
}
