// SPDX-License-Identifier: GPL-2.0
/* A thread that runs a KVM guest, as perf sees one. */
#include <linux/delay.h>
#include <linux/module.h>

#include "parts.h"

#define RUN_MS 2

static DEFINE_PER_CPU(unsigned long, guest_ip);

unsigned long running_guest_ip(void)
{
	return this_cpu_read(guest_ip);
}

static unsigned int guest_state(void)
{
	long ip = running_guest_ip();

	return ip ? PERF_GUEST_ACTIVE | (ip > 0 ? PERF_GUEST_USER : 0) : 0;
}

/* The writer spends a while in a guest that loops at the address written. */
static int run_guest(const char *text, const struct kernel_param *param)
{
	static struct perf_guest_info_callbacks callbacks = {
		.state = guest_state,
		.get_ip = running_guest_ip,
	};
	static bool is_registered;
	unsigned long ip;
	int err = kstrtoul(text, 0, &ip);

	if (err)
		return err;
	if (!is_registered)
		perf_register_guest_info_callbacks(&callbacks);
	is_registered = true;

	preempt_disable();
	current->flags |= PF_VCPU;
	this_cpu_write(guest_ip, ip);
	mdelay(RUN_MS);
	this_cpu_write(guest_ip, 0);
	/* KVM takes a pending NMI as it leaves the guest, before it clears the flag. */
	while (is_interrupt_pending())
		cpu_relax();
	current->flags &= ~PF_VCPU;
	preempt_enable();
	return 0;
}
module_param_call(run_guest, run_guest, NULL, NULL, 0200);
