/* Hooks the ledger into the scheduler and the page allocator, through their tracepoints. */

#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/stop_machine.h>
#include <linux/tracepoint.h>

#include "module.h"

MODULE_LICENSE("Dual MIT/GPL");

#define PIDS 32768
#define FORKS_BETWEEN_SWEEPS 256

static bool charge_frames = true;
module_param(charge_frames, bool, 0444);

/* A new process joins the jobs, which have 8 MiB each, or the pool, which shares 16 MiB. */
static bool join_pool;
module_param(join_pool, bool, 0644);
static u32 jobs, pool;

static atomic_t forks, shared_forks, notices;

const gfp_t hl_gfp_kernel = GFP_KERNEL;

void hl_bug(void) { BUG(); }

/* ---- Stopping a process. A hook cannot send a signal, since that takes a sleeping lock. ---- */

static pid_t pid_of_tracker[HL_OWNERS];
static DECLARE_BITMAP(doomed, PIDS);

static void kill_doomed(struct irq_work *unused)
{
	unsigned int pid;

	rcu_read_lock();
	for_each_set_bit(pid, doomed, PIDS) {
		clear_bit(pid, doomed);
		kill_pid(find_pid_ns(pid, &init_pid_ns), SIGKILL, 1);
	}
	rcu_read_unlock();
}
static DEFINE_IRQ_WORK(killer, kill_doomed);

static void doom(pid_t pid)
{
	if (pid > 1 && pid < PIDS && !test_and_set_bit(pid, doomed))
		irq_work_queue(&killer);
}

void hl_kill_owner(u32 id)
{
	atomic_inc(&notices);
	doom(READ_ONCE(pid_of_tracker[id]));
}

/* ---- Frames ---- */

/* One more than each frame's tag, or 0. A kernel would keep it in struct page. */
static u16 owners[HL_FRAMES];
/* Keeps a free from crediting a tag that a sweep is replacing. */
static DEFINE_RAW_SPINLOCK(owners_lock);

static void on_page_alloc(void *unused, struct page *page, unsigned int order, gfp_t flags, int type)
{
	if (!page || in_nmi())
		return;
	memset16(&owners[page_to_pfn(page)], hl_charge(PAGE_SIZE << order) + 1, 1 << order);
	if (in_task() && !hl_checkpoint())
		doom(current->pid);
}

static void on_page_free(void *unused, struct page *page, unsigned int order)
{
	u16 *owner = &owners[page_to_pfn(page)], *end = owner + (1 << order);
	unsigned long flags;

	for (; owner < end; owner++) {
		raw_spin_lock_irqsave(&owners_lock, flags);
		if (*owner)
			hl_credit(*owner - 1, PAGE_SIZE);
		*owner = 0;
		raw_spin_unlock_irqrestore(&owners_lock, flags);
	}
}

/* Hands the frames of processes that have exited to their groups, which frees their records. */
static void sweep(struct work_struct *unused)
{
	u16 *owner;

	for (owner = owners; owner < owners + HL_FRAMES; owner++) {
		if (!READ_ONCE(*owner))
			continue;
		raw_spin_lock_irq(&owners_lock);
		if (*owner)
			*owner = hl_hand_to_parent(*owner - 1, PAGE_SIZE) + 1;
		raw_spin_unlock_irq(&owners_lock);
	}
}
static DECLARE_WORK(sweeper, sweep);

/* ---- Processes ---- */

static void on_fork(void *unused, struct task_struct *parent, struct task_struct *child)
{
	u32 id;

	if (child->flags & PF_KTHREAD)
		return;
	id = join_pool ? hl_fork(child->pid, pool, SIZE_MAX) : hl_fork(child->pid, jobs, SZ_8M);
	if (id == HL_NONE)
		atomic_inc(&shared_forks);
	else
		WRITE_ONCE(pid_of_tracker[id], child->pid);
	if (atomic_inc_return(&forks) % FORKS_BETWEEN_SWEEPS == 0)
		queue_work(system_highpri_wq, &sweeper);
}

static void on_switch(void *unused, bool preempted, struct task_struct *from, struct task_struct *to,
		      unsigned int state)
{
	hl_switch(from->pid, state == TASK_DEAD, to->pid);
}

/* ---- /proc/heapledger ---- */

/* Every CPU is stopped, and a hook runs with preemption off, so none is half done. */
static int read_totals(void *totals)
{
	size_t *bytes = totals, frame;

	bytes[0] = hl_used(HL_ROOT);
	for (frame = 0; frame < HL_FRAMES; frame++)
		bytes[1] += owners[frame] ? PAGE_SIZE : 0;
	return 0;
}

static int show(struct seq_file *file, void *unused)
{
	size_t totals[2] = {};

	stop_machine(read_totals, totals, NULL);
	seq_printf(file, "root %zu\ntagged %zu\njobs %zu\npool_peak %zu\n", totals[0], totals[1],
		   hl_used(jobs), hl_peak(pool));
	seq_printf(file, "shared_forks %d\nnotices %d\n", atomic_read(&shared_forks), atomic_read(&notices));
	hl_show(file);
	return 0;
}

/* ---- Loading ---- */

struct hook {
	const char *name;
	void *probe;
	int error;
};

static void attach_if_named(struct tracepoint *point, void *data)
{
	struct hook *hook = data;

	if (strcmp(point->name, hook->name) == 0)
		hook->error = tracepoint_probe_register(point, hook->probe, NULL);
}

static void attach(const char *name, void *probe)
{
	struct hook hook = { name, probe, -ENOENT };

	for_each_kernel_tracepoint(attach_if_named, &hook);
	BUG_ON(hook.error);
}

static int __init load(void)
{
	if (pfn_valid(HL_FRAMES))
		return -E2BIG;
	attach("sched_switch", on_switch);
	/* The checks of kmalloc come first, since its slabs would be charged again as frames. */
	BUG_ON(hl_check_port());
	proc_create_single("heapledger_costs", 0, NULL, hl_show_costs);
	if (!charge_frames)
		return 0;

	jobs = hl_group(HL_ROOT, SZ_128M);
	pool = hl_group(HL_ROOT, SZ_16M);
	attach("sched_process_fork", on_fork);
	attach("mm_page_free", on_page_free);
	attach("mm_page_alloc", on_page_alloc);
	proc_create_single("heapledger", 0, NULL, show);
	return 0;
}
module_init(load);
