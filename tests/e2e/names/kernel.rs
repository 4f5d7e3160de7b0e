//! Kernel code that comes and goes, and a kernel that hides its addresses.

use collector_tests::{Guest, Stack, build_c, require};

use super::{Bench, is_in, leaf, reason};

#[test]
fn bpf_programs_loaded_later_have_their_own_names() {
    require!(root);
    let bench = Bench::new();
    build_c("bpf_programs.c", &bench.path("loader"), &[]);
    let profile = bench.record("./loader early late").profile;
    for name in ["early", "late"] {
        let is_named =
            |stack: &Stack| is_in(leaf(stack), "[bpf]") && leaf(stack).function.ends_with(name);
        let share = profile.percent_of(|stack| stack.comm == name, is_named);
        assert!(share > 70.0, "{name} has {share}%");
    }
}

#[test]
fn hidden_kernel_addresses_and_no_tracefs_leave_user_stacks_and_a_notice() {
    require!(Guest::is_available(), "needs the guest rig");
    let guest = Guest::new("6.12").without_pmu();
    build_c("scripted.c", &guest.path("app"), &["-pthread"]);
    let (stdout, _) = guest.run(
        "umount --all --types tracefs,debugfs
        if grep -E 'tracefs|debugfs' /proc/mounts; then false; fi
        echo 2 >/proc/sys/kernel/kptr_restrict
        collector run -F 199 -o p.json -- sh -c './app spin 500; head -c 50M /dev/urandom >/dev/null'",
    );
    let profile = guest.profile("p.json");
    assert!(profile.samples(|stack| stack.has_path(&["exported_entry", "hidden_work"])) > 20);
    let hidden = profile.percent_of(
        |stack| is_in(leaf(stack), "[kernel]"),
        |stack| reason(leaf(stack)).contains("kptr_restrict"),
    );
    assert!(hidden > 95.0 && stdout.contains("kptr_restrict"), "{hidden}%\n{stdout}");
}
