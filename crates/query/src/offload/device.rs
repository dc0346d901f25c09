//! What a loop might be moved to.

use profiler_profile::{
    machine::{DRAM, Machine, Peak},
    text,
};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

const MIB: f64 = (1 << 20) as f64;
const SHIPPED: [(&str, &str); 3] = [
    ("a100", include_str!("devices/a100.toml")),
    ("h100", include_str!("devices/h100.toml")),
    ("mi300x", include_str!("devices/mi300x.toml")),
];
/// All CPUs of the machine that the pack was made on, with their widest vectors.
const HOST: &str = "host";

#[derive(Clone, Copy, Debug, Serialize, Deserialize, TS)]
#[serde(try_from = "f64")]
pub struct Positive(pub f64);

impl TryFrom<f64> for Positive {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        (1e-9..1e15).contains(&value).then_some(Self(value)).ok_or("it must be a number above 0")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub name: String,
    /// The iterations that it needs at once to be full.
    pub threads: Positive,
    pub double_gflops: Positive,
    pub single_gflops: Positive,
    pub memory_gb_per_second: Positive,
    /// Without it, the device uses the host's memory.
    pub link_gb_per_second: Option<Positive>,
    pub launch_microseconds: Option<Positive>,
    #[serde(default, rename = "cache")]
    pub caches: Vec<Cache>,
}

/// All the caches of one level together.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[serde(deny_unknown_fields)]
#[ts(rename = "DeviceCache")]
pub struct Cache {
    pub mib: Positive,
    pub gb_per_second: Positive,
}

impl Device {
    pub fn names() -> impl Iterator<Item = &'static str> {
        SHIPPED.into_iter().map(|(name, _)| name).chain([HOST])
    }

    /// On failure, returns the line and the cause.
    pub fn parse(text: &str) -> Result<Self, (usize, String)> {
        toml::from_str(text).map_err(|error| {
            (text::line_at(text, error.span().map_or(0, |it| it.start)), error.message().into())
        })
    }

    pub(super) fn named(name: &str, machine: &Machine) -> Option<Self> {
        match SHIPPED.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)) {
            Some((_, text)) => Self::parse(text).ok(),
            None => Self::of_host(machine).filter(|_| name.eq_ignore_ascii_case(HOST)),
        }
    }

    fn of_host(machine: &Machine) -> Option<Self> {
        let cpus = f64::from(machine.cpus);
        let roof = |name: &str| Some(Positive(machine.roof(name, cpus)? / 1e9));
        let peak = |is_double: bool| {
            Peak::ALL.into_iter().rev().find_map(|it| roof(&it.roof_name(is_double)))
        };
        let cache = |it: &profiler_profile::machine::Cache| {
            let mib = Positive(it.bytes as f64 / MIB * (cpus / f64::from(it.cpus.max(1))).max(1.0));
            Some(Cache { mib, gb_per_second: roof(&it.name)? })
        };
        Some(Self {
            name: machine.name.clone(),
            threads: Positive(cpus),
            double_gflops: peak(true)?,
            single_gflops: peak(false)?,
            memory_gb_per_second: roof(DRAM)?,
            link_gb_per_second: None,
            launch_microseconds: None,
            caches: machine.caches.iter().filter_map(cache).collect(),
        })
    }

    /// The bytes a second of its fastest level that holds so many.
    pub(super) fn bandwidth_for(&self, bytes: f64) -> f64 {
        let holding = self.caches.iter().filter(|it| bytes <= it.mib.0 * MIB);
        holding.map(|it| it.gb_per_second.0).fold(self.memory_gb_per_second.0, f64::max) * 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_device_is_refused_with_its_line() {
        SHIPPED.iter().for_each(|(_, text)| _ = Device::parse(text).unwrap());
        for (from, to, line, cause) in [
            ("= 9700", "= -1", 4, "above 0"),
            ("= 2039", "= \"fast\"", 6, "invalid type"),
            ("link_gb", "lnk_gb", 8, "unknown field"),
            ("mib = 40", "mib = nan", 19, "above 0"),
        ] {
            let error = Device::parse(&SHIPPED[0].1.replace(from, to)).unwrap_err();
            assert!(error.0 == line && error.1.contains(cause), "{error:?}");
        }
    }
}
