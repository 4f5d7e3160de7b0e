//! The arm64 binary in emulated guests. Run these with `cargo xtask test arm64`.

mod commands;
mod everyday;
mod frames;
mod oracle;

use std::env;
use std::path::Path;

use collector_tests::{Guest, Profile, Stack, build_c_for_arm64, report_skip};

/// Options of `tests/guest/vm`. The first two run Debian 13, and the last Debian 12.
const GUESTS: [&str; 3] = ["--kernel 6.12", "--kernel 6.12-16k --no-pauth", "--kernel 6.1"];
const SIGNED: &str = "-mbranch-protection=standard";

/// Those above, or the one in `TEST_ARM64_GUEST`.
fn guests() -> impl Iterator<Item = Guest> {
    let binary = env::var_os("TEST_COLLECTOR_ARM64").filter(|_| Guest::is_available());
    if binary.is_none() {
        report_skip("needs Debian's tools, and the binary that `cargo xtask test arm64` builds");
    }
    let chosen =
        env::var("TEST_ARM64_GUEST").map_or(GUESTS.map(String::from).to_vec(), |it| vec![it]);
    chosen.into_iter().filter_map(move |options| {
        let guest = Guest::arm64(&options, Path::new(binary.as_ref()?));
        println!("\n  {options}");
        Some(guest)
    })
}

/// Its return addresses are signed, where the CPU can.
fn build(guest: &Guest, source: &str, name: &str, flags: &[&str]) {
    build_c_for_arm64(source, &guest.path(name), &[&[SIGNED, "-pthread"], flags].concat());
}

fn is_whole(stack: &Stack) -> bool {
    stack.unwind.as_deref() == Some("whole")
}

/// At least `least` percent of the samples in `group`, of which there are many, are `right`.
#[track_caller]
fn assert_share(
    what: &str,
    profile: &Profile,
    group: impl Fn(&Stack) -> bool,
    right: impl Fn(&Stack) -> bool,
    least: f64,
) {
    let samples = profile.samples(&group);
    assert!(samples > 20, "{what}: only {samples} samples");
    let share = profile.percent_of(&group, &right);
    println!("    {what}: {share:.2}% of {samples}");
    let mut wrong: Vec<_> = profile.stacks.iter().filter(|it| group(it) && !right(it)).collect();
    wrong.sort_by_key(|it| std::cmp::Reverse(it.samples));
    let wrong: Vec<_> = wrong
        .iter()
        .take(8)
        .map(|it| {
            format!(
                "{} {:?} {:?} {:?}",
                it.samples,
                it.unwind,
                it.frames_in("python"),
                it.functions()
            )
        })
        .collect();
    assert!(share >= least, "{what}: {wrong:#?}");
}
