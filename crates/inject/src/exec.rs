//! Traces a thread through one `exec`, and starts the new program in the agent's bootstrap.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use profiler_agent::{EXEC_FAILED, Image, SIGNAL, message::Message};
use profiler_sys::{
    bytes::{c_string, read},
    proc::{self, Scanner},
    read_process_memory,
    trace::{self, Stop, Tracee},
};

use crate::{Obstacle, remote::memory_of};

pub const AGENT: &[u8] = include_bytes!("../agent/x86_64.bin");
const CODE_SEGMENT_OF_64_BITS: u64 = 0x33;
/// With less, the pool could be what the program lacks.
const MIN_ADDRESS_SPACE: u64 = 512 << 20;

static IMAGES: AtomicU64 = AtomicU64::new(0);

/// The file that an agent's thread is about to run.
pub fn program_of(Message { tid, arguments: [folder, path], .. }: &Message) -> PathBuf {
    let mut bytes = [0; libc::PATH_MAX as usize + 1];
    _ = read_process_memory(*tid, *path, &mut bytes[..libc::PATH_MAX as usize]);
    let path = Path::new(OsStr::from_bytes(c_string(&bytes, 0).unwrap_or_default()));
    let start = match *folder as i32 {
        _ if path.is_absolute() => "root".into(),
        libc::AT_FDCWD => "cwd".into(),
        descriptor => format!("fd/{descriptor}"),
    };
    let mut whole = PathBuf::from(format!("/proc/{tid}/{start}"));
    whole.extend(path.strip_prefix("/").unwrap_or(path));
    whole
}

/// The kernel gives no privileges to a program that is traced at its `exec`.
fn gives_privileges(program: &Path) -> bool {
    fs::metadata(program).is_ok_and(|it| it.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
        || rustix::fs::getxattr(program, "security.capability", &mut [0_u8; 0]).is_ok()
}

/// The calling thread must go on with [`follow`], or end.
pub fn seize(tid: u32, program: &Path) -> Result<(), (Obstacle, Option<io::Error>)> {
    if gives_privileges(program) {
        return Err((Obstacle::Privileged, None));
    }
    Tracee(tid).seize().map_err(|error| (Obstacle::Untraceable, Some(error)))
}

/// Returns once the thread has been let go. It can be killed at any moment, and we then hear of that.
pub fn follow(pool_id: i32) -> Result<(), Obstacle> {
    while let Ok((tracee, stop)) = trace::wait() {
        let result = match stop {
            Stop::Executed => bootstrap(tracee, pool_id),
            Stop::Ended => Ok(()),
            Stop::Signal(SIGNAL) if tracee.signal_value().is_ok_and(|it| it == EXEC_FAILED) => {
                Ok(())
            }
            going_on => {
                _ = match going_on {
                    Stop::Signal(signal) => tracee.resume(signal),
                    Stop::Suspended => tracee.listen(),
                    _ => tracee.resume(0),
                };
                continue;
            }
        };
        _ = tracee.detach();
        return result;
    }
    Ok(())
}

/// The vDSO ends with padding, or with section headers that only debuggers read. So the program is unchanged until
/// its registers are set, and from then on needs no tracer.
fn bootstrap(tracee: Tracee, pool_id: i32) -> Result<(), Obstacle> {
    let Ok(mut registers) = tracee.registers() else { return Ok(()) };
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
    let memory = memory_of(tracee.0).map_err(|_| Obstacle::Unreadable)?;
    // In another namespace the pool's ID is of other memory.
    if registers.general.cs != CODE_SEGMENT_OF_64_BITS
        || namespace(&tracee.0.to_string()) != namespace("self")
    {
        return Err(Obstacle::Foreign);
    } else if proc::address_space_limit(tracee.0).is_some_and(|it| it < MIN_ADDRESS_SPACE) {
        return Err(Obstacle::SmallAddressSpace);
    }
    let image: Image = read(AGENT, 0).ok_or(Obstacle::Unhookable)?;
    let code = &AGENT[image.bootstrap as usize..][..image.bootstrap_len as usize];
    let regions = Scanner::default().regions(tracee.0);
    let vdso = regions.iter().find(|it| it.path.as_os_str() == "[vdso]");
    let start = vdso.ok_or(Obstacle::Unhookable)?.end - code.len() as u64;
    memory.write_all_at(code, start).map_err(|_| Obstacle::Unhookable)?;

    let general = &mut registers.general;
    general.r13 = 1 + IMAGES.fetch_add(1, Ordering::Relaxed);
    (general.rdi, general.r12, general.ip) = (pool_id as u64, general.ip, start);
    _ = tracee.set_registers(&registers);
    Ok(())
}
