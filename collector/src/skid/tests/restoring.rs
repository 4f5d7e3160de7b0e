use super::rig::Rig;
use crate::model::Evidence;

#[test]
fn restores_the_caller_wherever_the_frame_is_not_set_up() {
    let mut rig = Rig::walked(0);
    let mut callers = |top: &str, rest: &str| {
        let verdict = rig.judge(top, &format!("{top} {rest} start.main"));
        verdict.replace("unchecked not_precise: ", "").replace(" start.main", "")
    };
    assert_eq!(callers("next_token", "main.parse"), "+parse.next_token main.parse");
    assert_eq!(callers("emit", "main.parse"), "+parse.emit main.parse");
    assert_eq!(callers("exported", "main.parse"), "+parse.exported main.parse");
    assert_eq!(callers("finish", ""), "+main.parse");
    assert_eq!(callers("shared", "main.second"), "+second.shared main.second");
    assert_eq!(callers("emit_body", "parse.emit main.parse"), "parse.emit main.parse");
}

#[test]
fn restores_under_kernel_frames() {
    assert_eq!(
        Rig::walked(0).judge("kernel", "kernel next_token main.parse start.main"),
        "unchecked not_precise: next_token +parse.next_token main.parse start.main"
    );
}

#[test]
fn callers_that_fit_equally_well_leave_a_gap() {
    let mut rig = Rig::walked(2);
    for caller in ["first", "second"] {
        let chain =
            format!("{caller}_call through_pointer.handler main.through_pointer start.main");
        rig.add(&format!("{caller}_call"), &chain, Evidence::default(), 20);
    }
    assert_eq!(
        rig.judge("shared", "shared_ret through_pointer.handler main.through_pointer start.main"),
        "unchecked ambiguous: ? through_pointer.handler main.through_pointer start.main"
    );
    assert_eq!(
        rig.judge("shared", "kernel shared_ret through_pointer.handler main.through_pointer"),
        "torn privilege: [skid] through_pointer.handler main.through_pointer ?"
    );
}

#[test]
fn a_function_that_is_only_called_directly_is_not_guessed_behind_a_pointer() {
    let mut rig = Rig::walked(0);
    rig.add("parse_call", "parse_call main.parse start.main", Evidence::default(), 20);
    assert_eq!(
        rig.judge("next_token", "next_token through_pointer.handler main.through_pointer"),
        "unchecked not_precise: ? through_pointer.handler main.through_pointer ?"
    );
}

#[test]
fn a_sample_in_the_c_runtimes_init_does_not_stop_guesses() {
    for runtime in ["init", "csu_init"] {
        let mut rig = Rig::walked(0);
        let outer = "main.through_pointer start.main";
        rig.add("through_pointer", "through_pointer start.main", Evidence::default(), 20);
        rig.add(runtime, runtime, Evidence::default(), 1);
        assert_eq!(
            rig.judge("handler", &format!("handler {outer}")),
            format!("unchecked not_precise: +through_pointer.handler {outer}")
        );
    }
}

#[test]
fn a_wrapper_without_samples_may_be_the_caller_of_a_long_loop() {
    let mut rig = Rig::walked(0);
    let outer = "through_pointer.handler main.through_pointer start.main";
    rig.add("thick_call", &format!("thick_call {outer}"), Evidence::default(), 80);
    let chain = format!("long_loop_body {outer}");
    assert_eq!(
        rig.judge("long_loop_body", &chain),
        format!("unchecked not_precise: +thick.long_loop {outer}")
    );
    rig.add("long_loop", &format!("long_loop {outer}"), Evidence::default(), 300);
    assert_eq!(rig.judge("long_loop_body", &chain), format!("unchecked not_precise: ? {outer}"));
    assert_eq!(rig.judge("long_loop_body", "long_loop_body"), "unchecked not_precise: ?");
}

#[test]
fn a_broken_walk_gets_its_caller_only_if_there_is_just_one() {
    let mut rig = Rig::walked(0);
    rig.add("emit_body", "emit_body parse.emit main.parse", Evidence::default(), 5);
    assert_eq!(rig.judge("next_token", "next_token"), "unchecked not_precise: +parse.next_token ?");
    assert_eq!(rig.judge("shared", "shared"), "unchecked not_precise: ?");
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
    let mut rig = Rig::walked(2);
    assert_eq!(
        rig.judge("next_token", "next_token_ret main.parse start.main"),
        "consistent: +parse.next_token main.parse start.main"
    );
    assert_eq!(
        rig.judge("parse_call", "next_token main.parse start.main"),
        "repaired callee machine_code: main.parse start.main"
    );
}
