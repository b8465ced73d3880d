//! Durations and sizes as Kubernetes users write them.

use std::time::Duration;

use trimtab_core::{limits::MAX_REQUEUE, quantity, text::cut};

/// `1h30m`, `750ms` or `0`, up to a year.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.trim() {
        "0" => Some(Duration::ZERO),
        text => text.parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok()),
    };
    parsed
        .filter(|duration| *duration <= MAX_REQUEUE)
        .ok_or_else(|| format!("{:?} is no duration of up to a year; write it like 750ms, 30s or 1h30m", cut(text, 50)))
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|parsed| if parsed.is_zero() { Err("it must be longer than 0".into()) } else { Ok(parsed) })
}

/// `128Mi`, `1G` or a number of bytes.
pub(crate) fn bytes(text: &str) -> Result<usize, String> {
    quantity::nanos(text.trim())
        .and_then(|nanos| usize::try_from(nanos / 1_000_000_000).ok())
        .filter(|bytes| *bytes > 0)
        .ok_or_else(|| format!("{:?} is no size; write it like 128Mi or 1Gi", cut(text, 50)))
}

/// A duration in the form that [`duration`] reads.
pub(crate) fn show_duration(duration: Duration) -> String {
    jiff::SignedDuration::try_from(duration)
        .map_or_else(|_| "for ever".into(), |signed| format!("{signed:#}").replace(' ', ""))
}

pub(crate) fn show_bytes(bytes: usize) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{}Mi", bytes >> 20) } else { format!("{bytes} bytes") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations_are_read_and_nonsense_is_refused() {
        for (text, millis) in [("1h30m", 5_400_000), ("750ms", 750), ("1.5s", 1500), ("1000s", 1_000_000), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
            assert_eq!(duration(&show_duration(Duration::from_millis(millis))), Ok(Duration::from_millis(millis)));
        }
        for bad in ["", "5", "-1s", "soon", "99999999h"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_are_quantities() {
        assert_eq!(bytes("128Mi"), Ok(128 << 20));
        assert!(bytes("128m").is_err() && bytes("-1Gi").is_err() && bytes("lots").is_err());
    }
}
