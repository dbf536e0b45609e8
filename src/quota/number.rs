//! Numbers as people write them, read exactly.

/// A fraction in lowest terms.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub(super) numerator: u128,
    pub(super) denominator: u128,
}

/// What may follow a count or a burst, in any letter case, and what it multiplies by.
pub(super) const MULTIPLES: [(u64, &[&str]); 9] = [
    (1, &["b", "byte", "bytes"]),
    (1_000, &["k", "kb", "thousand"]),
    (1_000_000, &["m", "mb", "million"]),
    (1_000_000_000, &["g", "gb", "billion"]),
    (1_000_000_000_000, &["tb"]),
    (1 << 10, &["ki", "kib"]),
    (1 << 20, &["mi", "mib"]),
    (1 << 30, &["gi", "gib"]),
    (1 << 40, &["ti", "tib"]),
];

impl Number {
    pub(super) const ONE: Self = Self { numerator: 1, denominator: 1 };

    /// Reads digits that may have a decimal point, commas between thousands, and underscores. Gives
    /// `None` if it is no such number, and an error if it could be two.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, String> {
        let plain = text.replace('_', "");
        let (whole, decimals) = plain.split_once('.').unwrap_or((&plain, ""));
        let (first, later) = whole.split_once(',').unzip();
        let could_lead = |group: &str| (1..=3).contains(&group.len()) && !group.starts_with('0');
        if let Some((first, later)) = first.zip(later) {
            if !(could_lead(first) && later.split(',').all(|group| group.len() == 3)) {
                let is_one_comma = !later.contains(',') && !plain.contains('.');
                return if is_one_comma { Err(two_readings(text, first, later)) } else { Ok(None) };
            }
        // In much of the world, "1.500" is fifteen hundred. Few would end a decimal with a zero.
        } else if could_lead(whole) && decimals.len() == 3 && decimals.ends_with('0') {
            return Err(two_readings(text, whole, decimals));
        }
        let digits = whole.replace(',', "") + decimals;
        let is_number = digits.bytes().all(|byte| byte.is_ascii_digit()) && !plain.ends_with('.');
        let numerator = digits.parse::<u64>().ok().filter(|_| is_number);
        let denominator = 10u64.checked_pow(decimals.len() as u32);
        Ok(numerator.zip(denominator).map(|(n, d)| Self::new(n.into(), d.into())))
    }

    /// `factor` is at most 2^64, and so is the numerator of a number that was just parsed.
    pub(super) fn times(self, factor: u64) -> Self {
        Self::new(self.numerator * u128::from(factor), self.denominator)
    }

    pub(super) fn whole(self) -> Option<u128> {
        (self.denominator == 1).then_some(self.numerator)
    }

    fn new(numerator: u128, denominator: u128) -> Self {
        let (mut divisor, mut rest) = (denominator, numerator);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Self { numerator: numerator / divisor, denominator: denominator / divisor }
    }
}

fn two_readings(text: &str, before: &str, after: &str) -> String {
    let decimal = format!("{before}.{after}");
    let decimal = decimal.trim_end_matches('0').trim_end_matches('.');
    format!(
        "{text:?} is ambiguous: it could be {decimal} or {before}{after}, so write one of those"
    )
}
