//! For each size of pod: where it fits and how resources score there. Only nodes that changed are worked out again.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{Profile, profile::Strategy};
use crate::cluster::{Load, NodeId, NodeIndex, NodeSet, Resources};

/// Bounds memory where every pod has a size of its own.
const MOST_SIZES: usize = 512;
const BLOCK: usize = usize::BITS as usize;

pub struct Size {
    pub too_full: NodeSet,
    /// The weighted sum of the two resource scores, by node.
    scores: Vec<i32>,
    /// The best of `scores` in each block of nodes, which lets a search skip whole blocks.
    ceilings: Vec<i32>,
    seen: usize,
}

impl Size {
    /// The node of `among` with the highest resource score plus `bonus`, the first by name among equals.
    pub fn best(&self, among: &NodeSet, bonus: Option<&[i32]>) -> Option<NodeId> {
        let mut best: Option<(i32, NodeId)> = None;
        for (block, (bits, ceiling)) in among.as_slice().iter().zip(&self.ceilings).enumerate() {
            if bonus.is_none() && best.is_some_and(|(score, _)| *ceiling <= score) {
                continue;
            }
            let mut bits = *bits;
            while bits != 0 {
                let node = block * BLOCK + bits.trailing_zeros() as usize;
                let score = self.scores[node] + bonus.map_or(0, |bonus| bonus[node]);
                if best.is_none_or(|(held, _)| score > held) {
                    best = Some((score, node));
                }
                bits &= bits - 1;
            }
        }
        best.map(|(_, node)| node)
    }

    fn refresh_ceiling(&mut self, block: usize) {
        self.ceilings[block] = self.scores.chunks(BLOCK).nth(block).into_iter().flatten().copied().max().unwrap_or(0);
    }
}

#[derive(Default)]
pub struct Sizes<'v> {
    sizes: HashMap<(usize, &'v Load), Size>,
    /// The nodes whose load changed, in order, less the first `forgotten`.
    touched: Vec<NodeId>,
    forgotten: usize,
}

impl<'v> Sizes<'v> {
    pub fn touch(&mut self, node: NodeId) {
        if self.touched.len() >= 1 << 16 {
            self.forgotten += self.touched.drain(..1 << 15).len();
        }
        self.touched.push(node);
    }

    pub fn current(&mut self, profile: &Profile, load: &'v Load, nodes: &NodeIndex, loads: &[Load]) -> &Size {
        let key = (std::ptr::from_ref(profile).addr(), load);
        if self.sizes.len() >= MOST_SIZES && !self.sizes.contains_key(&key) {
            self.sizes.clear();
        }
        let size = self.sizes.entry(key).or_insert_with(|| Size {
            too_full: nodes.none(),
            scores: vec![0; nodes.len()],
            ceilings: vec![0; nodes.len().div_ceil(BLOCK)],
            seen: usize::MAX,
        });
        let missed = size.seen.checked_sub(self.forgotten).and_then(|seen| self.touched.get(seen..));
        size.seen = self.forgotten + self.touched.len();
        if missed.is_some_and(<[_]>::is_empty) {
            return size;
        }
        let (checked, scorer) = (profile.checked(&load.requests), Scorer::new(profile, load));
        let rework = |size: &mut Size, node: NodeId| {
            let (used, allocatable) = (&loads[node], nodes.allocatable(node));
            let fits = checked.fits(&used.requests, allocatable);
            size.too_full.set(node, !fits);
            let weighted = |(fit, balance): (i64, i64)| fit * profile.weights.fit + balance * profile.weights.balance;
            let wanted = fits || !profile.disabled_filters.is_empty();
            size.scores[node] = if wanted { weighted(scorer.scores(used, allocatable)) as i32 } else { 0 };
        };
        match missed.filter(|missed| missed.len() < nodes.len()) {
            Some(missed) => {
                for node in missed {
                    let (before, block) = (size.scores[*node], node / BLOCK);
                    rework(size, *node);
                    if size.scores[*node] >= size.ceilings[block] {
                        size.ceilings[block] = size.scores[*node];
                    } else if before == size.ceilings[block] {
                        size.refresh_ceiling(block);
                    }
                }
            }
            None => {
                (0..nodes.len()).for_each(|node| rework(size, node));
                (0..size.ceilings.len()).for_each(|block| size.refresh_ceiling(block));
            }
        }
        size
    }
}

impl Profile {
    /// The requests that the filter checks.
    pub(super) fn checked<'a>(&self, requests: &'a Resources) -> Cow<'a, Resources> {
        let mut checked = Cow::Borrowed(requests);
        for ignored in &self.ignored_resources {
            checked.to_mut().others.retain(|(name, _)| name != ignored && name.split('/').next() != Some(ignored));
        }
        checked
    }
}

