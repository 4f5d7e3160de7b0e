// What verdicts, gaps and marks mean. `docs/skid.md` has the long form.

import type { Func, Verdict } from "../model/data";

type Phrases = Partial<Record<string, string>>;

export const SKID =
  "A precise event records the instruction that caused it, but the stack is read a little later, at the interrupt.";

export const VERDICTS: Phrases = {
  consistent: "The sampled instruction is in the stack's top frame, so the stack holds.",
  repaired: "The program had moved on by the interrupt. Evidence gives the stack that was there.",
  torn: "The program had moved on, and the callers cannot be established. [skid] stands for them.",
  unchecked: "There was nothing to compare, or the comparison proves nothing.",
};

const REASONS: Phrases = {
  not_precise: "the event is not precise, so the instruction and the stack are both from the interrupt",
  no_chain: "the samples have no call chain",
  unknown_bounds: "the binary is missing",
  skid_hidden: "the recording lacks the interrupt's own instruction",
  ambiguous: "the instruction is in the top frame's function, but other callers fit it too",
};

const SKIDS: Phrases = {
  callee: "the program had called on",
  returned: "the program had returned",
  sibling: "the program had returned and called again",
  privilege: "the program had entered or left the kernel",
  unrelated: "nothing known links the two stacks",
};

const EVIDENCE: Phrases = {
  registers: "the record's registers",
  branch_stack: "the last branches",
  machine_code: "the machine code",
  stack_pointer: "the record's stack pointer",
  profile: "the code and other samples",
};

const FRAMES: Phrases = {
  skid: "A gap, not a function: these callers may have changed between the sampled instruction and the interrupt.",
  unknown_callers: "A gap, not a function: the walk of the stack skipped callers here, or ended before them.",
  "[asleep]": "Not a function: the thread slept here until it was woken.",
  "[io]": "Not a function: the thread slept here until a block device had done its work.",
  "[runnable]": "Not a function: the thread was ready to run, and waited for a CPU.",
};

export const STACKS: Phrases = {
  interrupt:
    "These are the stacks that the interrupt saw: true of a moment later, and without the sampled instruction.",
  spliced: "These are the stacks as other profilers show them. Where a sample is repaired or torn, they never existed.",
};

export const INFERRED = "the captured chain lacked this frame, and the machine code shows that it was there";

export function explainVerdict({ reason, skid, evidence }: Verdict): string {
  const source = evidence && `the stack is from ${EVIDENCE[evidence] ?? evidence}`;
  return [REASONS[reason ?? ""], SKIDS[skid ?? ""], source].filter(Boolean).join("; ");
}

export function explainFunction({ kind, name }: Func): string | undefined {
  return FRAMES[kind === "state" ? name : kind];
}
