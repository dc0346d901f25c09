//! Copies a binary that only its process's user may open, and not root: one on a FUSE mount, as of AppImage or Apptainer.
//!
//! A child process does that. A thread that became the user could be signalled by them, and take the daemon with it.
//! The child gets the file as its standard input, the copy as its output, and the user namespace as its error stream.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::{Arc, Mutex, PoisonError, Weak, atomic::AtomicU64},
    time::{Duration, Instant},
};

use profiler_sys::{self as sys, proc::FileId};
use rustix::{
    process::{Gid, Uid},
    thread::{self, LinkNameSpaceType},
};

use crate::{PrivateCopy, holders::Holder};

const PROGRAM_NAME: &str = "profiler-copy";
/// For all copies together. They are in memory for as long as a process maps them.
const MAX_BYTES: u64 = 256 << 20;
const COPY_TIMEOUT: Duration = Duration::from_secs(8);
const TOO_LARGE: i32 = 2;

static BYTES: AtomicU64 = AtomicU64::new(0);
/// By file and user. It is locked during a copy, so the ranks of a job share one.
type Copies = Vec<((FileId, u32), Weak<PrivateCopy>)>;
static COPIES: Mutex<Copies> = Mutex::new(Vec::new());

/// `handle` is a path descriptor of the file `id`, which `holder` has mapped. Also returns its user.
pub(crate) fn copy(
    holder: Holder,
    id: FileId,
    handle: OwnedFd,
) -> io::Result<(Arc<PrivateCopy>, u32)> {
    let tid = holder.tid;
    let status = sys::proc::status(tid).ok_or(io::ErrorKind::NotFound)?;
    let mut copies = COPIES.lock().unwrap_or_else(PoisonError::into_inner);
    copies.retain(|(_, copy)| copy.strong_count() > 0);
    let key = (id, status.ruid);
    if let Some(known) = copies.iter().find(|it| it.0 == key).and_then(|it| it.1.upgrade()) {
        return Ok((known, status.ruid));
    }
    let (file, room) = (sys::copy_to_memory(io::empty())?, PrivateCopy::room(&BYTES, MAX_BYTES));
    let mut child = Command::new("/proc/self/exe")
        .arg0(PROGRAM_NAME)
        .args([status.ruid.into(), status.rgid.into(), room].map(|it: u64| it.to_string()))
        .env_clear()
        .current_dir("/")
        .stdin(handle)
        .stdout(file.try_clone()?)
        .stderr(File::open(format!("/proc/{tid}/ns/user"))?)
        .spawn()?;
    let began = Instant::now();
    // Once the program has ended, the child must not keep its mount busy.
    let is_wanted = || began.elapsed() < COPY_TIMEOUT && holder.is_there();
    while child.try_wait()?.is_none() && is_wanted() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let status_of_child = child.try_wait()?;
    // It may be stuck in the file system, which must not keep the others waiting.
    _ = child.kill();
    _ = std::thread::Builder::new().spawn(move || child.wait());
    let cause = match status_of_child.map(|it| it.code()) {
        Some(Some(0)) => {
            let copy = Arc::new(PrivateCopy::counted(file, &BYTES)?);
            copies.push((key, Arc::downgrade(&copy)));
            return Ok((copy, status.ruid));
        }
        Some(Some(TOO_LARGE)) => "only its user may open it, and there is no room for a copy of it",
        Some(_) => "not even its user could open it",
        None if !holder.is_there() => "its program ended before it could be copied from its mount",
        None => "its file system is too slow",
    };
    Err(io::Error::other(cause))
}

/// In that child, this call does not return.
pub fn run_if_asked() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| name == PROGRAM_NAME) {
        let mut number = || arguments.next().and_then(|it| it.to_str()?.parse().ok()).unwrap_or(0);
        std::process::exit(match run(number() as u32, number() as u32, number()) {
            Ok(true) => 0,
            Ok(false) => TOO_LARGE,
            Err(_) => 1,
        });
    }
}

/// Returns whether all of the file has fitted.
fn run(user: u32, group: u32, room: u64) -> io::Result<bool> {
    let (uid, gid) = (Uid::from_raw(user), Gid::from_raw(group));
    _ = thread::set_thread_groups(&[]);
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    // This fails if it is ours already.
    _ = thread::move_into_link_name_space(io::stderr().as_fd(), Some(LinkNameSpaceType::User));
    let file = File::open(sys::fd_path(&io::stdin()))?;
    let mut copy = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    Ok(file.metadata()?.len() <= room && io::copy(&mut file.take(room + 1), &mut copy)? <= room)
}
