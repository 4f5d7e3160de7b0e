//! Sorts an interval's samples by workload: a container, or else all processes of one name.

use std::time::{Duration, Instant};

use crate::format::push::{
    Batch, CONTAINER, CONTAINER_ID, NAMESPACE, POD, POD_CONTAINER, SERVICE, Workload,
};
use crate::model::{FrameKind, Id, Profile, Task};
use crate::process::Procfs;
use crate::text::printable;
use crate::{HashMap, HashSet, IndexSet};

/// Any process can choose its name, and Pyroscope's default is 5,000 series for a whole fleet.
const MAX_PROCESS_NAMES: usize = 200;
/// By then a backend has ended the series.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);
/// Kubernetes allows 253.
const MAX_NAME_CHARACTERS: usize = 253;
const KERNEL: &str = "kernel";
const OTHER: &str = "other";

pub struct Workloads {
    given: Workload,
    /// The backend has a place for a container's ID.
    has_ids: bool,
    procfs: Procfs,
    /// When each name of a process was last a service's.
    names: HashMap<String, Instant>,
}

fn harmless(name: &str) -> String {
    printable(name.trim()).chars().take(MAX_NAME_CHARACTERS).collect()
}

impl Workloads {
    pub fn new(given: Workload, has_ids: bool, procfs: Procfs) -> Self {
        Self { given, has_ids, procfs, names: HashMap::default() }
    }

    /// Idle CPUs are left out: a backend would show them as burning their time.
    pub fn sort(&mut self, profile: Profile) -> Batch {
        self.names.retain(|_, seen| seen.elapsed() < FORGOTTEN_AFTER);
        let tables = &profile.tables;
        let in_user_space = profile.entries.keys().filter(|entry| {
            let mut frames = tables.frames_of(entry.repaired).map(|id| tables.frames[id].kind);
            entry.unwind.is_some()
                || frames.any(|kind| !matches!(kind, FrameKind::Kernel | FrameKind::Gap))
        });
        let in_user_space: HashSet<u32> =
            in_user_space.map(|entry| profile.task(entry).pid).collect();
        let (guesses, mut process_names) = (profile.process_names(), HashMap::default());
        let (mut workloads, mut known) =
            (IndexSet::default(), HashMap::<Id<Task>, usize>::default());
        let mut items = Vec::new();
        for (index, entry) in profile.entries.keys().enumerate().filter(|it| !profile.is_idle(it.1))
        {
            let workload = *known.entry(entry.task).or_insert_with(|| {
                let task = profile.task(entry);
                let name = match task.tid == Some(task.pid) {
                    _ if !in_user_space.contains(&task.pid) => KERNEL,
                    true => &task.comm,
                    // A main thread often has no sample, and other threads have names of their own.
                    false => process_names
                        .entry(task.pid)
                        .or_insert_with(|| self.procfs.name(task.pid))
                        .as_deref()
                        .unwrap_or(guesses[&task.pid]),
                };
                workloads.insert_full(self.workload(task, name)).0
            });
            items.push((workload, index));
        }
        items.sort_by_key(|(workload, index)| (*workload, profile.entries.keys()[*index].event));
        drop(guesses);
        Batch { profile, workloads: workloads.into_iter().collect(), items }
    }

    /// What is found of a container wins over what was given, but for the service.
    fn workload(&mut self, task: &Task, process: &str) -> Workload {
        let (mut workload, mut service) = (self.given.clone(), None);
        if let Some(container) = &task.container {
            let found = [
                (NAMESPACE, container.namespace.as_deref()),
                (POD, container.pod.as_deref()),
                (
                    if container.pod.is_some() { POD_CONTAINER } else { CONTAINER },
                    container.name.as_deref(),
                ),
                (CONTAINER_ID, Some(&*container.id).filter(|_| self.has_ids)),
            ];
            let found = found.into_iter().filter_map(|(key, it)| Some((key.into(), harmless(it?))));
            workload.extend(found.filter(|(_, value)| !value.is_empty()));
            service = container.name.as_deref().map(harmless).filter(|name| !name.is_empty());
        }
        workload
            .entry(SERVICE.into())
            .or_insert_with(|| service.unwrap_or_else(|| self.admit(process)));
        workload
    }

    fn admit(&mut self, name: &str) -> String {
        let name = harmless(name);
        if name.is_empty()
            || self.names.len() >= MAX_PROCESS_NAMES && !self.names.contains_key(&name)
        {
            return OTHER.into();
        }
        self.names.insert(name.clone(), Instant::now());
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Container, Entry, Weight};

    fn sorted(given: &[(&str, &str)], has_ids: bool, tasks: Vec<Task>) -> Vec<String> {
        let mut profile = crate::format::folded::read("main 1").unwrap();
        let (entry, _) = profile.entries.pop().unwrap();
        for task in tasks {
            let task = profile.tables.tasks.intern(task);
            profile.add(Entry { task, ..entry }, Weight { samples: 1, ..Weight::default() });
        }
        let given = given.iter().map(|(key, it)| (key.to_string(), it.to_string())).collect();
        let batch = Workloads::new(given, has_ids, Procfs::open(None).unwrap()).sort(profile);
        let text = |it: &Workload| {
            Vec::from_iter(it.iter().map(|(key, it)| format!("{key}={it}"))).join(" ")
        };
        batch.workloads.iter().map(text).collect()
    }

    fn process(pid: u32, name: &str) -> Task {
        Task { pid, tid: Some(pid), comm: name.into(), container: None }
    }

    #[test]
    fn a_container_is_one_workload_and_so_are_processes_of_one_name() {
        let [name, pod, namespace] = ["web", "web-7", "shop"].map(|it| Some(it.to_owned()));
        let container = Some(Container { id: "ab".into(), name, pod, namespace }.into());
        let inside = |task| Task { container: container.clone(), ..task };
        let tasks = || {
            vec![
                inside(process(1, "a")),
                inside(process(2, "b")),
                process(3, "cc"),
                process(4, "cc"),
                process(0, "swapper"),
            ]
        };
        let web = "k8s.container.name=web k8s.namespace.name=shop k8s.pod.name=web-7";
        assert_eq!(
            sorted(&[], true, tasks()),
            [&*format!("container.id=ab {web} service.name=web"), "service.name=cc"]
        );
        let given = sorted(&[(SERVICE, "s"), (POD, "ours")], false, tasks());
        assert_eq!(given, [&*format!("{web} service.name=s"), "k8s.pod.name=ours service.name=s"]);
    }

    #[test]
    fn processes_cannot_make_series_without_end() {
        let workloads =
            sorted(&[], true, (1..999).map(|pid| process(pid, &format!("\x1b{pid}"))).collect());
        assert_eq!(workloads.len(), MAX_PROCESS_NAMES + 1);
        assert_eq!(
            [&workloads[0], &workloads[MAX_PROCESS_NAMES]],
            [r"service.name=\x1b1", "service.name=other"]
        );
    }
}
