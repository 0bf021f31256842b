//! Kubernetes quantities, held exactly.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const NANOS: i128 = 1_000_000_000;
const LARGEST: i128 = i64::MAX as i128 * NANOS;

/// An amount such as `250m` or `1.5Gi`, in billionths, capped at 2⁶³−1 units. It is never negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

impl Quantity {
    pub const fn from_units(units: u64) -> Self {
        Self(units as i128 * NANOS)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis as i128 * (NANOS / 1000))
    }

    /// Whole units, rounded up.
    pub fn units(self) -> i64 {
        self.rounded_up(NANOS)
    }

    /// Thousandths, rounded up.
    pub fn millis(self) -> i64 {
        self.rounded_up(NANOS / 1000)
    }

    fn rounded_up(self, step: i128) -> i64 {
        i64::try_from((self.0 + step - 1) / step).unwrap_or(i64::MAX)
    }
}

impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).min(LARGEST))
    }
}

/// The powers of ten and of two that a suffix stands for.
fn scale(suffix: &str) -> Option<(i64, u32)> {
    let place = |letters: &str| letters.find(suffix.chars().next()?).map(|index| index as u32 + 1);
    match suffix.as_bytes() {
        [] => Some((0, 0)),
        [b'm' | b'u' | b'n'] => Some((-3 * i64::from(place("mun")?), 0)),
        [_] => Some((3 * i64::from(place("kMGTPE")?), 0)),
        [_, b'i'] => Some((0, 10 * place("KMGTPE")?)),
        [b'e' | b'E', ..] => Some((suffix[1..].parse::<i32>().ok()?.into(), 0)),
        _ => None,
    }
}

/// `digits × 10^tens × 2^twos`, rounded up and capped. Working digit by digit keeps any length exact.
fn scaled(digits: impl DoubleEndedIterator<Item = u8> + Clone, count: usize, tens: i64, twos: u32) -> i128 {
    let below = usize::try_from(-tens).unwrap_or(0);
    let whole = digits.clone().take(count.saturating_sub(below));
    let whole = whole.fold(0, |sum: i128, digit| (sum * 10 + i128::from(digit)).min(LARGEST));
    let leading_zeros = std::iter::repeat_n(0, below.saturating_sub(count).min(20));
    let fraction = digits.rev().take(below).chain(leading_zeros);
    let fraction = fraction.fold(0, |carry: u128, digit| (carry + (u128::from(digit) << twos)).div_ceil(10));
    let factor = 10_i128.pow(tens.clamp(0, 30) as u32).saturating_mul(1 << twos);
    whole.saturating_mul(factor).saturating_add(fraction as i128).min(LARGEST)
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a quantity such as 500m, 2 or 1.5Gi");
        let leading_digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, rest) = unsigned.split_at(leading_digits(unsigned));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(leading_digits(rest)));
        let (tens, twos) = scale(suffix).filter(|_| !text.is_empty()).ok_or_else(invalid)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0');
        let nanos = scaled(digits, whole.len() + fraction.len(), tens + 9 - fraction.len() as i64, twos);
        if nanos > 0 && text.starts_with('-') {
            return Err(format!("the quantity {text:?} is negative"));
        }
        Ok(Self(nanos))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = [(NANOS << 30, "Gi"), (NANOS << 20, "Mi"), (NANOS, ""), (NANOS / 1000, "m")];
        let exact = steps.into_iter().find(|(step, suffix)| self.0 % step == 0 && (self.0 > 0 || suffix.is_empty()));
        let (step, suffix) = exact.unwrap_or((1, "n"));
        write!(out, "{}{suffix}", self.0 / step)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrNumber(|text| text.trim().parse()))
    }
}

/// Reads a value that Kubernetes takes as a string or as a bare number. Null is zero.
pub(super) struct TextOrNumber<T>(pub fn(&str) -> Result<T, String>);

impl<T> de::Visitor<'_> for TextOrNumber<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string or a number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_unit<E: de::Error>(self) -> Result<T, E> {
        self.visit_str("0")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read_exactly() {
        for (text, nanos) in [
            ("1E", NANOS * NANOS * NANOS),
            ("1E3", 1000 * NANOS),
            ("1e-3", NANOS / 1000),
            (".5", NANOS / 2),
            ("1.G", NANOS * NANOS),
            ("+", 0),
            (".", 0),
            ("Ki", 0),
            ("-0", 0),
            ("1.5Gi", 3 * (NANOS << 29)),
            ("0.1n", 1),
            ("1e-999", 1),
            ("0.0000000001Ki", 103),
            ("9007199254740993", 9_007_199_254_740_993 * NANOS),
            ("1.00000000000000000000000000000000000000000001", NANOS + 1),
            ("16Ei", LARGEST),
            ("1e999", LARGEST),
        ] {
            let read: Quantity = text.parse().unwrap();
            assert_eq!(read, Quantity(nanos), "{text}");
            assert_eq!(read.to_string().parse(), Ok(read), "{text}");
        }
    }

    #[test]
    fn what_kubernetes_refuses_is_refused() {
        for text in ["", "1K", "1ki", "1e", "1e3Ki", "1 Gi", "-1", "1é", "1.2.3"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn values_round_up() {
        assert_eq!("100m".parse::<Quantity>().unwrap().units(), 1);
        assert_eq!("0.1m".parse::<Quantity>().unwrap().millis(), 1);
    }
}
