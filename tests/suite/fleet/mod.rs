//! Rolling drains, surges, deadlines and consolidation.

mod consolidate;
mod deadline;
mod promises;
mod rolling;
mod surge;

use itertools::Itertools;
use serde_json::Value;

use crate::support::{Plan, entries, number, text};

impl Plan {
    /// The nodes that are emptied in each batch.
    fn batches(&self) -> Vec<Vec<&str>> {
        let by_batch = entries(&self.json["nodes"]).chunk_by(|left, right| left["batch"] == right["batch"]);
        let emptied = by_batch.filter(|fates| number(&fates[0]["batch"]) > 0);
        emptied.map(|fates| fates.iter().map(|fate| text(&fate["node"])).collect()).collect()
    }

    fn emptied(&self) -> Vec<&str> {
        self.batches().concat()
    }

    fn cordoned(&self) -> Vec<&str> {
        let cordons = entries(&self.json["nodeSteps"]).iter().filter(|step| step["cordon"] == true);
        cordons.map(|step| text(&step["node"])).sorted().collect()
    }

    /// The codes and messages of what keeps a node.
    fn holds(&self, node: &str) -> String {
        let fate = entries(&self.json["nodes"]).iter().find(|fate| fate["node"] == node);
        entries(&fate.unwrap_or(&Value::Null)["reasons"]).iter().map(Value::to_string).join("\n")
    }
}
