//! No text panics a parser, and what a parser accepts reads the same once it has been written.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rehome::cluster::{self, Quantity, Selector, View, parse_duration};
use rehome::plan::rebalance::Policy;
use serde_json::{Value, json};

use super::{Dice, Fault, any_case, any_document, fuzz};
use crate::support::entries;

fn fuzz_parser(rounds: u64, draw: impl Fn(&mut Dice) -> Vec<u8>, check: impl Fn(&[u8])) {
    fuzz(rounds, |dice| {
        let input = draw(dice);
        catch_unwind(AssertUnwindSafe(|| check(&input))).map_err(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Fault { what: message.unwrap_or_default().into(), input: format!("{:?}", String::from_utf8_lossy(&input)) }
        })
    });
}

fn fuzz_text(samples: &[&str], check: impl Fn(&str)) {
    let draw = |dice: &mut Dice| {
        let sample = dice.pick(samples);
        dice.mutate_bytes(sample.as_bytes())
    };
    fuzz_parser(20_000, draw, |bytes| check(&String::from_utf8_lossy(bytes)));
}

/// As JSON or as YAML, changed in its structure, in its text, or in both.
fn spoil(dice: &mut Dice, mut document: Value, donor: &Value) -> Vec<u8> {
    (0..dice.below(4)).for_each(|_| dice.mutate_json(&mut document, donor));
    dice.stretch(&mut document, 20);
    let text = if dice.one_in(2) { document.to_string() } else { serde_saphyr::to_string(&document).unwrap() };
    if dice.one_in(2) { dice.mutate_bytes(text.as_bytes()) } else { text.into() }
}

#[test]
fn quantities() {
    fuzz_text(&["250m", "1.5Gi", "12e6", "+.5E", "0.000000001Ki"], |text| {
        if let Ok(quantity) = text.parse::<Quantity>() {
            assert_eq!(quantity.to_string().parse(), Ok(quantity));
            assert!(0 <= quantity.units() && quantity.units() <= quantity.millis());
            assert!(quantity + quantity >= quantity);
        }
    });
}

#[test]
fn selectors() {
    fuzz_text(&["app=web", "a in (b, c),!d", "example.com/x notin (y),rank>3", "a!=b,c==d,e"], |text| {
        if let Ok(selector) = text.parse::<Selector>() {
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    });
}

#[test]
fn durations() {
    fuzz_text(&["90s", "1h30m", "-1.5h", ".5µs", "2562047h47m16s"], |text| {
        if let Ok(span) = parse_duration(text) {
            assert_eq!(parse_duration(&format!("{}s", span.as_secs())).map(|it| it.as_secs()), Ok(span.as_secs()));
        }
    });
}

#[test]
fn policies() {
    let draw = |dice: &mut Dice| {
        let (policy, donor) = (any_document(dice, "policy"), any_document(dice, "policy"));
        spoil(dice, policy, &donor)
    };
    fuzz_parser(1000, draw, |text| assert!(Policy::read(text).err().is_none_or(|error| !error.to_string().is_empty())));
}

/// The written form is what the database holds, so an object that did not read back would stop its cluster's mirror.
#[test]
fn objects() {
    let draw = |dice: &mut Dice| {
        let [object, donor] = [(); 2].map(|()| {
            let items = entries(&any_case(dice)["snapshot"]["items"]);
            json!({"apiVersion": "v1", "kind": "List", "items": [dice.pick(items)]})
        });
        spoil(dice, object, &donor)
    };
    let rewrite = |text: &[u8]| {
        let mut view = View::default();
        cluster::read(text)?.into_iter().for_each(|change| view.apply(change));
        Ok::<_, cluster::InputError>(String::from_utf8(cluster::write(&view)).unwrap())
    };
    fuzz_parser(3000, draw, |text| {
        if let Ok(written) = rewrite(text) {
            assert_eq!(rewrite(written.as_bytes()).as_ref(), Ok(&written));
        }
    });
}
