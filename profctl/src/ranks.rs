//! Keeps the recorders of one node's MPI ranks in step under `--counts`.
//!
//! The node's PMIx server, which introduces the ranks to each other, takes a rank that disconnects out of every
//! collective call that is under way. So if one rank calls `MPI_Init` again while another is still in `MPI_Finalize`,
//! it never learns that one's address, and aborts the job. And once one recorder exits from a job that is being
//! stopped, the launcher kills the others, so all must have written their times by then.

use std::{fs::File, time::Duration};

use anyhow::Result;

use crate::waiting::Signals;

/// Ranks leave `MPI_Finalize` together. One that takes longer is at other work, and no longer connected.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// A shared lock on the server's folder, which each recorder holds until it has come to the barrier. Without a launcher
/// that has such a server, nobody is waited for.
pub struct Barrier(Option<File>);

impl Barrier {
    pub fn join() -> Self {
        let folder = std::env::var_os("PMIX_SERVER_TMPDIR").and_then(|it| File::open(it).ok());
        Self(folder.filter(|it| it.try_lock_shared().is_ok()))
    }

    /// Until the others have come too.
    pub fn wait(self) -> Result<()> {
        let Some(folder) = self.0 else { return Ok(()) };
        folder.unlock()?;
        Signals::catch()?.wait(Some(MAX_WAIT), || folder.try_lock().is_ok());
        Ok(())
    }
}
