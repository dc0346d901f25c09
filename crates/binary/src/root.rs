//! The root folder of a process, in which its paths are resolved.

use std::{
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, Statx};

use crate::{
    holders::{Holder, Holders},
    mounts,
};

/// The root folder of a process. The daemon's own is `Root::default()`.
#[derive(Clone, Debug, Default)]
pub struct Root {
    folder: Folder,
    /// The threads on whose behalf its files are opened, if there are any.
    pub(crate) holders: Option<Arc<Holders>>,
}

#[derive(Clone, Debug, Default)]
enum Folder {
    #[default]
    Own,
    Held(Arc<OwnedFd>),
    /// It is on a removable mount, and so is opened anew for each use: through a holder, or else at its path.
    Released {
        id: FolderId,
        path: Arc<Path>,
    },
}

/// A mount, a device and an inode. The first two are reused once they are free.
type FolderId = (u64, u64, u64);

fn folder_id(stat: Statx) -> FolderId {
    (stat.stx_mnt_id, mounts::device_of(&stat), stat.stx_ino)
}

static OWN: LazyLock<Option<FolderId>> = LazyLock::new(|| mounts::stat(CWD, "/").map(folder_id));

pub(crate) fn open_path(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path.as_ref(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

pub(crate) fn is_own_device(device: u64) -> bool {
    OWN.is_some_and(|(_, own, _)| own == device)
}

fn link_of(tid: u32) -> PathBuf {
    Holder { tid, range: None }.link()
}

impl Root {
    pub fn of_thread(tid: u32) -> Option<Self> {
        let folder = open_path(link_of(tid)).ok()?;
        let folder = match mounts::stat(&folder, "").map(folder_id) {
            id if id == *OWN => Folder::Own,
            Some(id) if !mounts::may_hold(id.0) => {
                Folder::Released { id, path: std::fs::read_link(link_of(tid)).ok()?.into() }
            }
            _ => Folder::Held(Arc::new(folder)),
        };
        Some(Self { folder, holders: None }.held_by(Holder { tid, range: None }))
    }

    pub(crate) fn held_by(self, holder: Holder) -> Self {
        Self { holders: Some(Arc::new(Holders::new(holder))), ..self }
    }

    pub fn is_own(&self) -> bool {
        matches!(self.folder, Folder::Own)
    }

    pub(crate) fn is_released(&self) -> bool {
        matches!(self.folder, Folder::Released { .. })
    }

    /// A path descriptor. Neither `..` nor a symbolic link leads out of the root.
    pub(crate) fn resolve(&self, path: &Path, extra: ResolveFlags) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let inside = |root: &OwnedFd| {
            let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS | extra;
            Ok(rustix::fs::openat2(root, path, flags, Mode::empty(), resolve)?)
        };
        match &self.folder {
            // Recording without eBPF works on kernels that have no `openat2`.
            Folder::Own if extra.is_empty() => open_path(path),
            Folder::Own => Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), extra)?),
            Folder::Held(root) => inside(root),
            Folder::Released { id, path } => inside(&self.find_again(*id, path)?),
        }
    }

    fn find_again(&self, id: FolderId, path: &Path) -> io::Result<OwnedFd> {
        let holders = self.holders.iter().flat_map(|it| it.all());
        let paths = holders.map(|it| link_of(it.tid)).chain([path.into()]);
        paths
            .filter_map(|path| open_path(path).ok())
            .find(|folder| mounts::stat(folder, "").map(folder_id) == Some(id))
            .ok_or(io::ErrorKind::NotFound.into())
    }
}
