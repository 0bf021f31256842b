//! Cuts answers to the size that a client takes.

use std::mem::take;

use prost::Message;

use super::{Invalid, pb};

/// What gRPC clients take unless told otherwise.
const DEFAULT_BYTES: usize = 4 << 20;
/// Kept free for the page token, the counts and the framing.
const MARGIN: usize = 256;

/// Deals entries onto a page until it is full.
struct Cutter {
    /// Entries still to pass over, since earlier pages had them.
    skip: usize,
    room: usize,
    taken: usize,
    omitted: usize,
}

impl Cutter {
    fn new(skip: usize, max_bytes: u32, used: usize) -> Self {
        let size = if max_bytes == 0 { DEFAULT_BYTES } else { max_bytes as usize };
        Self { skip, room: size.saturating_sub(used + MARGIN), taken: 0, omitted: 0 }
    }

    fn cut<T: Message>(&mut self, mut entries: Vec<T>) -> Vec<T> {
        entries.retain(|entry| {
            if self.skip > 0 {
                self.skip -= 1;
                return false;
            }
            let size = prost::encoding::message::encoded_len(1, entry);
            // A page holds at least one entry, or paging would never end.
            let fits = self.omitted == 0 && (size <= self.room || self.taken == 0);
            self.room = self.room.saturating_sub(size);
            *(if fits { &mut self.taken } else { &mut self.omitted }) += 1;
            fits
        });
        entries
    }
}

impl pb::Plan {
    /// Keeps the page that starts at `token`, and returns the token of the next one, or an empty one.
    /// `used` is the size of the rest of the answer.
    pub fn keep_page(&mut self, token: &str, max_bytes: u32, used: usize) -> Result<String, Invalid> {
        let start = if token.is_empty() { Ok(0) } else { token.parse::<u32>() };
        let start = start.map_err(|_| Invalid::field("page_token", "is not one that this plan gave"))? as usize;
        let (evictions, skipped, warnings) =
            (take(&mut self.evictions), take(&mut self.skipped), take(&mut self.warnings));
        let (placements, node_steps, nodes) =
            (take(&mut self.placements), take(&mut self.node_steps), take(&mut self.nodes));
        let node_loads = take(&mut self.node_loads);
        let mut cutter = Cutter::new(start, max_bytes, used + self.encoded_len());
        let (blockers, others) = skipped.into_iter().partition(|skipped| skipped.blocking);
        self.skipped = cutter.cut(blockers);
        self.evictions = cutter.cut(evictions);
        self.node_steps = cutter.cut(node_steps);
        self.placements = cutter.cut(placements);
        self.warnings = cutter.cut(warnings);
        self.nodes = cutter.cut(nodes);
        self.skipped.extend(cutter.cut(others));
        self.node_loads = cutter.cut(node_loads);
        self.summary.get_or_insert_default().omitted = cutter.omitted as u32;
        let more = cutter.omitted > 0 && !self.id.is_empty();
        Ok(if more { (start + cutter.taken).to_string() } else { String::new() })
    }
}

impl pb::ExplainPodResponse {
    /// Drops the worst nodes until the answer fits.
    pub fn fit(&mut self, max_bytes: u32) {
        let nodes = take(&mut self.nodes);
        let mut cutter = Cutter::new(0, max_bytes, self.encoded_len());
        self.nodes = cutter.cut(nodes);
        self.omitted_nodes = cutter.omitted as u32;
    }
}

impl pb::CheckDrainsResponse {
    /// Drops the least obstacles until the answer fits.
    pub fn fit(&mut self, max_bytes: u32) {
        let obstacles = take(&mut self.obstacles);
        let mut cutter = Cutter::new(0, max_bytes, self.encoded_len());
        self.obstacles = cutter.cut(obstacles);
        self.omitted_obstacles = cutter.omitted as u32;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn plan(evictions: u32, blockers: u32, others: u32) -> pb::Plan {
        let skipped = |n| pb::Skipped { node: format!("node-{n}"), blocking: n < blockers, ..Default::default() };
        pb::Plan {
            id: "id".into(),
            summary: Some(pb::Summary::default()),
            evictions: (1..=evictions)
                .map(|id| pb::Eviction { id, cause: "x".repeat(40), ..Default::default() })
                .collect(),
            skipped: (0..blockers + others).map(skipped).collect(),
            warnings: vec![pb::Reason::default(); 3],
            ..Default::default()
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pages_fit_and_add_up_to_the_plan(sizes in (0..60_u32, 0..60_u32, 0..60_u32), max_bytes in 320..3000_u32) {
            let whole = plan(sizes.0, sizes.1, sizes.2);
            let mut joined = pb::Plan { id: whole.id.clone(), ..Default::default() };
            let mut token = String::new();
            loop {
                let mut page = whole.clone();
                token = page.keep_page(&token, max_bytes, 0).unwrap();
                let answer = pb::PlanEvictionsResponse { plan: Some(page.clone()), next_page_token: token.clone() };
                prop_assert!(answer.encoded_len() <= max_bytes as usize);
                joined.summary = page.summary;
                joined.evictions.extend(page.evictions);
                joined.skipped.extend(page.skipped);
                joined.warnings.extend(page.warnings);
                if token.is_empty() {
                    break;
                }
            }
            prop_assert_eq!(joined, whole);
        }
    }

    #[test]
    fn blockers_and_evictions_come_before_other_skipped_pods() {
        let mut page = plan(5, 2, 1000);
        assert_ne!(page.keep_page("", 1000, 0).unwrap(), "");
        assert_eq!(page.evictions.len(), 5);
        assert_eq!(page.skipped.iter().filter(|skipped| skipped.blocking).count(), 2);
        assert_eq!(page.summary.unwrap().omitted as usize + page.skipped.len(), 1002);
    }
}
