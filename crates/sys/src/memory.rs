//! Reads another process's memory. Nothing is stopped or signalled, but a read can block like a file
//! that is mapped there.

use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, MetadataExt},
};

use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

use crate::stand_in;

/// The memory of one run of one program. It never becomes that of a later `exec` or owner of the PID.
pub struct ProcessMemory {
    pid: u32,
    file: File,
}

impl ProcessMemory {
    /// Fails unless `user`, if there is one, could read it too. A process that was sampled as theirs may
    /// since have become a setuid program.
    pub fn open(pid: u32, user: Option<u32>) -> io::Result<Self> {
        let file = File::open(format!("/proc/{pid}/mem"))?;
        let owner = std::fs::metadata(format!("/proc/{pid}/mem"))?.uid();
        if user.is_some_and(|user| user != owner) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self { pid, file })
    }

    /// Returns how many bytes could be read. That is 0 once the program has ended, and an unmapped
    /// address is an error.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        match stand_in::current() {
            Some(stand_in) => stand_in.read(address, buffer),
            None => self.file.read_at(buffer, address),
        }
    }

    /// Whether each address still holds its word. It takes one system call, which goes by the PID.
    pub fn holds(&self, expected: &[(u64, u64)]) -> bool {
        if let Some(stand_in) = stand_in::current() {
            return expected.iter().all(|(address, word)| {
                let mut found = [0; 8];
                stand_in.read(*address, &mut found).is_ok() && found == word.to_ne_bytes()
            });
        }
        let word = |(address, _): &(u64, u64)| RemoteIoVec { base: *address as usize, len: 8 };
        let remote: Vec<RemoteIoVec> = expected.iter().map(word).collect();
        let mut found = vec![0_u64; expected.len()];
        let buffer = io::IoSliceMut::new(bytemuck::cast_slice_mut(&mut found));
        let read = process_vm_readv(Pid::from_raw(self.pid.cast_signed()), &mut [buffer], &remote);
        read == Ok(8 * expected.len()) && found.iter().eq(expected.iter().map(|(_, word)| word))
    }
}
