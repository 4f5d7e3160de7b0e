use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use super::*;
use crate::files::{RecordedFile, RecordedKernel, RecordedModules, SearchPaths};
use crate::model::ModuleKind;
use crate::symbolize::Symbolizer;

const SOURCE: &str = "static inline __attribute__((always_inline)) int inner(volatile int *p) {
    return *p;
}
int NAME(volatile int *p) { return inner(p); }
int main(int count) { return NAME(&count); }
";

struct Bench {
    folder: tempfile::TempDir,
    memo: Memo,
}

impl Bench {
    /// `script` can call `build FILE FUNCTION BUILD_ID`.
    fn new(script: &str) -> Self {
        let bench = Self { folder: tempfile::tempdir().unwrap(), memo: Memo::new() };
        fs::write(bench.folder.path().join("a.c"), SOURCE).unwrap();
        bench.run(script);
        bench
    }

    fn run(&self, script: &str) {
        let build = "build() { cc -w -g -O1 -fno-inline a.c -o $1 -DNAME=$2 -Wl,--build-id=$3; }";
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{build}\n{script}")]).current_dir(&self.folder);
        assert!(shell.status().unwrap().success());
    }

    fn module(&self, name: &str) -> Arc<Module> {
        let path = self.folder.path().join(name).into_os_string().into_encoded_bytes();
        let mut modules =
            RecordedModules::new(SearchPaths::default(), RecordedKernel::default()).unwrap();
        modules.user(&RecordedFile { path, ..RecordedFile::default() })
    }

    /// The offsets that were not remembered. The symbols must be those that no cache gives.
    #[track_caller]
    fn missed(&mut self, module: &Module, offsets: &[u64]) -> Vec<u64> {
        let mut missed = Vec::new();
        let symbols = self.memo.symbols(module, offsets, |missing| {
            missed = missing.to_vec();
            Symbolizer::default().symbolize(module, missing)
        });
        assert_eq!(symbols, Symbolizer::default().symbolize(module, offsets));
        missed
    }

    fn offset_of_work(&self) -> u64 {
        self.module("app").offset_of_symbol("work").unwrap()
    }
}

#[test]
fn a_program_with_another_main_gets_lines_and_inlined_frames() {
    let bench = Bench::new("build app work sha1");
    let file = File::open(bench.folder.path().join("app")).unwrap();
    // Only the worker may read a file that anyone can write.
    file.set_permissions(Permissions::from_mode(0o777)).unwrap();
    let module = Module::new("/absent/app".into(), ModuleKind::File, None, Some(file));
    let bounds = module.function_at(bench.offset_of_work()).unwrap();
    let symbols = Symbolizer::default().symbolize(&module, &Vec::from_iter(bounds));
    let symbol = symbols.iter().find(|symbol| !symbol.inlined.is_empty()).unwrap();
    assert_eq!((&*symbol.outer.function, symbol.outer.line), ("work", Some(4)));
    assert_eq!((&*symbol.inlined[0].function, symbol.inlined[0].line), ("inner", Some(2)));
}

#[test]
fn copies_of_a_build_share_names_but_not_their_file_names() {
    let mut bench = Bench::new("build app work sha1; mkdir other; cp app other; cp app renamed");
    let (work, unknown) = (bench.offset_of_work(), 0);
    assert_eq!(bench.missed(&bench.module("app"), &[work, unknown]), [work, unknown]);
    assert_eq!(bench.missed(&bench.module("other/app"), &[work, work + 1, unknown]), [work + 1]);
    assert_eq!(bench.missed(&bench.module("renamed"), &[work, unknown]), [unknown]);
}

#[test]
fn a_forged_build_id_shares_nothing() {
    let mut bench = Bench::new(
        "build app work 0x12345678; build forged other_work 0x12345678
        cp app writable; chmod 777 writable",
    );
    let work = bench.offset_of_work();
    for name in ["forged", "writable", "app"] {
        assert_eq!(bench.missed(&bench.module(name), &[work]), [work], "{name}");
    }
}

#[test]
fn with_no_build_id_only_the_same_unchanged_file_shares() {
    let mut bench =
        Bench::new("build app work none; ln app link; cp app copy; build new play none");
    let work = bench.offset_of_work();
    assert_eq!(bench.missed(&bench.module("app"), &[work]), [work]);
    assert_eq!(bench.missed(&bench.module("link"), &[work]), [0; 0]);
    assert_eq!(bench.missed(&bench.module("copy"), &[work]), [work]);
    bench.run("cat new >app");
    assert_eq!(bench.missed(&bench.module("app"), &[work]), [work]);
}

#[test]
fn a_debug_file_names_only_the_copy_that_has_it() {
    let mut bench =
        Bench::new("build app work sha1; mkdir a b; strip app -o a/app; cp a/app b/app");
    let (work, module) = (bench.offset_of_work(), bench.module("a/app"));
    assert_eq!(bench.missed(&module, &[work]), [work]);
    module.release();
    bench.run("cp app a/app.debug");
    assert_eq!(bench.missed(&module, &[work + 1]), [work + 1]);
    assert_eq!(bench.missed(&module, &[work]), [work]);
    assert_eq!(bench.missed(&bench.module("b/app"), &[work, work + 1]), [work + 1]);
}

#[test]
fn an_overwritten_copy_does_not_speak_for_the_others() {
    let mut bench = Bench::new("build app work sha1; mkdir other; cp app other");
    let (work, module) = (bench.offset_of_work(), bench.module("other/app"));
    bench.missed(&module, &[work]);
    bench.run("echo >other/app");
    bench.missed(&module, &[work + 1]);
    assert_eq!(bench.missed(&bench.module("app"), &[work, work + 1]), [work + 1]);
}

#[test]
fn kept_tables_give_the_names_of_fresh_ones_and_notice_a_new_debug_file() {
    let bench =
        Bench::new("build app work sha1; build other other_work sha1; mkdir a; strip app -o a/app");
    let (work, mut server) = (bench.offset_of_work(), Symbolizer::remembering());
    let modules = ["app", "other", "a/app"].map(|name| bench.module(name));
    for offset in work..work + 3 {
        for module in &modules {
            let symbols = server.symbolize(module, &[offset]);
            assert_eq!(
                symbols,
                Symbolizer::default().symbolize(&bench.module(&module.path), &[offset])
            );
            let has_dwarf = offset > work || *module != modules[2];
            assert_eq!(symbols[0].outer.line.is_some(), has_dwarf, "{module:?} {offset}");
        }
        server.rest();
        assert!(!server.workers_cpu_time().is_zero(), "the worker did not stay");
        bench.run("test -e a/app.debug || cp app a/app.debug");
    }
}
