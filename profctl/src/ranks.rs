//! Keeps the recorders of one node's MPI ranks in step between the two runs of `--counts`.
//!
//! The node's PMIx server, which introduces the ranks to each other, takes a rank that disconnects out of every
//! collective call that is under way. So if one rank calls `MPI_Init` again while another is still in `MPI_Finalize`,
//! it never learns that one's address, and aborts the job.

use std::{fs::File, time::Duration};

use anyhow::Result;

use crate::{relay::Relay, waiting::Signals};

/// Ranks leave `MPI_Finalize` together. One that takes longer is at other work, and no longer connected.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// A shared lock on the server's folder, which each recorder holds during its first run.
pub struct FirstRunLock(File);

impl FirstRunLock {
    /// There is none unless a launcher with a PMIx server started this process.
    pub fn take() -> Option<Self> {
        let folder = File::open(std::env::var_os("PMIX_SERVER_TMPDIR")?).ok()?;
        folder.try_lock_shared().ok().map(|()| Self(folder))
    }

    /// Waits until the other ranks' first runs have ended too.
    pub fn wait_for_others(self, relay: &Relay) -> Result<()> {
        self.0.unlock()?;
        let is_over = || self.0.try_lock().is_ok() || relay.was_interrupted(None);
        Signals::catch()?.wait(Some(MAX_WAIT), is_over);
        Ok(())
    }
}
