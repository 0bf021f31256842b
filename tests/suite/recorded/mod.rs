//! The cases of `tests/cases`, whose answers come from real Kubernetes and the real descheduler.

mod controllers;
mod preempt;
mod rebalance;
mod scheduler;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::panic::catch_unwind;

use flate2::read::GzDecoder;
use serde_json::Value;

use crate::support::{NOW, Plan, Snapshot, entries, pod_name, text};

type Pods = BTreeSet<String>;

pub fn read_cases(family: &str) -> impl Iterator<Item = Value> {
    let file = File::open(format!("{}/tests/cases/{family}.jsonl.gz", env!("CARGO_MANIFEST_DIR"))).unwrap();
    BufReader::new(GzDecoder::new(file)).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

/// Judges every case of a family, and names all that fail.
fn each_case(family: &str, judge: fn(&Case)) {
    let (mut total, mut failed) = (0, Vec::new());
    for case in read_cases(family).map(Case) {
        total += 1;
        if catch_unwind(|| judge(&case)).is_err() {
            eprintln!("in {}: {}", case.text("name"), case.text("about"));
            failed.push(case.text("name").to_owned());
        }
    }
    assert!(total > 0 && failed.is_empty(), "{} of {total} cases fail: {failed:?}", failed.len());
}

struct Case(Value);

impl Case {
    fn text(&self, field: &str) -> &str {
        text(&self.0[field])
    }

    fn expected(&self) -> &Value {
        &self.0["expected"]
    }

    fn items(&self) -> &[Value] {
        entries(&self.0["snapshot"]["items"])
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.items().iter().filter(move |item| item["kind"] == kind)
    }

    fn pod(&self, name: &str) -> &Value {
        self.all("Pod").find(|pod| pod_name(&pod["metadata"]) == short(name)).unwrap()
    }

    fn pods_where(&self, holds: impl Fn(&Value) -> bool) -> Pods {
        self.all("Pod").filter(|pod| holds(pod)).map(|pod| pod_name(&pod["metadata"])).collect()
    }

    fn terminating(&self) -> Pods {
        self.pods_where(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
    }

    fn snapshot(&self) -> Snapshot {
        self.snapshot_of(self.items())
    }

    fn snapshot_of(&self, items: &[Value]) -> Snapshot {
        Snapshot::new(items).at(self.0["now"].as_str().unwrap_or(NOW))
    }
}

/// A recorded pod's name, as `pod_name` spells it.
fn short(name: &str) -> &str {
    name.strip_prefix("default/").unwrap_or(name)
}

fn names(list: &Value) -> Pods {
    entries(list).iter().map(|name| short(text(name)).to_owned()).collect()
}

fn evicted(plan: &Plan) -> Pods {
    plan.evicted().into_iter().collect()
}
