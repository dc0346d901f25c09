//! What a cgroup's path says of its systemd unit and container.

use profiler_common::{CGROUP_LEVELS, CgroupName};

use crate::bytes::text;

const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
const CONTAINER_ID_LEN: usize = 64;

/// A path with more levels than the kernel program reads loses its outermost ones.
pub fn path(record: &CgroupName) -> String {
    let levels = record.names.iter().take((record.levels as usize).min(CGROUP_LEVELS));
    levels.rev().map(|name| format!("/{}", text(name))).collect()
}

/// The innermost unit, so that a user's services are not all `user@1000.service`.
pub fn unit(path: &str) -> Option<&str> {
    path.rsplit('/').find(|name| UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
}

/// The ID that Docker, Podman, containerd and CRI-O use, or the name of an LXC or nspawn container.
pub fn container(path: &str) -> Option<&str> {
    path.rsplit('/').find_map(|name| {
        // Podman's and CRI-O's monitor runs outside the container that it is named after.
        let name = Some(name).filter(|name| !name.contains("conmon"))?;
        let id = name.strip_suffix(".scope").unwrap_or(name).rsplit(['-', ':']).next()?;
        let is_id = id.len() == CONTAINER_ID_LEN && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let nspawn =
            name.strip_prefix("systemd-nspawn@").and_then(|it| it.strip_suffix(".service"));
        is_id.then_some(id).or(name.strip_prefix("lxc.payload.")).or(nspawn)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_units() {
        assert_eq!(unit("/system.slice/nginx.service/workers"), Some("nginx.service"));
        assert_eq!(
            unit("/user.slice/user-1000.slice/user@1000.service/app.slice/a.service"),
            Some("a.service")
        );
        assert_eq!(unit("/system.slice"), None);
    }

    #[test]
    fn finds_containers_of_each_runtime() {
        let id = "0123456789abcdef".repeat(4);
        for path in [
            format!("/docker/{id}"),
            format!("/system.slice/docker-{id}.scope"),
            format!("/machine.slice/libpod-{id}.scope/container"),
            format!("/kubepods.slice/kubepods-pod1.slice/cri-containerd-{id}.scope"),
            format!("/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{id}"),
        ] {
            assert_eq!(container(&path), Some(id.as_str()), "{path}");
        }
        assert_eq!(container("/lxc.payload.web/system.slice"), Some("web"));
        assert_eq!(container(&format!("/machine.slice/libpod-conmon-{id}.scope")), None);
        assert_eq!(container("/system.slice/docker.service"), None);
    }
}
