use super::rig::Rig;
use crate::sample::{ChainMethod, Evidence};

fn walked(precise_level: u8) -> Rig {
    let mut rig = Rig::stripped();
    rig.method = ChainMethod::FramePointers;
    rig.recording.events[0].precise_level = precise_level;
    rig
}

#[test]
fn restores_the_caller_wherever_the_frame_is_not_set_up() {
    let mut rig = walked(0);
    let mut callers = |top: &str, rest: &str| {
        rig.judge(top, &format!("{top} {rest}")).replace("unchecked not_precise: ", "")
    };
    assert_eq!(callers("next_token", "main.parse"), "+parse.next_token main.parse");
    assert_eq!(callers("emit", "main.parse"), "+parse.emit main.parse");
    assert_eq!(callers("exported", "main.parse"), "+parse.exported main.parse");
    assert_eq!(callers("finish", "start.main"), "+main.parse start.main");
    assert_eq!(callers("shared", "main.second"), "+second.shared main.second");
    assert_eq!(callers("emit_body", "parse.emit main.parse"), "parse.emit main.parse");
}

#[test]
fn restores_under_kernel_frames() {
    assert_eq!(
        walked(0).judge("kernel", "kernel next_token main.parse"),
        "unchecked not_precise: next_token +parse.next_token main.parse"
    );
}

#[test]
fn restores_nothing_that_the_code_does_not_show() {
    let mut rig = walked(0);
    assert_eq!(rig.judge("stray", "stray main.parse"), "unchecked not_precise: main.parse");
    assert_eq!(rig.judge("next_token", "next_token"), "unchecked not_precise: ");
}

#[test]
fn a_broken_walk_gets_its_caller_only_if_there_is_just_one() {
    let mut rig = walked(0);
    rig.add("emit_body", "emit_body parse.emit main.parse", Evidence::default(), 5);
    assert_eq!(rig.judge("next_token", "next_token"), "unchecked not_precise: +parse.next_token");
    assert_eq!(rig.judge("shared", "shared"), "unchecked not_precise: ");
}

#[test]
fn a_full_unwinder_skips_callers_only_where_it_has_no_rows() {
    let mut rig = Rig::new();
    rig.recording.events[0].precise_level = 0;
    assert_eq!(
        rig.judge("next_token", "next_token main.parse"),
        "unchecked not_precise: main.parse"
    );
    assert_eq!(
        rig.judge("bare_leaf", "bare_leaf calls_bare.bare_caller"),
        "unchecked not_precise: +bare_caller.bare_leaf calls_bare.bare_caller"
    );
}

#[test]
fn restores_before_it_repairs() {
    let mut rig = walked(2);
    assert_eq!(
        rig.judge("next_token", "next_token_ret main.parse"),
        "consistent: +parse.next_token main.parse"
    );
    assert_eq!(
        rig.judge("parse_call", "next_token main.parse"),
        "repaired callee machine_code: main.parse"
    );
}
