use std::path::PathBuf;
use std::sync::Arc;

use super::{Module, ModuleKind};

/// A mapping of a running process, from the kernel's event or from `/proc/PID/maps`.
#[derive(Clone, Debug, Default)]
pub struct MappedFile {
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub end: u64,
    pub device: u64,
    pub inode: u64,
    pub executable: bool,
    /// Empty or `//anon` for anonymous memory; it may end in ` (deleted)`.
    pub path: Vec<u8>,
}

/// Takes hold of the files that running processes map, while they can still be reached.
pub struct LiveModules {
    held: crate::HashMap<(u64, u64, Vec<u8>), Arc<Module>>,
    kernel: Arc<Module>,
}

impl LiveModules {
    pub fn new(_proc_root: PathBuf) -> Self {
        Self {
            held: Default::default(),
            kernel: Module::new("[kernel]".into(), ModuleKind::Kernel, None, None),
        }
    }

    /// Called for every mapping event, so it is cheap for a file that it knows. Anonymous code
    /// gives the same module until the process execs or exits.
    pub fn module(&mut self, mapped: &MappedFile) -> Arc<Module> {
        let open = || {
            let path = String::from_utf8_lossy(&mapped.path).into_owned();
            let file = std::fs::File::open(&path).ok(); // SKELETON
            let kind = match mapped.inode {
                _ if path == "[vdso]" => ModuleKind::Vdso,
                0 => ModuleKind::Anonymous,
                _ => ModuleKind::File,
            };
            Module::new(path, kind, None, file)
        };
        Arc::clone(
            self.held
                .entry((mapped.device, mapped.inode, mapped.path.clone()))
                .or_insert_with(open),
        )
    }

    /// One module for all kernel addresses: the kernel, its modules and BPF programs.
    pub fn kernel(&mut self) -> Arc<Module> {
        Arc::clone(&self.kernel)
    }

    /// Kernel code came or went at `address`. BPF programs come with their length and name.
    pub fn kernel_symbol_changed(&mut self, _address: u64, _added: Option<(u32, &str)>) {} // SKELETON

    /// The process has exec'd or exited.
    pub fn image_ended(&mut self, _pid: u32) {} // SKELETON

    /// Called after each drain: lets go of files that nothing else refers to, beyond a small cache.
    pub fn trim(&mut self) {} // SKELETON
}
