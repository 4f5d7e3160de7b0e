/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PARTS_H
#define PARTS_H

#include <linux/perf_event.h>
#include <asm/insn.h>

/* module.c: functions that the kernel declares but does not export. */
extern struct unexported {
	typeof(perf_event_overflow) *perf_event_overflow;
	typeof(perf_callchain) *perf_callchain;
	typeof(perf_sample_event_took) *perf_sample_event_took;
	typeof(insn_decode) *insn_decode;
} kernel;

/* counter.c: whether this CPU has a record whose interrupt is still to come. */
bool is_interrupt_pending(void);

/* core.c */
int register_core_pmu(void);
int refresh_core_sysfs(void);

/* sysfs.c */
extern const struct attribute_group *core_groups[], *ibs_groups[];

/* ibs.c */
int set_ibs_present(bool present);
int forward_to_ibs(struct perf_event *event);

/* sample.c */
struct counter;
unsigned long record_ip(struct counter *c);
void set_ip(struct pt_regs *regs, unsigned long ip, bool exact);
void save_callchain(struct perf_sample_data *data, struct perf_event *event, struct pt_regs *regs);
void save_branches(struct perf_sample_data *data, struct counter *c);
void save_access(struct perf_sample_data *data, struct perf_event *event, bool is_store);

/* vcpu.c: the address of the guest code that this CPU runs, or 0. */
unsigned long running_guest_ip(void);

/* nmi.c */
extern bool by_nmi;
void want_nmi(u64 time);

#endif
