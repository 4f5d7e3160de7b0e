use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};

use collector_tests::{require, succeed};

use super::{Folder, assert_has};

const NOBODY: u32 = 65534;

#[test]
fn a_bad_output_is_refused_before_the_command_starts() {
    let folder = Folder::new();
    folder.write("precious", "kept");
    folder.shell("mkfifo pipe.json; mkdir folder.json; ln -s precious link.json");
    let before = folder.names();
    let refusals = [
        ("profile.txt", ".html, .svg, .pb.gz, .json, .folded"),
        ("missing/profile.json", "create its directory"),
        ("precious/profile.json", "Not a directory"),
        ("folder.json", "is a directory"),
        ("pipe.json", "FIFO"),
        ("link.json", "symbolic link"),
    ];
    for (output, cause) in refusals {
        assert_has(
            &folder.fail(&format!("run -o fine.json -o {output} -- touch ran")),
            &[output, cause],
        );
    }
    assert_eq!((folder.names(), &*folder.read("precious")), (before, "kept"));
}

#[test]
fn under_sudo_files_belong_to_the_caller_and_a_strangers_link_is_not_followed() {
    require!(root);
    let folder = Folder::with_fixture();
    fs::create_dir(folder.path("real")).unwrap();
    for (link, owner) in [("ours", NOBODY), ("theirs", NOBODY - 1)] {
        symlink("real", folder.path(link)).unwrap();
        lchown(folder.path(link), Some(owner), None).unwrap();
    }
    let mut sudo = folder.command("report fixture.pb.gz -o ours/a.json");
    succeed(sudo.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string()))));
    let written = fs::metadata(folder.path("real/a.json")).unwrap();
    assert_eq!((written.uid(), written.gid()), (NOBODY, NOBODY));
    assert_has(
        &folder.fail("report fixture.pb.gz -o theirs/b.json"),
        &["another user's symbolic link"],
    );
}

#[test]
fn a_link_that_appears_while_recording_is_not_written_through() {
    require!(root);
    let folder = Folder::new();
    folder.write("precious", "kept");
    let output =
        folder.command("run -o a.json -o b.json -- ln -s precious a.json").output().unwrap();
    assert!(!output.status.success());
    assert_eq!(folder.read("precious"), "kept");
    assert_has(&folder.read("b.json"), &["\"stacks\""]);
}

#[test]
fn a_full_disk_leaves_the_old_file_and_still_gives_the_report() {
    require!(root);
    let folder = Folder::with_fixture();
    let output = folder.shell(
        r#"mkdir small; unshare --mount bash -euc '
        mount -t tmpfs -o size=8k none small; echo old >small/a.json
        "$0" report fixture.pb.gz -o small/a.json 2>&1 || echo "status $?"
        echo "left" $(ls -A small) $(cat small/a.json)' "$0""#,
    );
    assert_has(&output, &["Hottest functions", "free some space", "status 1 left a.json old"]);
}

#[test]
fn run_saves_the_last_two_profiles_and_report_opens_the_last() {
    require!(root);
    let folder = Folder::new();
    assert_has(&folder.fail("report"), &["collector.pb.gz", "collector run"]);
    let reports =
        ["run -- true first", "run -- true second"].map(|arguments| folder.run(arguments));
    assert_eq!(folder.names(), ["collector.pb.gz", "collector.pb.gz.old"]);
    assert_eq!([folder.run("report collector.pb.gz.old"), folder.run("report")], reports);
}

#[test]
fn a_default_that_cannot_be_written_is_only_a_notice() {
    require!(root);
    let folder = Folder::new();
    fs::create_dir(folder.path("collector.pb.gz")).unwrap();
    let (report, notices) = succeed(&mut folder.command("run -c 1000000000 -e cpu-clock -- true"));
    assert_has(&notices, &["not saved", "is a directory"]);
    assert_has(&report, &["No samples", "record for longer"]);
}
