//! Users and groups by name.

use nix::unistd::{Group, User};
use profiler_analysis::query::Selection;

/// A user's ID, from a name or a number.
pub fn user_id(name: &str) -> Result<u32, String> {
    let by_name = || Some(User::from_name(name).ok()??.uid.as_raw());
    name.parse()
        .ok()
        .or_else(by_name)
        .ok_or(format!("there is no user {name:?}: give a name or a number"))
}

pub fn group_id(name: &str) -> Option<u32> {
    name.parse().ok().or_else(|| Some(Group::from_name(name).ok()??.gid.as_raw()))
}

/// Replaces the selection's user name with its number.
pub fn resolve(selection: &mut Selection) -> Result<(), String> {
    selection.user = selection.user.as_deref().map(user_id).transpose()?.map(|id| id.to_string());
    Ok(())
}
