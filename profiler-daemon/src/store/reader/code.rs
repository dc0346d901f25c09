//! Finds the code of functions in history: in the segments, or else in the binary.

use std::{collections::HashMap, path::PathBuf, time::Instant};

use profiler_analysis::{code::FunctionCode, profile::Module};

use crate::{
    bytes::hex,
    sample::ModuleInfo,
    store::{format, segment},
    symbolize::Symbolizer,
};

/// Where the modules of a profile came from.
#[derive(Default)]
pub struct Origins {
    modules: HashMap<(String, String), (ModuleInfo, Vec<Place>)>,
    /// The end of the last window that was read, in seconds since 1970.
    pub reached: i64,
}

/// A segment, and a module's ID in it.
type Place = (PathBuf, u32);

impl Origins {
    pub(super) fn note(&mut self, info: &ModuleInfo, segment: PathBuf, id: u32) {
        if let Some(hash) = info.content_hash {
            self.modules
                .entry((info.path.clone(), hex(&hash)))
                .or_insert_with(|| (info.clone(), Vec::new()))
                .1
                .push((segment, id));
        }
    }

    pub fn code(
        &self,
        module: &Module,
        addresses: &[u64],
        symbolizer: &Symbolizer,
        deadline: Instant,
    ) -> Result<Vec<FunctionCode>, String> {
        let Some((info, places)) =
            self.modules.get(&(module.path.clone(), module.content_hash.clone()))
        else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        for (path, id) in places {
            let stored = || {
                let connection = segment::open(path).ok()?;
                let mut statement =
                    connection.prepare("SELECT data FROM code WHERE module = ?").ok()?;
                let blobs = statement.query_map([id], |row| row.get::<_, Vec<u8>>(0)).ok()?;
                Some(
                    blobs
                        .flatten()
                        .filter_map(|blob| format::decode::<FunctionCode>(&blob).ok())
                        .collect::<Vec<_>>(),
                )
            };
            found.extend(
                stored()
                    .into_iter()
                    .flatten()
                    .filter(|code| addresses.iter().any(|it| code.contains(*it))),
            );
        }
        // Code that was stored before debug information came is read again, if that is possible.
        let is_stored = |address: &u64| {
            found.iter().any(|code| {
                code.contains(*address) && code.functions.iter().any(|it| !it.file.is_empty())
            })
        };
        let missing: Vec<u64> =
            addresses.iter().copied().filter(|address| !is_stored(address)).collect();
        if !missing.is_empty() {
            found.extend(symbolizer.wait_for_code(info.clone(), None, missing, deadline));
        }
        if found.is_empty() {
            return Err(format!(
                "{} has changed or is gone, and history keeps the code only of hot functions",
                module.path
            ));
        }
        Ok(found)
    }
}
