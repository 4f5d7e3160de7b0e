//! Which container a sampled process is in, with no help from a runtime's or a cluster's API.

mod cgroup;
mod names;

use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use collector_common::counts::ProcessKey;
use lru::LruCache;

use self::cgroup::{ContainerId, Membership};
use crate::model::Container;
use crate::sys::proc_file;

const PROCESSES: NonZeroUsize = NonZeroUsize::new(1 << 13).unwrap();
const CONTAINERS: NonZeroUsize = NonZeroUsize::new(1 << 11).unwrap();
/// A container starts before its name is on disk, so we look again, ever less often.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(60);

pub struct Containers {
    /// Set whenever a container was found that only a living process could tell of.
    pub(crate) has_found: bool,
    proc_root: PathBuf,
    node_root: PathBuf,
    by_process: LruCache<(ProcessKey, u64), Option<Arc<Membership>>>,
    /// For a process that was gone before we could look: where others of its cgroup were.
    by_cgroup: LruCache<u64, Sighting>,
    named: LruCache<ContainerId, Named>,
}

struct Sighting {
    membership: Option<Arc<Membership>>,
    /// No other process of the cgroup needs a look.
    is_sure: bool,
}

struct Named {
    container: Arc<Container>,
    looked_up: Instant,
    patience: Duration,
}

impl Containers {
    pub fn new(proc_root: PathBuf, node_root: PathBuf) -> Self {
        Self {
            has_found: false,
            proc_root,
            node_root,
            by_process: LruCache::sparse(PROCESSES),
            by_cgroup: LruCache::sparse(CONTAINERS),
            named: LruCache::sparse(CONTAINERS),
        }
    }

    /// `cgroup` is the ID of the task's cgroup in the unified hierarchy. The first call for a
    /// process should come while it lives.
    pub fn of(&mut self, process: ProcessKey, cgroup: u64) -> Option<Arc<Container>> {
        let membership = self.membership(process, cgroup)?;
        Some(self.name(&membership))
    }

    /// Spares a process that has ended the look that would fail.
    pub fn note_ended(&mut self, process: ProcessKey, cgroup: u64) {
        if let Some(seen) = self.by_cgroup.get(&cgroup) {
            self.by_process.get_or_insert((process, cgroup), || seen.membership.clone());
        }
    }

    fn membership(&mut self, process: ProcessKey, cgroup: u64) -> Option<Arc<Membership>> {
        if let Some(known) = self.by_process.get(&(process, cgroup)) {
            return known.clone();
        }
        if process.pid == 0 {
            return None;
        }
        let seen = self.by_cgroup.get(&cgroup);
        let path = || self.proc_root.join(format!("{}/cgroup", process.pid));
        let read = if seen.is_some_and(|it| it.is_sure) { None } else { proc_file::read(path()) };
        let Some(cgroups) = read else { return seen?.membership.clone() };
        let found = cgroup::membership(&cgroups).map(Arc::new);
        self.has_found |= found.is_some() && seen.is_none_or(|seen| seen.membership != found);
        // The process may have moved between its sample and our look.
        let has_id = |path: &str| {
            let folder = self.node_root.join("sys/fs/cgroup").join(path.trim_start_matches('/'));
            folder.metadata().is_ok_and(|it| it.ino() == cgroup)
        };
        let is_sure =
            matches!(&cgroups.0[..], [only] if only.hierarchy == 0 && has_id(&only.pathname));
        let membership = found.clone().filter(|found| found.is_unified);
        self.by_cgroup.put(cgroup, Sighting { membership, is_sure });
        self.by_process.put((process, cgroup), found.clone());
        found
    }

