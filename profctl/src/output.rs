//! Where results go.

use std::{
    fs,
    fs::{File, Permissions},
    io,
    io::{BufWriter, IsTerminal, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
};
use tempfile::NamedTempFile;

use crate::failure::usage;

/// So much of a result is held back until it is complete. A pager then never keeps the daemon waiting for it.
const HELD_BYTES: usize = 64 << 20;

/// Opened before the work begins, so that a wrong path costs no recording. An existing file stays
/// as it is until the new one is complete.
pub enum Output {
    Standard,
    /// A device, a pipe, or a file in a folder that we may not write to.
    InPlace(File, PathBuf),
    Replacing(NamedTempFile, PathBuf),
}

pub fn print(text: &str) -> Result<()> {
    Output::Standard.write(text.as_bytes())
}

fn unwritable(path: &Path, error: &io::Error) -> anyhow::Error {
    let cause = error.to_string();
    // tempfile appends the name of its own file.
    let cause = cause.split(" at path ").next().unwrap_or_default();
    anyhow!("cannot write {}: {cause}; choose another --output", path.display())
}

/// The file that a link leads to, so that it can be replaced like any other. A link that stands for an open
/// descriptor, such as `/dev/stdout`, is left as it is: its holder would keep the old file.
fn linked_file(path: &Path) -> PathBuf {
    /// As in the kernel.
    const MAX_LINKS: usize = 40;
    let mut file = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&file) else { break };
        let folder = file.parent().unwrap_or(Path::new(""));
        if fs::canonicalize(folder).is_ok_and(|it| it.starts_with("/proc")) {
            return path.into();
        }
        file = folder.join(target);
    }
    file
}

/// Fails before a byte of the old contents is gone if the disk has no room for the new ones.
fn overwrite(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    let offset = file.stream_position().unwrap_or(0);
    match fallocate(&*file, FallocateFlags::KEEP_SIZE, offset, bytes.len() as u64) {
        Err(error @ (Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
        _ => file.write_all(bytes),
    }
}

/// Keeps the message about an output that fails.
struct Sink(Output, Option<anyhow::Error>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map(|()| bytes.len()).map_err(|error| {
            self.1 = Some(error);
            io::ErrorKind::Other.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output {
    pub fn open(path: Option<&Path>, is_binary: bool) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            let refusal =
                || usage("this format is binary: name a file with --output, or redirect it");
            return if is_binary && io::stdout().is_terminal() {
                Err(refusal())
            } else {
                Ok(Self::Standard)
            };
        };
        let existing = match File::options().write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => Some(other.map_err(|error| unwritable(path, &error))?),
        };
        let target = linked_file(path);
        let metadata = fs::symlink_metadata(&target).ok();
        let replacement = || {
            let folder =
                target.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
            let permissions =
                metadata.as_ref().map_or(Permissions::from_mode(0o666), fs::Metadata::permissions);
            let file = tempfile::Builder::new()
                .prefix(".profctl-")
                .permissions(permissions)
                .tempfile_in(folder);
            file.map(|file| Self::Replacing(file, target.clone()))
        };
        match existing {
            Some(file) if !metadata.as_ref().is_some_and(fs::Metadata::is_file) => {
                Ok(Self::InPlace(file, path.into()))
            }
            Some(file) => Ok(replacement().unwrap_or(Self::InPlace(file, path.into()))),
            None => replacement().map_err(|error| unwritable(path, &error)),
        }
    }

    pub fn write(mut self, bytes: &[u8]) -> Result<()> {
        self.append(bytes)?;
        self.finish()
    }

    /// For a result that is written as it is made.
    pub fn write_with<T>(self, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        let mut held = BufWriter::with_capacity(HELD_BYTES, Sink(self, None));
        let result = write(&mut held).and_then(|value| Ok(held.flush().map(|()| value)?));
        let (Sink(output, failure), _) = held.into_parts();
        let value = failure.map_or(result, Err)?;
        output.finish().map(|()| value)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Standard => {
                let result = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
                explained(result, Path::new("standard output"))
            }
            Self::InPlace(file, path) => explained(overwrite(file, bytes), path),
            Self::Replacing(file, path) => explained(file.write_all(bytes), path),
        }
    }

    /// A network's file system may tell only here that it is full.
    pub fn sync(&self) -> Result<()> {
        let Self::Replacing(file, path) = self else { return Ok(()) };
        match file.as_file().sync_data() {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => explained(result, path),
        }
    }

    /// Makes what was appended the file's contents.
    pub fn finish(self) -> Result<()> {
        self.sync()?;
        match self {
            Self::Standard => Ok(()),
            // Fails, harmlessly, on what is not a regular file.
            Self::InPlace(mut file, _) => {
                Ok(_ = file.stream_position().and_then(|end| file.set_len(end)))
            }
            Self::Replacing(file, path) => {
                explained(file.persist(&path).map(drop).map_err(io::Error::from), &path)
            }
        }
    }
}

fn explained(result: io::Result<()>, path: &Path) -> Result<()> {
    result.map_err(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe {
            error.into()
        } else {
            unwritable(path, &error)
        }
    })
}
