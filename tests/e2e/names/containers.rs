//! Targets with a root of their own.

use collector_tests::{has_program, require};

use super::{Bench, assert_spins_in, hottest, reason};

/// Writes `enter`, which runs its arguments in a container whose root is an overlay over `image`.
/// The container's `app` has the same path as another program on the host.
fn prepare(bench: &Bench) -> String {
    let app = bench.build("app", "host_work", &["-static"]).display().to_string();
    bench.build("inner", "container_work", &["-static"]);
    bench.run(&format!("install -D inner image/{app}; mkdir -p image/tmp layers root"));
    let enter = r#"
        mount -t tmpfs layers layers
        mkdir layers/upper layers/work
        mount -t overlay overlay -o lowerdir=image,upperdir=layers/upper,workdir=layers/work root
        exec chroot root "$@""#;
    std::fs::write(bench.path("enter"), enter).unwrap();
    format!("unshare --mount --pid --fork --kill-child sh -eu enter {app}")
}

#[test]
fn a_containers_file_is_not_the_hosts_of_the_same_path() {
    require!(root);
    require!(has_program("unshare"), "needs unshare");
    let bench = Bench::new();
    let contained = prepare(&bench);
    assert_spins_in(
        &bench.record(&format!("{contained} spin 300")).profile,
        "app",
        "container_work",
    );
}

#[test]
fn a_sidecar_needs_no_cap_sys_admin_to_read_the_containers_files() {
    require!(root);
    require!(has_program("unshare") && has_program("setpriv"), "needs unshare and setpriv");
    let bench = Bench::new();
    let container = bench.start(&format!("{} ready spin 60000", prepare(&bench)));
    let run = bench.profile(&format!(
        "setpriv --bounding-set -all,+bpf,+perfmon,+sys_ptrace,+ipc_lock \
         $COLLECTOR run -o p.json -d 500ms -p $(cat /proc/{0}/task/{0}/children)",
        container.pid()
    ));
    assert_spins_in(&run.profile, "app", "container_work");
}

#[test]
fn debug_files_are_read_inside_the_container_only() {
    require!(root);
    require!(has_program("unshare"), "needs unshare");
    let bench = Bench::new();
    let contained = format!("{} spin 300", prepare(&bench));
    bench.run(
        "objcopy --only-keep-debug inner outside.debug
        objcopy --strip-all --add-gnu-debuglink=outside.debug inner image/$PWD/app
        ln -s $PWD/outside.debug image/$PWD/app.debug
        ln -s ../../../../../../../../../../../../../..$PWD/app.debug image/$PWD/outside.debug
        cp outside.debug app.debug",
    );
    assert!(reason(hottest(&bench.record(&contained).profile, "app")).contains("stripped"));

    bench.run("cp --remove-destination outside.debug image/$PWD/outside.debug");
    assert_spins_in(&bench.record(&contained).profile, "app", "container_work");
}