    fn name(&mut self, membership: &Membership) -> Arc<Container> {
        let patience = match self.named.get(&membership.id) {
            Some(known)
                if known.container.name.is_some() || known.looked_up.elapsed() < known.patience =>
            {
                return Arc::clone(&known.container);
            }
            Some(known) => LAST_RETRY.min(known.patience * 2),
            None => FIRST_RETRY,
        };
        let container = Arc::new(names::look_up(&self.node_root, membership));
        let named =
            Named { container: Arc::clone(&container), looked_up: Instant::now(), patience };
        self.named.put(membership.id, named);
        container
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const UID: &str = "0a1b2c3d-0000-4000-8000-123456789abc";

    struct Node(tempfile::TempDir, Containers);

    impl Node {
        fn new() -> Self {
            let root = tempfile::tempdir().unwrap();
            let containers = Containers::new(root.path().join("proc"), root.path().into());
            Self(root, containers)
        }

        /// `ID` stands for a container's ID.
        fn write(&self, path: &str, text: &str) {
            let expand = |text: &str| text.replace("ID", &"a".repeat(64)).replace("POD", UID);
            let path = self.0.path().join(expand(path));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, expand(text)).unwrap();
        }

        fn label(&mut self, pid: u32, cgroup: u64) -> Option<String> {
            let found = self.1.of(ProcessKey { pid, ..ProcessKey::default() }, cgroup)?;
            let parts = [&found.namespace, &found.pod, &found.name];
            Some(parts.map(|part| part.as_deref().unwrap_or("?")).join("/"))
        }
    }

    #[test]
    fn a_name_that_comes_late_is_found() {
        let mut node = Node::new();
        node.write("proc/7/cgroup", "0::/kubepods/podPOD/ID\n");
        node.write("var/log/pods/shop_web-0_POD/app/0.log", "");
        assert_eq!(node.label(7, 50).unwrap(), "shop/web-0/?");
        node.write("var/log/containers/web-0_shop_my-app-ID.log", "");
        std::thread::sleep(FIRST_RETRY);
        assert_eq!(node.label(7, 50).unwrap(), "shop/web-0/my-app");
    }

    #[test]
    fn docker_and_podman_give_names() {
        for (path, text) in [
            ("var/lib/docker/containers/ID/config.v2.json", r#"{"Name": "/db"}"#),
            (
                "var/lib/containers/storage/overlay-containers/containers.json",
                r#"[{"id": "b"}, {"id": "ID", "names": ["db"]}]"#,
            ),
        ] {
            let mut node = Node::new();
            node.write("proc/7/cgroup", "0::/docker/ID\n");
            node.write(path, text);
            assert_eq!(node.label(7, 50).unwrap(), "?/?/db");
        }
    }

    #[test]
    fn a_cgroup_speaks_for_its_processes_once_one_is_seen_in_it_and_in_no_other() {
        let mut node = Node::new();
        node.write("sys/fs/cgroup/runtime/cgroup.procs", "");
        node.write("sys/fs/cgroup/docker/ID/cgroup.procs", "");
        let id = |path| node.0.path().join(path).metadata().unwrap().ino();
        let (runtime, root) = (id("sys/fs/cgroup/runtime"), id("sys/fs/cgroup"));
        let mut is_labelled = |pid: u32, cgroups: &str, cgroup| {
            node.write(&format!("proc/{pid}/cgroup"), cgroups);
            node.label(pid, cgroup).is_some()
        };
        // These have moved into a container since their samples.
        assert!(
            is_labelled(6, "0::/docker/ID", runtime) && is_labelled(7, "0::/docker/ID", runtime)
        );
        assert!(!is_labelled(8, "0::/runtime", runtime));
        assert!(!is_labelled(9, "0::/docker/ID", runtime));
        assert!(!is_labelled(10, "2:cpu:/\n0::/\n", root));
        assert!(is_labelled(11, "2:cpu:/docker/ID\n0::/\n", root));
    }

    #[test]
    fn a_process_that_is_gone_is_placed_by_a_cgroup_that_is_a_containers_own() {
        let mut node = Node::new();
        node.write("proc/7/cgroup", "0::/docker/ID\n");
        node.write("proc/8/cgroup", "2:cpu:/docker/ID\n0::/\n");
        assert!(node.label(7, 50).is_some() && node.label(8, 1).is_some());
        assert!(node.label(9, 50).is_some());
        assert_eq!(node.label(10, 1), None);
    }
}
