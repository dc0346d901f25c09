//! Starts the helper process and talks to it.

use std::{
    fs,
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::{
            fs::{PermissionsExt, symlink},
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use profiler_profile::{code::FunctionCode, text};
use tempfile::TempDir;

use crate::{
    debug_files::{Files, build_id_path},
    helper, protocol,
    protocol::{ALT_FILE_FD, FileKind, FindUnit, Found, Names, Reply, Request, Target},
};

/// The most time that the helper gets for one request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Helper {
    child: Child,
    socket: UnixStream,
    memory_limit: u64,
}

impl Helper {
    pub fn spawn(memory_limit: u64) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        socket.set_write_timeout(Some(REQUEST_TIMEOUT))?;
        // In a group of its own, it survives the Ctrl-C that ends a recording.
        let child = Command::new("/proc/self/exe")
            .arg0(helper::PROGRAM_NAME)
            .arg(memory_limit.to_string())
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(if log::log_enabled!(log::Level::Debug) {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .spawn()?;
        Ok(Self { child, socket, memory_limit })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The returned folder must exist until the first reply for this session has come.
    pub fn open(
        &mut self,
        session: u64,
        files: &Files,
        use_dwarf: bool,
    ) -> io::Result<Option<TempDir>> {
        let all = [
            (FileKind::Binary, &files.binary),
            (FileKind::Debug, &files.debug),
            (FileKind::Alt, &files.alt),
            (FileKind::Package, &files.package),
        ];
        let readable =
            all.into_iter().filter_map(|(kind, file)| Some((kind, file.as_ref()?.reader().ok()?)));
        let (kinds, readers): (Vec<FileKind>, Vec<File>) = readable.unzip();
        let folder = files.alt.as_ref().and_then(|_| lay_out_alt_file(&files.alt_build_id).ok());
        let layout = folder.as_ref().map(|folder| folder.path().into());
        protocol::send(
            &self.socket,
            &Request::Open { session, kinds, use_dwarf, layout },
            &readers,
        )?;
        Ok(folder)
    }

    pub fn close(&mut self, session: u64) -> io::Result<()> {
        protocol::send(&self.socket, &Request::Close { session }, &[])
    }

    pub fn name(
        &mut self,
        session: u64,
        targets: &[Target],
        find_unit: FindUnit<'_>,
    ) -> io::Result<Names> {
        match self.ask(&Request::Name { session, targets: targets.into() }, find_unit)? {
            Reply::Named(names) if names.is_valid_for(targets.len()) => Ok(names),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub fn code(
        &mut self,
        session: u64,
        addresses: &[u64],
        find_unit: FindUnit<'_>,
    ) -> io::Result<Vec<FunctionCode>> {
        match self.ask(&Request::Code { session, addresses: addresses.into() }, find_unit)? {
            Reply::Code(functions) => Ok(functions),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub fn find(&mut self, session: u64, name: &str, reads_dwarf: bool) -> io::Result<Found> {
        match self.ask(&Request::Find { session, name: name.into(), reads_dwarf }, &|_| None)? {
            Reply::Found(found) => Ok(found),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    fn ask(&mut self, request: &Request, find_unit: FindUnit<'_>) -> io::Result<Reply> {
        protocol::send(&self.socket, request, &[])?;
        let began = Instant::now();
        while began.elapsed() < REQUEST_TIMEOUT {
            match protocol::receive(&self.socket)?.0 {
                Reply::NeedUnit(path) => {
                    protocol::send(&self.socket, &Request::Unit, find_unit(&path).as_slice())?
                }
                reply => return Ok(reply),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// Ends the helper, and says why a request failed with `error`.
    pub fn explain_failure(mut self, error: &io::Error) -> String {
        if matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock) {
            return format!("the helper took more than {} s", REQUEST_TIMEOUT.as_secs());
        }
        _ = self.child.kill();
        match self.child.wait().map(|status| (status.signal(), status)) {
            Ok((Some(libc::SIGABRT), _)) => {
                format!(
                    "the helper needs more than its {} of memory",
                    text::bytes(self.memory_limit as f64)
                )
            }
            Ok((Some(libc::SIGBUS), _)) => "a file was cut short while it was read".into(),
            Ok((_, status)) => format!("the helper failed ({status})"),
            Err(_) => format!("the helper failed ({error})"),
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Closing the socket ends it even if this process may not signal it.
        _ = self.socket.shutdown(std::net::Shutdown::Both);
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// blazesym finds a dwz file only by path, and looks under `.build-id` first.
fn lay_out_alt_file(build_id: &[u8]) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("profiler-symbols-").tempdir()?;
    let link = folder.path().join(build_id_path(build_id).ok_or(io::ErrorKind::InvalidInput)?);
    link.parent().map_or(Ok(()), fs::create_dir_all)?;
    for parent in link.ancestors().skip(1).take_while(|it| it.starts_with(folder.path())) {
        fs::set_permissions(parent, fs::Permissions::from_mode(0o711))?;
    }
    symlink(format!("/proc/self/fd/{ALT_FILE_FD}"), link)?;
    Ok(folder)
}
