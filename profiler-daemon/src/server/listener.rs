//! The socket's file.

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::net::{UnixListener, UnixStream};

/// Removes the socket when dropped.
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// Anyone may connect. What each sees follows from their credentials.
    pub fn bind(path: &Path) -> Result<Self> {
        let shown = path.display();
        if let Ok(existing) = fs::symlink_metadata(path) {
            if !existing.file_type().is_socket() {
                bail!("{shown} exists and is not a socket: choose another path with --socket");
            } else if std::os::unix::net::UnixStream::connect(path).is_ok() {
                bail!(
                    "another daemon is listening on {shown}: stop it, or choose another path with --socket"
                );
            }
            _ = fs::remove_file(path);
        }
        let bind = || {
            path.parent().map_or(Ok(()), |folder| {
                fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)
            })?;
            let socket = UnixListener::bind(path)?;
            fs::set_permissions(path, fs::Permissions::from_mode(0o666)).map(|()| socket)
        };
        let socket = bind().with_context(|| {
            format!("cannot listen on {shown} (choose another path with --socket)")
        })?;
        Ok(Self { socket, path: path.into() })
    }

    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => return stream,
                // Out of descriptors, most likely. Trying again at once would spin.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
