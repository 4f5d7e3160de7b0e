// SPDX-License-Identifier: GPL-2.0
/*
 * Branch records, worked out from the user stack, since the emulator has none.
 *
 * They are right for code in which every function starts with "push %rbp;
 * mov %rsp,%rbp" and has one "ret", as gcc -O0 -fcf-protection=none makes it.
 * A call that had returned before the record is not in the history.
 */
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>

#include "branches.h"

#define PUSH_RBP	0x55
#define MOV_RSP_RBP	0xe58948
#define PROLOGUE	(MOV_RSP_RBP << 8 | PUSH_RBP)
#define POP_RBP		0x5d
#define LEAVE		0xc9
#define RET		0xc3
#define CALL_DIRECT	0xe8
#define CALL_INDIRECT	0xff
#define LONGEST_FUNCTION 1024

/* Zero if the memory is not there. */
static unsigned long peek(unsigned long address, unsigned int size)
{
	unsigned long value = 0;

	return copy_from_user_nmi(&value, (void __user *)address, size) ? 0 : value;
}

static unsigned long function_entry(unsigned long inside)
{
	unsigned int back;

	for (back = 0; back < LONGEST_FUNCTION; back++)
		if ((u32)peek(inside - back, 4) == (u32)PROLOGUE)
			return inside - back;
	return inside;
}

static unsigned long function_exit(unsigned long inside)
{
	unsigned long at;

	for (at = inside; at < inside + LONGEST_FUNCTION; at++) {
		unsigned long pair = peek(at - 1, 2);

		if (pair == (RET << 8 | POP_RBP) || pair == (RET << 8 | LEAVE))
			return at;
	}
	return inside;
}

static unsigned long call_site(unsigned long return_address)
{
	static const unsigned int indirect_lengths[] = { 2, 3, 6, 7 };
	unsigned int i;

	if (peek(return_address - 5, 1) == CALL_DIRECT)
		return return_address - 5;
	for (i = 0; i < ARRAY_SIZE(indirect_lengths); i++)
		if (peek(return_address - indirect_lengths[i], 1) == CALL_INDIRECT)
			return return_address - indirect_lengths[i];
	return return_address - 1;
}

void find_open_calls(struct open_calls *open)
{
	struct pt_regs *regs = task_pt_regs(current);
	unsigned long inside = regs->ip, frame = regs->bp, slot = 0, code;

	open->count = 0;
	if (!current->mm || (current->flags & PF_KTHREAD))
		return;
	/* At either end of a function, %rbp is still or again the caller's. */
	code = peek(inside, 1);
	if (code == PUSH_RBP || code == RET)
		slot = regs->sp;
	else if (peek(inside, 3) == MOV_RSP_RBP)
		slot = regs->sp + 8;

	while (open->count < BRANCH_DEPTH) {
		unsigned long return_address;

		if (!slot) {
			slot = frame + 8;
			frame = peek(frame, 8);
		}
		return_address = peek(slot, 8);
		if (!return_address)
			break;
		open->calls[open->count++] = (struct open_call){ slot, return_address, inside };
		inside = return_address;
		slot = 0;
	}
}

static void add(struct branches *out, unsigned long from, unsigned long to)
{
	if (out->stack.nr < BRANCH_DEPTH)
		out->entries[out->stack.nr++] =
			(struct perf_branch_entry){ .from = from, .to = to, .predicted = 1 };
}

static void add_calls(struct branches *out, const struct open_calls *open, unsigned int count)
{
	const struct open_call *call;

	for (call = open->calls; call < open->calls + count; call++)
		add(out, call_site(call->return_address), function_entry(call->inside));
}

void list_call_stack(struct branches *out, const struct open_calls *open)
{
	out->stack.nr = 0;
	out->stack.hw_idx = -1ULL;
	add_calls(out, open, open->count);
}

static bool same_call(const struct open_call *a, const struct open_call *b)
{
	return a->slot == b->slot && a->return_address == b->return_address &&
	       function_entry(a->inside) == function_entry(b->inside);
}

/* Newest first: the shortest way from the calls open then to those open now, then those calls. */
void list_history(struct branches *out, const struct open_calls *then,
		  const struct open_calls *now)
{
	unsigned int returned = then->count, called = now->count;

	while (returned && called && same_call(&then->calls[returned - 1], &now->calls[called - 1])) {
		returned--;
		called--;
	}
	out->stack.nr = 0;
	out->stack.hw_idx = -1ULL;
	add_calls(out, now, called);
	while (returned--)
		add(out, function_exit(then->calls[returned].inside),
		    then->calls[returned].return_address);
	add_calls(out, then, then->count);
}
