//! Seeded mutation fuzzing, from the recorded cases. `FUZZ_SEED` draws other inputs, and `FUZZ_SCALE=100` a hundred
//! times as many.

mod mutate;
mod parsers;
mod requests;
mod wire;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use serde_json::Value;

use crate::recorded::read_cases;
use crate::support::entries;
use mutate::Dice;

/// Larger clusters take longer, and reach little more.
const MOST_OBJECTS: usize = 100;

/// The small cases of each family.
static FAMILIES: LazyLock<Vec<Vec<Value>>> = LazyLock::new(|| {
    let is_small = |case: &Value| entries(&case["snapshot"]["items"]).len() <= MOST_OBJECTS;
    let families = ["drain", "evict", "fit", "preempt", "rebalance", "scale-down", "shutdown", "taints"];
    families.map(|family| read_cases(family).filter(is_small).collect()).into()
});

fn any_case(dice: &mut Dice) -> &'static Value {
    let family = dice.pick(&FAMILIES);
    dice.pick(family)
}

/// A policy or a kubelet's configuration, from a case that has one.
fn any_document(dice: &mut Dice, field: &str) -> Value {
    std::iter::repeat_with(|| &any_case(dice)[field]).find(|document| document.is_object()).unwrap().clone()
}

/// Plays each round with dice of its own, and reports every distinct fault once.
fn fuzz(rounds: u64, mut play: impl FnMut(&mut Dice) -> Result<(), Fault>) {
    let setting = |name| std::env::var(name).map_or(1, |value| value.parse::<u64>().unwrap());
    let mut faults = BTreeMap::new();
    for round in 0..rounds * setting("FUZZ_SCALE") {
        if let Err(Fault { what, input }) = play(&mut Dice::new(setting("FUZZ_SEED"), round)) {
            faults.entry(format!("{what:.60}")).or_insert_with(|| format!("round {round}: {what}\n  {input:.2000}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.values().join("\n"));
}

struct Fault {
    what: String,
    input: String,
}
