//! Numbers with units, and URLs, as people write them.

use std::{str::FromStr, time::Duration};

use profiler_profile::time::parse_duration;
use serde::Deserialize;

/// Samples a second on each CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Frequency(pub u32);

impl TryFrom<i64> for Frequency {
    type Error = String;

    fn try_from(hertz: i64) -> Result<Self, String> {
        match hertz {
            1..=10_000 => Ok(Self(hertz as u32)),
            _ => Err(format!("the frequency is from 1 to 10000 Hz, not {hertz}")),
        }
    }
}

impl FromStr for Frequency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<i64>()
            .map_err(|_| "the frequency is a whole number of samples a second".to_owned())?
            .try_into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Age(pub Duration);

impl TryFrom<String> for Age {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let age = parse_duration(&text).map_err(|error| error.to_string())?;
        if age >= Duration::from_secs(10) {
            Ok(Self(age))
        } else {
            Err(format!("{text:?} is less than one window of 10s"))
        }
    }
}

/// A fraction, written as a percentage.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Percent(pub f64);

impl TryFrom<String> for Percent {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        (number
            .filter(|number| *number > 0.0 && *number <= 100.0)
            .map(|number: f64| Self(number / 100.0)))
        .ok_or_else(|| format!("{text:?} is not a percentage above 0: write it like \"0.5%\""))
    }
}

/// The share of the machine's CPU time that the daemon may take.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum CpuBudget {
    /// A higher frequency is a wish for more work, so this grows with it.
    Auto,
    Fixed(Percent),
}

impl CpuBudget {
    const AUTO_SHARE: f64 = 0.03;
    const AUTO_HERTZ: f64 = 49.0;

    pub fn share_at(self, Frequency(hertz): Frequency) -> f64 {
        match self {
            Self::Auto => {
                (Self::AUTO_SHARE * (f64::from(hertz) / Self::AUTO_HERTZ).max(1.0)).min(1.0)
            }
            Self::Fixed(Percent(share)) => share,
        }
    }
}

impl TryFrom<String> for CpuBudget {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "auto" { Ok(Self::Auto) } else { Percent::try_from(text).map(Self::Fixed) }
    }
}

/// Bytes, written with a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.trim().to_lowercase();
        let power = ["k", "m", "g", "t"]
            .iter()
            .zip(1..)
            .find_map(|(prefix, power)| Some((unit.strip_prefix(prefix)?, power)));
        let scale = match power {
            Some(("" | "ib", power)) => Some(1024_f64.powi(power)),
            Some(("b", power)) => Some(1000_f64.powi(power)),
            _ => None,
        };
        match number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale) {
            Some(bytes) if bytes >= 100_000.0 => Ok(Self(bytes as u64)),
            Some(_) => Err(format!("{text:?} is too small: the least is 100 KB")),
            None => Err(format!("{text:?} is not a size: write it like \"500 MiB\" or \"2 GB\"")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Url(pub String);

impl TryFrom<String> for Url {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let uri = text.parse::<http::Uri>().ok();
        let is_valid = uri.is_some_and(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()
        });
        if is_valid {
            Ok(Self(text))
        } else {
            Err(format!("{text:?} is not an http:// or https:// URL"))
        }
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}
