//! The stopwatch of `bench/speed`: it reads one order a line, as JSON, and answers each with one line.

mod agent;
mod calls;
mod churn;
mod timing;

use std::{io, path::PathBuf, time::Instant};

use anyhow::Result;
use rehome::{api::World, cluster};
use serde::Deserialize;
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    /// Makes a dump the cluster of the orders that follow.
    Load {
        path: PathBuf,
        now: jiff::Timestamp,
    },
    Library(calls::Calls),
    /// Times single changes to the cluster.
    Apply {
        seconds: f64,
    },
    /// Stands in for an agent until the next such order.
    Mirror {
        server: String,
        cluster: String,
    },
    Churn {
        per_second: u32,
    },
    Grpc {
        server: String,
        callers: usize,
        calls: calls::Calls,
    },
    Yaml {
        from: PathBuf,
        to: PathBuf,
    },
}

#[derive(Default)]
struct Probe {
    world: World,
    agent: Option<agent::Agent>,
}

impl Probe {
    fn obey(&mut self, order: Order) -> Result<Value> {
        match order {
            Order::Load { path, now } => {
                self.world = World::at(now);
                let (bytes, start) = (std::fs::read(path)?, Instant::now());
                self.world.view.load(cluster::read(&bytes)?)?;
                Ok(json!({"seconds": start.elapsed().as_secs_f64()}))
            }
            Order::Library(calls) => calls.in_process(&self.world),
            Order::Apply { seconds } => churn::time_changes(&self.world.view, seconds),
            Order::Mirror { server, cluster } => {
                let start = Instant::now();
                self.agent = Some(agent::Agent::start(&server, cluster, &self.world.view)?);
                Ok(json!({"seconds": start.elapsed().as_secs_f64()}))
            }
            Order::Churn { per_second } => {
                Ok(json!({"achieved": self.agent.as_mut().map(|agent| agent.set_rate(per_second))}))
            }
            Order::Grpc { server, callers, calls } => calls.over_grpc(&server, callers),
            Order::Yaml { from, to } => {
                let list: Value = serde_json::from_slice(&std::fs::read(from)?)?;
                std::fs::write(to, serde_saphyr::to_string(&list)?)?;
                Ok(json!({}))
            }
        }
    }
}

fn main() -> Result<()> {
    let mut probe = Probe::default();
    for line in io::stdin().lines() {
        let answer = probe.obey(serde_json::from_str(&line?)?);
        println!("{}", answer.unwrap_or_else(|error| json!({"error": format!("{error:#}")})));
    }
    Ok(())
}
