/* SPDX-License-Identifier: GPL-2.0 */
#ifndef BRANCHES_H
#define BRANCHES_H

#include <linux/perf_event.h>

#define BRANCH_DEPTH 32

/* The user calls that have not returned, innermost first. */
struct open_calls {
	unsigned int count;
	struct open_call {
		unsigned long slot;	/* where its return address is stored */
		unsigned long return_address;
		unsigned long inside;	/* an address in the function called */
	} calls[BRANCH_DEPTH];
};

struct branches {
	struct perf_branch_stack stack;
	struct perf_branch_entry entries[BRANCH_DEPTH];
};

void find_open_calls(struct open_calls *open);
void list_call_stack(struct branches *out, const struct open_calls *open);
void list_history(struct branches *out, const struct open_calls *then,
		  const struct open_calls *now);

#endif
