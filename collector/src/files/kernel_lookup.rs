//! Asks the running kernel for single names. Listing them all takes it some 50 ms, and us 5 MB.

use std::io::Read;
use std::path::Path;
use std::sync::Mutex;

use super::kallsyms::{Kallsyms, KernelSymbol};
use super::root::open_regular;
use super::{lock, path};

/// Prints an address as `%pS` does: `name+0xoffset/0xsize [module]`, or else its number.
pub(crate) type KernelNamer = Box<dyn FnMut(u64) -> Option<String> + Send>;

/// The list starts with the variables of each CPU, and then the code.
const HEAD_BYTES: u64 = 48 << 10;
/// Only the first function of a section is in doubt, and few of those run.
const MAX_LISTED: usize = 64;
/// The system calls with no arguments. On x86-64 each has three names for one address.
const ALIASED_CALLS: &str = "fork getegid geteuid getgid getpgrp getpid getppid gettid getuid \
    inotify_init munlockall ni_syscall pause restart_syscall rt_sigreturn sched_yield setsid sync \
    uprobe uretprobe vfork vhangup";

pub(super) struct KernelLookup {
    namer: Mutex<KernelNamer>,
    /// What the list said of doubtful addresses, so that the list need not be kept.
    listed: Mutex<Vec<KernelSymbol>>,
    /// The address of `_stext`.
    pub text_start: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Symbol(KernelSymbol),
    NoSymbol,
    SeeTheList,
}

impl KernelLookup {
    /// `None` where the list hides its addresses: whoever set that wants no names given out.
    pub fn new(mut namer: KernelNamer, proc_root: &Path) -> Option<Self> {
        let head = open_regular(&proc_root.join("kallsyms")).ok()?.take(HEAD_BYTES);
        let text_start = Kallsyms::read(head).ok()?.address_of("_stext")?;
        let works = namer(text_start)?.contains("+0x0/");
        works.then(|| Self { namer: namer.into(), listed: Mutex::default(), text_start })
    }

    pub fn symbol_at(&self, address: u64) -> Answer {
        let listed = || {
            let symbols = lock(&self.listed);
            symbols.iter().find(|it| it.addresses.contains(&address)).cloned().map(Answer::Symbol)
        };
        let text = lock(&self.namer)(address);
        text.and_then(|text| parse(&text, address)).or_else(listed).unwrap_or(Answer::SeeTheList)
    }

    /// Skips modules and BPF programs, whose addresses are reused.
    pub fn remember(&self, symbol: &KernelSymbol) {
        let mut listed = lock(&self.listed);
        if symbol.owner.is_none() && listed.len() < MAX_LISTED {
            listed.push(symbol.clone());
        }
    }
}

fn parse(text: &str, address: u64) -> Option<Answer> {
    if text.starts_with("0x") {
        return Some(Answer::NoSymbol);
    }
    let (place, owner) = text.split_once(' ').map_or((text, None), |it| (it.0, Some(it.1.into())));
    let (name, numbers) = place.rsplit_once('+')?;
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (offset, size) = numbers.split_once('/')?;
    let start = address.checked_sub(number(offset)?)?;
    let addresses = start..start.checked_add(number(size)?)?;
    let is_mark = matches!(name, "_text" | "_stext" | "_etext" | "_sinittext" | "_einittext")
        || name.starts_with("__")
            && ["_start", "_end", "_array"].iter().any(|it| name.ends_with(it));
    let owner = owner.or_else(|| is_bpf(name).then(|| path::BPF.into()));
    (!is_mark).then(|| Answer::Symbol(KernelSymbol { name: usual_name(name), addresses, owner }))
}

/// The kernel gives the first of an address's names, which is not always the one that we choose
/// from its list.
fn usual_name(name: &str) -> String {
    let call = name.strip_prefix("__ia32_sys_").or(name.strip_prefix("__do_sys_"));
    match call.filter(|call| ALIASED_CALLS.split(' ').any(|it| it == *call)) {
        Some(call) if cfg!(target_arch = "x86_64") => format!("__x64_sys_{call}"),
        _ if name == "common_interrupt_return" => {
            "swapgs_restore_regs_and_return_to_usermode".into()
        }
        // The name by which early boot code calls it.
        _ => name.strip_prefix("__pi_").unwrap_or(name).into(),
    }
}

/// A program's name has its tag, and a trampoline's its key.
fn is_bpf(name: &str) -> bool {
    let tag = name.strip_prefix("bpf_prog_").and_then(|rest| rest.get(..16));
    let key = name.strip_prefix("bpf_trampoline_").and_then(|rest| rest.get(..2));
    tag.or(key).is_some_and(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remembers_only_the_kernels_own_code() {
        let namer = Mutex::new(Box::new(|_| None) as KernelNamer);
        let lookup = KernelLookup { namer, listed: Mutex::default(), text_start: 0 };
        let own = KernelSymbol { name: "f".into(), addresses: 0..9, owner: None };
        lookup.remember(&KernelSymbol { owner: Some("[ext4]".into()), ..own.clone() });
        assert_eq!(lookup.symbol_at(1), Answer::SeeTheList);
        lookup.remember(&own);
        assert_eq!(lookup.symbol_at(1), Answer::Symbol(own));
        assert_eq!(lookup.symbol_at(9), Answer::SeeTheList);
    }

    #[test]
    fn reads_what_the_kernel_prints() {
        let symbol = |name: &str, owner: Option<&str>| {
            let (name, owner) = (name.into(), owner.map(Into::into));
            Some(Answer::Symbol(KernelSymbol { name, addresses: 0xff0..0x1040, owner }))
        };
        assert_eq!(parse("vfs_read.cold+0x10/0x50", 0x1000), symbol("vfs_read.cold", None));
        assert_eq!(
            parse("ext4_bread+0x10/0x50 [ext4]", 0x1000),
            symbol("ext4_bread", Some("[ext4]"))
        );
        assert_eq!(parse("__pi_memset+0x10/0x50", 0x1000), symbol("memset", None));
        let program = "bpf_prog_6deef7357e7b4530_filter";
        assert_eq!(parse(&format!("{program}+0x10/0x50"), 0x1000), symbol(program, Some("[bpf]")));
        assert_eq!(
            parse("bpf_prog_free_deferred+0x10/0x50", 0x1000),
            symbol("bpf_prog_free_deferred", None)
        );
        assert_eq!(parse("__do_sys_wait4+0x10/0x50", 0x1000), symbol("__do_sys_wait4", None));
        assert_eq!(parse("0xffffffffc0001000", 0x1000), Some(Answer::NoSymbol));
        for doubtful in ["__sched_text_start+0x1/0x20", "_etext+0x1/0x20", ""] {
            assert_eq!(parse(doubtful, 0x1000), None, "{doubtful}");
        }
    }
}
