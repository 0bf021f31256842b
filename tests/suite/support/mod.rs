//! What the tests share: cluster builders, the built command, and a checker of the promises.
#![allow(dead_code, unused_imports)]

mod build;
mod command;
mod filters;
mod promises;
mod random;

pub use build::{App, Cluster, HOST, NOW, Node, ZONE, app, node};
pub use command::{Answer, Folder, Plan, Snapshot, UNBROKEN, entries, is_going, is_ready, number, pod_name, text};
pub use random::{Rule, Sketch, rules, seeded, sketches};
