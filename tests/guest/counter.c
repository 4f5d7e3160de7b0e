// SPDX-License-Identifier: GPL-2.0
/*
 * Counting, and the way from the end of a period to its interrupt.
 *
 * Every event counts one per nanosecond. A tick ends each period. In user code
 * the trap flag then steps over the sampled instruction, so that the record
 * holds the registers after it. The last step, or a second tick, plays the
 * interrupt. A period whose sample is filtered out or dropped is run again
 * without counting, so the count stays equal to the sum of the periods that
 * ran out plus the period in progress.
 *
 * All of this runs on the event's CPU with interrupts off. An NMI that finds it
 * under way leaves, and is sent again.
 */
#include <linux/kdebug.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <asm/debugreg.h>
#include <asm/irq_regs.h>

#include "counter.h"
#include "params.h"
#include "parts.h"

#define MIN_PERIOD_NS	100000	/* shorter periods are stretched to this */
#define MIN_GAP_NS	50000	/* left to the guest after each sample */
#define COUNTING_PERIOD	997000	/* for events that do not sample */
#define STEP_PATIENCE	500000	/* after this, see whether steps are still coming */
#define IBS_SKID_NS	50000
#define LONGEST_APPROACH 16
#define SKID_ATTEMPTS	16

struct cpu_state {
	struct list_head counters;
	unsigned int entered;
	u32 random;
};

static DEFINE_PER_CPU(struct cpu_state, cpus);
static LIST_HEAD(open_counters);
static DEFINE_MUTEX(open_lock);

static void enter(void)
{
	this_cpu_inc(cpus.entered);
	barrier();
}

static void leave(void)
{
	barrier();
	this_cpu_dec(cpus.entered);
}

/* Counting */

/* Account for the time run. Only an overflow counts a period's last event. */
static void sync_counter(struct counter *c)
{
	local64_t *left = &c->event->hw.period_left;
	u64 now = ktime_get_mono_fast_ns();
	s64 ran = max_t(s64, now - c->synced_at, 0);
	s64 events = min_t(s64, ran, local64_read(left) - 1);

	c->synced_at = now;
	c->wait -= ran;
	c->skid -= ran;
	if (events > 0) {
		local64_add(events, &c->event->count);
		local64_sub(events, left);
	}
}

/* Open a period, or repeat an unfinished one, making up for a late tick. */
static void next_period(struct counter *c)
{
	struct hw_perf_event *hw = &c->event->hw;
	s64 length;

	if (local64_read(&hw->period_left) <= 0) {
		hw->last_period = hw->sample_period;
		local64_set(&hw->period_left, hw->sample_period);
	}
	length = max_t(s64, hw->last_period, MIN_PERIOD_NS);
	c->wait = max_t(s64, min_t(s64, c->wait, 0) + length, MIN_GAP_NS);
	c->phase = COUNTING;
}

static bool is_stopped(struct counter *c)
{
	return c->event->hw.state & PERF_HES_STOPPED;
}

static void arm(struct counter *c)
{
	s64 delay = max_t(s64, c->phase == COUNTING ? c->wait : c->skid, 0);

	if (is_stopped(c))
		return;
	c->due_at = c->synced_at + delay;
	if (READ_ONCE(by_nmi))
		want_nmi(c->due_at);
	else if (!in_nmi())
		hrtimer_start(&c->timer, delay, HRTIMER_MODE_REL_PINNED_HARD);
}

/* From the end of a period to the interrupt */

static void interrupt(struct counter *c, struct pt_regs *regs)
{
	struct perf_event *event = c->event;

	local64_add(local64_xchg(&event->hw.period_left, 0), &event->count);
	c->ended_period = event->hw.last_period;
	next_period(c);
	if (!is_sampling_event(event))
		return;
	c->samples++;
	if (c->deliver(c, regs))
		counter_stop(event, 0);
	if (params.took_ns)
		kernel.perf_sample_event_took(params.took_ns);
	if (is_stopped(c))
		return;
	sync_counter(c);
	c->wait = max_t(s64, c->wait, MIN_GAP_NS);
}

static unsigned long context_switches(void)
{
	return current->nvcsw + current->nivcsw;
}

static bool same_task(struct counter *c)
{
	return c->task == current && c->switches == context_switches();
}

static bool is_stepping(struct counter *c)
{
	return c->phase != COUNTING && c->phase != SKIDDING;
}