/// A resource that a score looks at. Naming it once keeps string comparisons out of the loop over nodes.
#[derive(Clone, Copy)]
enum Scored<'a> {
    Cpu,
    Memory,
    Other(&'a str),
}

impl<'a> Scored<'a> {
    /// `None` for an extended resource that the pod does not ask for: the scheduler leaves those out.
    fn new(name: &'a str, pod: &Load) -> Option<Self> {
        match name {
            "cpu" => Some(Self::Cpu),
            "memory" => Some(Self::Memory),
            _ => (name == "ephemeral-storage" || pod.requests.get(name) != 0).then_some(Self::Other(name)),
        }
    }

    #[inline]
    fn of(self, resources: &Resources) -> i64 {
        match self {
            Self::Cpu => resources.cpu,
            Self::Memory => resources.memory,
            Self::Other(name) => resources.get(name),
        }
    }

    #[inline]
    fn with_stand_ins(self, load: &Load) -> i64 {
        match self {
            Self::Cpu => load.scored_cpu,
            Self::Memory => load.scored_memory,
            Self::Other(name) => load.requests.get(name),
        }
    }
}

/// `NodeResourcesFit` and `NodeResourcesBalancedAllocation`, for one size of pod.
pub struct Scorer<'a> {
    strategy: &'a Strategy,
    /// Each resource with the pod's request and its weight.
    fit: Vec<(Scored<'a>, i64, i64)>,
    balance: Vec<(Scored<'a>, i64)>,
}

impl<'a> Scorer<'a> {
    pub fn new(profile: &'a Profile, pod: &Load) -> Self {
        let fit = profile.fit_resources.iter().filter_map(|(name, weight)| Some((Scored::new(name, pod)?, *weight)));
        let balance = profile.balanced_resources.iter().filter_map(|name| Scored::new(name, pod));
        let mut balance: Vec<_> = balance.map(|resource| (resource, resource.of(&pod.requests))).collect();
        if balance.iter().all(|(_, asked)| *asked == 0) {
            balance.clear();
        }
        let fit = fit.map(|(resource, weight)| (resource, resource.with_stand_ins(pod), weight)).collect();
        Self { strategy: &profile.strategy, fit, balance }
    }

    /// Both scores, unweighted, with the pod added to `used`.
    #[inline]
    pub fn scores(&self, used: &Load, allocatable: &Resources) -> (i64, i64) {
        (self.fit(used, allocatable), self.balance(&used.requests, allocatable))
    }

    #[inline]
    fn fit(&self, used: &Load, allocatable: &Resources) -> i64 {
        let (mut sum, mut weights) = (0, 0);
        for (resource, asked, weight) in &self.fit {
            let all = resource.of(allocatable);
            if all == 0 {
                continue;
            }
            let wanted = resource.with_stand_ins(used).saturating_add(*asked).clamp(0, all);
            let score = match self.strategy {
                Strategy::LeastAllocated => (all - wanted) * 100 / all,
                Strategy::MostAllocated => wanted * 100 / all,
                Strategy::Ratio(points) => along(points, wanted * 100 / all),
            };
            if score > 0 || !matches!(self.strategy, Strategy::Ratio(_)) {
                (sum, weights) = (sum + score * weight, weights + weight);
            }
        }
        match self.strategy {
            _ if weights == 0 => 0,
            Strategy::Ratio(_) => (sum as f64 / weights as f64).round() as i64,
            _ => sum / weights,
        }
    }

    #[inline]
    fn balance(&self, used: &Resources, allocatable: &Resources) -> i64 {
        let share = |(resource, asked): &(Scored, i64)| {
            let all = resource.of(allocatable);
            (all != 0).then(|| (resource.of(used).saturating_add(*asked) as f64 / all as f64).clamp(0.0, 1.0))
        };
        let mut shares = self.balance.iter().filter_map(share);
        let deviation = match (shares.next(), shares.next(), shares.next()) {
            _ if self.balance.is_empty() => return 0,
            (Some(first), Some(second), None) => ((first - second) / 2.0).abs(),
            (_, _, None) => 0.0,
            _ => {
                let shares: Vec<f64> = self.balance.iter().filter_map(share).collect();
                let mean = shares.iter().sum::<f64>() / shares.len() as f64;
                (shares.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / shares.len() as f64).sqrt()
            }
        };
        ((1.0 - deviation) * 100.0) as i64
    }
}

/// The height at `x` of the line through `points`, which is level beyond its ends.
fn along(points: &[(i64, i64)], x: i64) -> i64 {
    match points.iter().position(|point| x <= point.0) {
        None => points.last().map_or(0, |point| point.1),
        Some(0) => points[0].1,
        Some(next) => {
            let ((x0, y0), (x1, y1)) = (points[next - 1], points[next]);
            y0 + (y1 - y0) * (x - x0) / (x1 - x0)
        }
    }
}
