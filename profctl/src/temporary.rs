//! Where samples wait: in `$TMPDIR`, and in other places when that is full.

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// The second is memory, and so comes last.
const SPARE_PLACES: [&str; 2] = ["/var/tmp", "/dev/shm"];
/// A place with less room is passed over.
const MIN_ROOM: u64 = 1 << 20;

/// Dropping it deletes the folders.
pub struct Folders(Arc<Mutex<Made>>);

struct Made {
    untried: std::vec::IntoIter<PathBuf>,
    folders: Vec<TempDir>,
}

fn places() -> Vec<PathBuf> {
    [env::temp_dir()].into_iter().chain(SPARE_PLACES.map(PathBuf::from)).collect()
}

fn has_room(place: &Path) -> bool {
    // Some file systems do not tell their size.
    rustix::fs::statvfs(place)
        .is_ok_and(|it| it.f_blocks == 0 || it.f_bavail.saturating_mul(it.f_frsize) >= MIN_ROOM)
}

fn next_folder(made: &Mutex<Made>) -> Option<PathBuf> {
    let Made { untried, folders } = &mut *made.lock().unwrap_or_else(PoisonError::into_inner);
    let make = |place| tempfile::Builder::new().prefix("profctl-").tempdir_in(place).ok();
    folders.push(untried.filter(|place| has_room(place)).find_map(make)?);
    folders.last().map(|it| it.path().into())
}

impl Folders {
    /// With the path of the first.
    pub fn new() -> Result<(Self, PathBuf)> {
        let made = Mutex::new(Made { untried: places().into_iter(), folders: Vec::new() });
        let (usual, others) = (env::temp_dir(), SPARE_PLACES.join(" or "));
        let first = next_folder(&made).with_context(|| {
            format!(
                "there is no room for the samples in {}, nor in {others}: set TMPDIR",
                usual.display()
            )
        })?;
        if first.parent() != std::path::absolute(&usual).ok().as_deref() {
            log::info!(
                "{} cannot be written, so samples wait in {}",
                usual.display(),
                first.display()
            );
        }
        Ok((Self(Arc::new(made)), first))
    }

    /// Makes a folder in the next place that has room.
    pub fn spares(&self) -> impl Fn() -> Option<PathBuf> + Send + Sync + use<> {
        let made = Arc::downgrade(&self.0);
        move || next_folder(&*made.upgrade()?)
    }
}

/// Keeps a recording that could not be written where it belongs. Returns where.
pub fn rescue(recording: &[u8]) -> Option<PathBuf> {
    places().into_iter().find_map(|place| {
        let mut file =
            tempfile::Builder::new().prefix("profctl-").suffix(".pb").tempfile_in(place).ok()?;
        file.write_all(recording).and_then(|()| file.as_file().sync_data()).ok()?;
        file.keep().ok().map(|(_, path)| path)
    })
}
