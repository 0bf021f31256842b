//! Collects how long something took, again and again, for a stretch of time.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub struct Timings {
    began: Instant,
    length: Duration,
    pub samples: Vec<Duration>,
}

impl Timings {
    pub fn lasting(seconds: f64) -> Self {
        Self { began: Instant::now(), length: Duration::from_secs_f64(seconds), samples: Vec::new() }
    }

    /// Whether to take another sample. There is always one.
    pub fn wants_more(&self) -> bool {
        self.samples.is_empty() || self.began.elapsed() < self.length
    }

    pub fn report(mut self) -> Value {
        self.samples.sort_unstable();
        let count = self.samples.len();
        let at = |percent: usize| self.samples[(count * percent).div_ceil(100) - 1].as_secs_f64();
        let rate = count as f64 / self.began.elapsed().as_secs_f64();
        json!({"median": at(50), "p99": at(99), "count": count, "rate": rate})
    }
}
