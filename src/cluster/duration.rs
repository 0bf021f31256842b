//! Go's duration syntax, which Kubernetes uses.

use jiff::SignedDuration;

/// Reads a duration such as `90s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|_| text.contains(|c: char| c.is_ascii_digit()));
    let signed = parsed.and_then(|duration| {
        let nanos = i64::try_from(std::time::Duration::from(duration).as_nanos()).ok()?;
        Some(SignedDuration::from_nanos(if duration.is_negative() { -nanos } else { nanos }))
    });
    signed.ok_or_else(|| format!("{text:?} is not a duration such as 30s, 2m or 1h30m"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations_are_read() {
        for (text, millis) in [("0", 0), ("1.5h", 5_400_000), (".5s", 500), ("1.s", 1000), ("-1s1m", -61_000)] {
            assert_eq!(parse_duration(text), Ok(SignedDuration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for text in ["", "-", "5", "1d", "1 s", "1e3s", "s", "9999999h", "99999999999999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