/* Refuses what would pass the trap flag on: syscall, int 0x80 and pushf. */
static bool step(struct counter *c, struct pt_regs *regs, enum phase phase)
{
	u16 code;

	if (!user_mode(regs) || current->ptrace ||
	    copy_from_user_nmi(&code, (void __user *)regs->ip, sizeof(code)) ||
	    code == 0x050f || code == 0x80cd || (u8)code == 0x9c)
		return false;
	regs->flags |= X86_EFLAGS_TF;
	c->phase = phase;
	c->skid = STEP_PATIENCE;
	return true;
}

static s64 skid_time(struct counter *c)
{
	return params.skid_ns ?: c->is_ibs ? IBS_SKID_NS : 0;
}

/* The emulator can spend a whole skid on its way back to the program. That would be no skid. */
static bool is_still_at_record(struct counter *c)
{
	struct pt_regs *user = task_pt_regs(current);

	return user_mode(&c->record) && user->ip == c->record.ip &&
	       !memcmp(user, &c->record, offsetof(struct pt_regs, orig_ax));
}

static void write_record(struct counter *c, struct pt_regs *regs)
{
	unsigned int steps = params.skid_steps;

	c->record = *regs;
	c->record.flags &= ~X86_EFLAGS_TF;
	if (has_branch_stack(c->event))
		find_open_calls(&c->record_calls);
	c->steps = steps - 1;
	if (steps > 1 && step(c, regs, STEPPING_ON))
		return;
	c->skid = steps ? 0 : skid_time(c);
	c->steps = SKID_ATTEMPTS;
	if (c->skid)
		c->phase = SKIDDING;
	else
		interrupt(c, regs);
}

static void approach(struct counter *c, struct pt_regs *regs)
{
	if (c->steps-- && step(c, regs, APPROACHING))
		return;
	c->sampled_ip = running_guest_ip() ?: regs->ip;
	if (params.fixed_ip || !step(c, regs, RETIRING))
		write_record(c, regs);
}

static bool excluded(struct perf_event *event, struct pt_regs *regs)
{
	if (running_guest_ip() && event->attr.exclude_guest)
		return true;
	return user_mode(regs) ? event->attr.exclude_user : event->attr.exclude_kernel;
}

static void end_period(struct counter *c, struct pt_regs *regs)
{
	u32 *random = &this_cpu_ptr(&cpus)->random;

	if (excluded(c->event, regs)) {
		next_period(c);
	} else if (c->is_ibs || c->event->attr.precise_ip) {
		c->task = current;
		c->switches = context_switches();
		/* The emulator takes an interrupt only after a jump; hardware samples anywhere. */
		*random = *random * 1664525 + 1013904223;
		c->steps = params.skid_steps ? (*random >> 16) % LONGEST_APPROACH : 0;
		approach(c, regs);
	} else {
		if (has_branch_stack(c->event))
			find_open_calls(&c->record_calls);
		interrupt(c, regs);
	}
}

static void tick(struct counter *c, struct pt_regs *regs)
{
	sync_counter(c);
	if (!regs || (c->phase == SKIDDING && !same_task(c)))
		next_period(c);
	else if (c->phase == SKIDDING && is_still_at_record(c) && --c->steps)
		c->skid = (SKID_ATTEMPTS + 1 - c->steps) * skid_time(c);
	else if (c->phase == SKIDDING)
		interrupt(c, regs);
	else if (is_stepping(c) && same_task(c) && task_pt_regs(current)->flags & X86_EFLAGS_TF)
		c->skid = STEP_PATIENCE;
	else
		end_period(c, regs);
	arm(c);
}

static enum hrtimer_restart on_timer(struct hrtimer *timer)
{
	struct counter *c = container_of(timer, struct counter, timer);

	enter();
	if (!is_stopped(c))
		tick(c, get_irq_regs());
	leave();
	return HRTIMER_NORESTART;
}

void counters_take_nmi(struct pt_regs *regs)
{
	u64 now = ktime_get_mono_fast_ns();
	struct counter *c;

	if (this_cpu_read(cpus.entered)) {
		want_nmi(now);
		return;
	}
	list_for_each_entry(c, &this_cpu_ptr(&cpus)->counters, on_cpu) {
		if (is_stopped(c))
			continue;
		if (c->due_at <= now)
			tick(c, regs);
		else
			want_nmi(c->due_at);
	}
}

bool is_interrupt_pending(void)
{
	bool is_pending = false;
	unsigned long flags;
	struct counter *c;

	local_irq_save(flags);
	list_for_each_entry(c, &this_cpu_ptr(&cpus)->counters, on_cpu)
		is_pending |= !is_stopped(c) && c->phase == SKIDDING;
	local_irq_restore(flags);
	return is_pending;
}

