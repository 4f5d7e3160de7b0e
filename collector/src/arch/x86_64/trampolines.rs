//! Code whose address is put on a stack by hand, for a function to return to.

use std::ops::Range;
use std::sync::LazyLock;

use collector_common::unwind::Rule;
use memchr::memmem::Finder;

const ENDBR: &[u8] = b"\xf3\x0f\x1e\xfa";
const RET: u8 = 0xc3;
/// The first bytes of traps and padding.
const NO_START: [u8; 6] = [0xcc, 0xcd, 0xf4, 0x90, 0x66, 0x0f];

/// `mov $15, %rax` or `%eax`, and `syscall`: `rt_sigreturn` in Go and musl, which have no rows.
const SIGNAL_RETURNS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
/// glibc's `__start_context`: `mov %rbx, %rsp`, a load or a pop of `%rdi`, and its test.
const CONTEXT_STARTS: [&[u8]; 2] =
    [b"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff", b"\x48\x89\xdc\x5f\x48\x85\xff"];
/// Boost.Context enters a fiber with `push %rbp; jmp *%rbx`, and has it return to what follows.
const BOOST_ENTRY: &[u8] = b"\x55\xff\xe3";
/// There `%rdi` is cleared for a call of `_exit`.
const BOOST_FINISH: &[u8] = b"\x48\x31\xff\xe8";

/// Making one takes longer than searching the few bytes around an address.
static FINDERS: LazyLock<([Finder; 2], [Finder; 2], Finder)> = LazyLock::new(|| {
    (SIGNAL_RETURNS.map(Finder::new), CONTEXT_STARTS.map(Finder::new), Finder::new(BOOST_FINISH))
});

pub(super) fn find(code: &[u8], address: u64) -> Vec<(Range<u64>, Rule)> {
    let mut found = Vec::new();
    let mut add = |range: Range<usize>, kind| {
        let [start, end] = [range.start, range.end].map(|at| address.saturating_add(at as u64));
        found.push((start..end, Rule::of_kind(kind)));
    };
    let before = |at: usize| code[..at].strip_suffix(ENDBR).unwrap_or(&code[..at]);
    let (signal_returns, context_starts, boost_finish) = &*FINDERS;
    for finder in signal_returns {
        let pattern = finder.needle();
        for at in finder.find_iter(code) {
            let early = before(at).last().is_some_and(|byte| *byte != RET);
            // A sample in the system call has the address after it, unless a function starts there.
            let late = code.get(at + pattern.len()).is_some_and(|byte| NO_START.contains(byte));
            let end = at + pattern.len() + usize::from(late);
            add(before(at).len() - usize::from(early)..end, Rule::SIGNAL);
        }
    }
    let contexts = context_starts.iter().flat_map(|finder| finder.find_iter(code)).map(before);
    let boost = boost_finish.find_iter(code).map(before).filter(|it| it.ends_with(BOOST_ENTRY));
    for start in contexts.chain(boost).map(<[u8]>::len).filter(|start| *start > 0) {
        add(start - 1..start, Rule::FIBER_ROOT);
    }
    found
}
