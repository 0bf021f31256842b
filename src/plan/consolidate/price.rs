//! What each node costs.

use super::Consolidate;
use crate::{
    cluster::{Node, NodeSet},
    guard::{Code, Reason},
    plan::{Draft, PlanError},
};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// Prices are whole millionths, so that equal sums compare as equal.
pub const UNIT: f64 = 1e6;
const HIGHEST: f64 = 1e8;

impl Consolidate {
    /// By node. One that has no price costs as much for each CPU as those that have one do on average.
    pub(super) fn prices_of(&self, draft: &mut Draft<'_>, offered: &NodeSet) -> Result<Vec<i64>, PlanError> {
        let nodes = draft.view.nodes();
        let stated: Vec<_> = nodes.iter().map(|(_, node)| self.stated_price(node)).collect::<Result<_, _>>()?;
        let cpus = |node: usize| nodes.allocatable(node).cpu as f64 / 1000.0;
        let priced = || stated.iter().enumerate().filter_map(|(node, price)| Some((cpus(node), (*price)?)));
        if priced().next().is_none() && !(self.prices.is_empty() && self.price_label.is_empty()) {
            return Err(PlanError::Invalid(match self.price_label.as_str() {
                "" => format!("no price is for a node's name, or for a value of its label {INSTANCE_TYPE}"),
                label => format!("no node has the price label {label:?}"),
            }));
        }
        let (all_cpus, all_prices) = priced().fold((0.0, 0.0), |sum, each| (sum.0 + each.0, sum.1 + each.1));
        let mut unpriced = offered.ones().filter(|node| all_cpus > 0.0 && stated[*node].is_none());
        if let Some(first) = unpriced.next().map(|node| nodes.name(node)) {
            let count = 1 + unpriced.count();
            let message = format!("nodes with no price ({count}, such as {first}) cost the mean price for each CPU");
            draft.warn(Reason::new(Code::NoPrice, format_args!("Node {first}"), message));
        }
        let per_cpu = if all_cpus > 0.0 { all_prices / all_cpus } else { 1.0 };
        let price = |node: usize| stated[node].unwrap_or(cpus(node) * per_cpu).min(HIGHEST);
        Ok((0..nodes.len()).map(|node| (price(node) * UNIT).round() as i64).collect())
    }

    fn stated_price(&self, node: &Node) -> Result<Option<f64>, PlanError> {
        let labels = &node.metadata.labels;
        let listed = self.prices.get(node.name()).or_else(|| self.prices.get(labels.get(INSTANCE_TYPE)?));
        let Some(text) = listed.map(f64::to_string).or_else(|| labels.get(&self.price_label).map(String::from)) else {
            return Ok(None);
        };
        let price = text.parse().ok().filter(|price| (0.0..=HIGHEST).contains(price));
        let fault = || format!("the price of node {} is {text:?}, not a number from 0 to {HIGHEST}", node.name());
        price.map(Some).ok_or_else(|| PlanError::Invalid(fault()))
    }
}
