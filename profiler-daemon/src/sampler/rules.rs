//! Which units, cgroups and users are profiled.

use profiler_analysis::query::{is_within_cgroup, unit_matches};
use serde::{Deserialize, Deserializer, de::Error};

use crate::users::user_id;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// If it names anything, only what it matches is profiled.
    pub include: RuleSet,
    pub exclude: RuleSet,
}

/// Matches a process that any of its entries matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleSet {
    units: Vec<String>,
    cgroups: Vec<String>,
    users: Vec<User>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct User(u32);

impl<'de> Deserialize<'de> for User {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a user's name or number")]
        enum Written {
            Number(u32),
            Name(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(id) => Ok(Self(id)),
            Written::Name(name) => user_id(&name).map(Self).map_err(D::Error::custom),
        }
    }
}

impl RuleSet {
    fn matches(&self, uid: u32, cgroup: &str) -> bool {
        self.users.contains(&User(uid))
            || self.cgroups.iter().any(|ancestor| is_within_cgroup(cgroup, ancestor))
            || self.units.iter().any(|unit| unit_matches(None, Some(cgroup), unit))
    }
}

impl Rules {
    pub fn admit(&self, uid: u32, cgroup: &str) -> bool {
        let is_included = self.include == RuleSet::default() || self.include.matches(uid, cgroup);
        is_included && !self.exclude.matches(uid, cgroup)
    }
}
