//! Asks userspace to read a runtime's code, once.

use collector_common::counts::ProcessKey;
use collector_common::request::CodeRequest;
use collector_common::script::CodeId;

use crate::program::kernel;
use crate::program::maps::KNOWN_CODE;

#[inline(never)]
pub(super) fn request_if_new(code: &mut CodeRequest, tag: u64, time: u64, process: &ProcessKey) {
    let Some(known) = kernel::shared_element(&KNOWN_CODE, code.id.bucket()) else { return };
    if known[0] == code.id.0 || known[1] == code.id.0 || code.id == CodeId::UNREADABLE {
        return;
    }
    (code.tag, code.time, code.process) = (tag, time, *process);
    if kernel::send_request(code, size_of::<CodeRequest>() as u64) {
        *known = [code.id.0, known[0]];
    }
}
