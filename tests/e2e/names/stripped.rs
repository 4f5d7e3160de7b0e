//! Binaries with no symbols of their own.

use std::net::TcpListener;

use collector_tests::{has_program, require};

use super::{Bench, assert_spins_in, hottest, reason};

#[test]
fn a_stripped_function_is_its_offset_and_not_its_neighbour() {
    require!(root);
    let bench = Bench::new();
    bench.build("app", "app_work", &[]);
    bench.build_library("lib.so", "secret_work");
    let start = bench.run("nm lib.so | sed -n 's/^0*\\(.*\\) t secret_work/\\1/p'; strip lib.so");
    let run = bench.record("./app load ./lib.so 100");
    let name = format!("lib.so+0x{}", start.trim());
    assert_spins_in(&run.profile, "lib.so", &name);
    assert!(run.profile.samples(|stack| stack.has_path(&["exported_entry", &name])) > 0);
    assert!(run.stdout.contains("DEBUGINFOD_URLS"), "{}", run.stdout);
}

#[test]
fn debug_files_name_their_own_build_only() {
    require!(root);
    require!(has_program("xz"), "needs xz");
    let bench = Bench::new();
    for (file, flag) in
        [("linked", "-g"), ("checksummed", "-Wl,--build-id=none"), ("mini", "-g"), ("stale", "-g")]
    {
        bench.build(file, &format!("{file}_work"), &[flag]);
    }
    bench.run(
        "mkdir .debug
        for p in linked checksummed stale; do
            objcopy --only-keep-debug $p .debug/$p.dbg
            objcopy --strip-all --add-gnu-debuglink=.debug/$p.dbg $p
        done
        cp .debug/linked.dbg .debug/stale.dbg
        objcopy --only-keep-debug mini symbols; objcopy -S --keep-symbol=mini_work symbols; xz symbols
        objcopy --strip-all --add-section .gnu_debugdata=symbols.xz mini",
    );
    let profile =
        bench.record("for p in linked checksummed mini stale; do ./$p spin 60; done").profile;
    for file in ["linked", "checksummed", "mini"] {
        assert_spins_in(&profile, file, &format!("{file}_work"));
    }
    assert!(reason(hottest(&profile, "stale")).contains("stripped"));
}

#[test]
fn debuginfod_is_asked_only_when_named_and_then_cached() {
    require!(root);
    require!(has_program("debuginfod") && has_program("debuginfod-find"), "needs debuginfod");
    require!(has_program("unshare") && has_program("ip"), "needs unshare and ip");
    let bench = Bench::new();
    bench.build("app", "served_work", &["-g"]);
    bench.run("mkdir served; cp app served; strip app");
    // The server listens on every interface, so it gets a network with only a loopback.
    let served = bench.profile(
        r#"unshare --net --pid --fork --mount-proc sh -euc '
        ip link set lo up
        debuginfod -F -p 8002 -d :memory: served >server.log 2>&1 &
        $COLLECTOR run -o unasked.json -- ./app spin 60
        export DEBUGINFOD_URLS=http://127.0.0.1:8002 no_proxy=127.0.0.1 NO_PROXY=127.0.0.1
        for attempt in $(seq 100); do
            DEBUGINFOD_CACHE_PATH=probe$attempt debuginfod-find debuginfo ./app && break
            sleep 0.2
        done
        $COLLECTOR run -o p.json -- ./app spin 60
        kill $!; wait
        $COLLECTOR run -o cached.json -- ./app spin 60'"#,
    );
    assert_spins_in(&served.profile, "app", "served_work");
    assert_spins_in(&bench.profile("cp cached.json p.json").profile, "app", "served_work");
    let unasked = bench.profile("cp unasked.json p.json").profile;
    assert!(reason(hottest(&unasked, "app")).contains("stripped"));
}

#[test]
fn a_debuginfod_that_never_answers_costs_only_names() {
    require!(root);
    let bench = Bench::new();
    bench.build("app", "work", &["-s"]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let run = bench.profile(&format!(
        "DEBUGINFOD_URLS=http://{} DEBUGINFOD_TIMEOUT=1 NO_PROXY=127.0.0.1 no_proxy=127.0.0.1 \
         $COLLECTOR run -o p.json -- ./app spin 60",
        silent.local_addr().unwrap()
    ));
    assert!(reason(hottest(&run.profile, "app")).contains("stripped"));
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1, "it is asked once");
}
