//! Kubernetes quantities, which the server rewrites (`0.5` as `500m`).

/// The value in billionths, or none if the text is no quantity or is finer or larger than that holds.
pub fn nanos(text: &str) -> Option<i128> {
    let number_end = text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c)).unwrap_or(text.len());
    let (number, suffix) = text.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|unit| *unit == suffix);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|unit| *unit == suffix);
    let (factor, exponent) = match (binary, decimal) {
        (Some(step), _) => (1_i128 << (10 * (step + 1)), 0),
        (_, Some(step)) => (1, 3 * step as i64 - 9),
        _ => (1, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?)),
    };
    let shift = exponent + 9 - fraction.len() as i64;
    let scale = 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    let value = digits.checked_mul(factor)?;
    if shift >= 0 { value.checked_mul(scale) } else { (value % scale == 0).then(|| value / scale) }
}

#[cfg(test)]
mod tests {
    use super::nanos;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (a, b) in [("0.5", "500m"), ("1Gi", "1024Mi"), ("1e3", "1k"), ("1.5Ki", "1536"), ("1E", "1e18")] {
            assert!(nanos(a).is_some());
            assert_eq!(nanos(a), nanos(b));
        }
        assert_ne!(nanos("1G"), nanos("1Gi"));
        for bad in ["", "Mi", "1x", "1e9999", "1.2.3"] {
            assert_eq!(nanos(bad), None, "{bad}");
        }
    }
}
