//! Kubernetes' quantity syntax, such as `500m`, `1.5Gi` or `1e3`.

use std::fmt;
use std::str::FromStr;

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Kubernetes caps quantities at the largest signed 64-bit number.
const MAX_MILLI: u128 = i64::MAX as u128 * 1000;
const MILLION: u32 = 1_000_000;

/// An amount of a resource, never negative, rounded up to a thousandth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    milli: u128,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseQuantityError {
    #[error("{0:?} is not a quantity; write it as in a pod spec, such as 250m, 2 or 512Mi")]
    NotQuantity(String),
    #[error("{0:?} is not a percentage; write one from 0% to 100%")]
    NotPercentage(String),
}

impl Quantity {
    pub const ZERO: Self = Self { milli: 0 };

    pub fn units(count: u64) -> Self {
        Self::capped(u128::from(count) * 1000)
    }

    pub fn mebibytes(count: u64) -> Self {
        Self::units(count.saturating_mul(1 << 20))
    }

    fn capped(milli: u128) -> Self {
        Self {
            milli: milli.min(MAX_MILLI),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self::capped(self.milli + other.milli)
    }

    /// Subtracts, saturating at zero.
    pub fn minus(self, other: Self) -> Self {
        Self::capped(self.milli.saturating_sub(other.milli))
    }

    /// Rounds down to a multiple of `units`.
    pub fn floor_to(self, units: u64) -> Self {
        let step = u128::from(units.max(1)) * 1000;
        Self::capped(self.milli / step * step)
    }

    pub fn as_f64(self) -> f64 {
        self.milli as f64 / 1000.0
    }
}

impl FromStr for Quantity {
    type Err = ParseQuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match parse_milli(text) {
            Some(milli) => Ok(Self { milli }),
            None => Err(ParseQuantityError::NotQuantity(text.to_owned())),
        }
    }
}

/// The quantity in thousandths, or `None` if the text is malformed or the quantity is too large.
fn parse_milli(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let suffix_start = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(suffix_start.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));

    // The result is `digits` times ten to the power of `exponent`, which keeps it exact.
    let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let mut exponent = 3 - i64::try_from(fraction.len()).ok()?;

    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        digits = digits.checked_mul(1 << (10 * (index + 1)))?;
    } else if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        // The suffixes start at nano, and each is a thousand times the one before.
        exponent += 3 * i64::try_from(index).ok()? - 9;
    } else {
        let written_exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        exponent += i64::from(written_exponent);
    }

    let magnitude = u32::try_from(exponent.unsigned_abs()).ok()?;
    let scale = 10u128.checked_pow(magnitude)?;
    let milli = if exponent < 0 {
        digits.div_ceil(scale)
    } else {
        digits.checked_mul(scale)?
    };
    (milli <= MAX_MILLI).then_some(milli)
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.milli.is_multiple_of(1000) {
            return write!(f, "{}m", self.milli);
        }

        let mut count = self.milli / 1000;
        let mut suffix = "";
        for larger_suffix in BINARY_SUFFIXES {
            if count == 0 || !count.is_multiple_of(1024) {
                break;
            }
            count /= 1024;
            suffix = larger_suffix;
        }
        write!(f, "{count}{suffix}")
    }
}

/// A quantity, or a percentage of a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Amount {
    Fixed(Quantity),
    #[display("{}%", f64::from(*_0) / 10_000.0)]
    PartsPerMillion(u32),
}

impl Amount {
    pub const fn permille(count: u32) -> Self {
        Self::PartsPerMillion(count * 1000)
    }

    /// `part` as a percentage of `whole`, rounded up and at most 100 %.
    pub fn share(part: Quantity, whole: Quantity) -> Self {
        let parts = (part.milli * u128::from(MILLION)).div_ceil(whole.milli.max(1));
        Self::PartsPerMillion(parts.min(MILLION.into()) as u32)
    }

    /// This amount of `whole`. It is rounded up, because amounts are always subtracted from a capacity.
    pub fn of(self, whole: Quantity) -> Quantity {
        match self {
            Self::Fixed(quantity) => quantity,
            Self::PartsPerMillion(parts) => {
                let units = (whole.milli * u128::from(parts)).div_ceil(u128::from(MILLION) * 1000);
                Quantity::capped(units * 1000)
            }
        }
    }
}

impl FromStr for Amount {
    type Err = ParseQuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some(number) = text.strip_suffix('%') else {
            return text.parse().map(Self::Fixed);
        };

        match number.trim_end().parse::<f64>() {
            Ok(percent) if (0.0..=100.0).contains(&percent) => {
                Ok(Self::PartsPerMillion((percent * 10_000.0).round() as u32))
            }
            _ => Err(ParseQuantityError::NotPercentage(text.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_reads_as_kubernetes_reads_it() {
        for (text, canonical) in [
            ("250m", "250m"),
            ("0.25", "250m"),
            (".5", "500m"),
            ("5.", "5"),
            ("+2", "2"),
            ("1.5Gi", "1536Mi"),
            ("524288k", "500Mi"),
            ("1G", "1000000000"),
            ("1e3", "1000"),
            ("1E-2", "10m"),
            ("1E", "976562500000000Ki"),
            ("1n", "1m"),
            ("0", "0"),
        ] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "", ".", "-1", "1 Gi", "1GB", "1gi", "1K", "1.2.3", "Mi", "9Ei", "1e99", "1e",
        ] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
        for text in ["101%", "-1%", "NaN%", "%"] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn printing_and_parsing_agree(milli in 0..=MAX_MILLI, shift in 0..64u32) {
            let quantity = Quantity { milli: milli >> shift };
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }

        #[test]
        fn whatever_parses_is_within_the_cap(text in "[-+0-9.eEKMGimn%]{0,45}|.{0,8}") {
            if let Ok(amount) = text.parse::<Amount>() {
                prop_assert!(amount.of(Quantity::units(u64::MAX)).milli <= MAX_MILLI);
                prop_assert_eq!(amount.to_string().parse(), Ok(amount));
            }
        }
    }
}