/* A step can come after a task switch or a signal, so every one is ours unless a debugger's. */
static int on_step(struct notifier_block *block, unsigned long what, void *data)
{
	struct die_args *args = data;
	struct pt_regs *regs = args->regs;
	struct counter *c;

	if (what != DIE_DEBUG || !user_mode(regs) || current->ptrace ||
	    !(*(unsigned long *)args->err & DR_STEP))
		return NOTIFY_DONE;
	enter();
	regs->flags &= ~X86_EFLAGS_TF;
	list_for_each_entry(c, &this_cpu_ptr(&cpus)->counters, on_cpu) {
		if (is_stopped(c) || !is_stepping(c) || !same_task(c))
			continue;
		sync_counter(c);
		if (c->phase == APPROACHING)
			approach(c, regs);
		else if (c->phase == RETIRING)
			write_record(c, regs);
		else if (!--c->steps || !step(c, regs, STEPPING_ON))
			interrupt(c, regs);
		if (!is_stepping(c))
			arm(c);
	}
	leave();
	return NOTIFY_STOP;
}

/* PMU callbacks */

void counter_start(struct perf_event *event, int flags)
{
	struct counter *c = event->pmu_private;

	enter();
	event->hw.state = 0;
	c->synced_at = ktime_get_mono_fast_ns();
	/* Zero when perf has changed the period. */
	if (local64_read(&event->hw.period_left) <= 0)
		next_period(c);
	arm(c);
	leave();
}

void counter_read(struct perf_event *event)
{
	enter();
	if (!is_stopped(event->pmu_private))
		sync_counter(event->pmu_private);
	leave();
}

void counter_stop(struct perf_event *event, int flags)
{
	struct counter *c = event->pmu_private;

	enter();
	counter_read(event);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	/* Must not wait: the timer may be the caller. */
	if (!in_nmi())
		hrtimer_try_to_cancel(&c->timer);
	leave();
}

int counter_add(struct perf_event *event, int flags)
{
	struct counter *c = event->pmu_private;

	enter();
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	list_add(&c->on_cpu, &this_cpu_ptr(&cpus)->counters);
	if (flags & PERF_EF_START)
		counter_start(event, PERF_EF_RELOAD);
	perf_event_update_userpage(event);
	leave();
	return 0;
}

void counter_del(struct perf_event *event, int flags)
{
	struct counter *c = event->pmu_private;

	enter();
	counter_stop(event, PERF_EF_UPDATE);
	list_del(&c->on_cpu);
	perf_event_update_userpage(event);
	leave();
}

static int claim(struct counter *c)
{
	unsigned int mode = params.busy;
	struct counter *other;
	int err = 0;

	c->opener = current->tgid;
	mutex_lock(&open_lock);
	list_for_each_entry(other, &open_counters, node)
		if (mode == 1 || (mode == 2 && other->opener != c->opener))
			err = -EBUSY;
	if (err)
		params.refusals++;
	else
		list_add(&c->node, &open_counters);
	mutex_unlock(&open_lock);
	return err;
}

static void destroy(struct perf_event *event)
{
	struct counter *c = event->pmu_private;

	hrtimer_cancel(&c->timer);
	mutex_lock(&open_lock);
	list_del(&c->node);
	mutex_unlock(&open_lock);
	kfree(c);
}

int counter_create(struct perf_event *event, bool is_ibs,
		   int (*deliver)(struct counter *c, struct pt_regs *irq_regs))
{
	struct counter *c = kzalloc(sizeof(*c), GFP_KERNEL);
	int err;

	if (!c)
		return -ENOMEM;
	INIT_LIST_HEAD(&c->node);
	err = event->parent ? 0 : claim(c);
	if (err) {
		kfree(c);
		return err;
	}

	c->event = event;
	c->is_ibs = is_ibs;
	c->deliver = deliver;
	hrtimer_init(&c->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	c->timer.function = on_timer;
	event->pmu_private = c;
	event->destroy = destroy;
	if (!is_sampling_event(event))
		event->hw.sample_period = COUNTING_PERIOD;
	local64_set(&event->hw.period_left, 0);
	next_period(c);
	return 0;
}

int init_counters(void)
{
	static struct notifier_block stepper = { .notifier_call = on_step };
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		INIT_LIST_HEAD(&per_cpu(cpus, cpu).counters);
	return register_die_notifier(&stepper);
}
