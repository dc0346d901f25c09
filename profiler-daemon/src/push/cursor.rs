//! How far a backend has been served, kept in the data folder as `push-HASH.json`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Backend;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format_version: u32,
    /// Seconds since 1970.
    done_until: i64,
}

pub struct Cursor(PathBuf);

impl Cursor {
    pub fn new(folder: &Path, backend: &Backend) -> Self {
        let hash = blake3::hash(backend.to_string().as_bytes()).to_hex();
        Self(folder.join(format!("push-{}.json", &hash[..16])))
    }

    /// `Ok(None)` for a backend that is new.
    pub fn load(&self) -> io::Result<Option<i64>> {
        match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => match serde_json::from_slice(&bytes?)? {
                Stored { format_version: FORMAT_VERSION, done_until } => Ok(Some(done_until)),
                _ => Err(io::Error::other("it is of a newer format")),
            },
        }
    }

    pub fn save(&self, done_until: i64) -> io::Result<()> {
        let unfinished = self.0.with_extension("unfinished");
        fs::write(
            &unfinished,
            serde_json::to_vec(&Stored { format_version: FORMAT_VERSION, done_until })?,
        )?;
        fs::rename(unfinished, &self.0)
    }
}
