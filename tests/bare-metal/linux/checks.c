/* The checks that run in the kernel. */

#include <linux/hrtimer.h>
#include <linux/kthread.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "module.h"

#ifdef CONFORMANCE
#define TASKS 5

static atomic_t violations, handlers;

static enum hrtimer_restart check_handler(struct hrtimer *timer)
{
	atomic_add(!hl_handler_conforms(), &violations);
	atomic_inc(&handlers);
	hrtimer_forward_now(timer, NSEC_PER_MSEC);
	return HRTIMER_RESTART;
}

static int check_task(void *done)
{
	atomic_add(!hl_task_conforms(50000), &violations);
	kthread_complete_and_exit(done, 0);
}

/* More tasks than CPUs, so they are preempted and migrate, with a handler that interrupts them. */
static bool conforms(void)
{
	static struct hrtimer timer;
	static DECLARE_COMPLETION(done);
	int i;

	hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	timer.function = check_handler;
	hrtimer_start(&timer, NSEC_PER_MSEC, HRTIMER_MODE_REL_HARD);
	for (i = 0; i < TASKS; i++)
		kthread_run(check_task, &done, "conformance");
	for (i = 0; i < TASKS; i++)
		wait_for_completion(&done);
	hrtimer_cancel(&timer);
	return atomic_read(&violations) == 0 && atomic_read(&handlers) > 0;
}
#else
static bool conforms(void) { return true; }
#endif

static u32 sized;

static void check_sizes(void *failures)
{
	size_t size;

	for (size = 8; size <= SZ_1M; size *= 2) {
		void *block = hl_kmalloc(size);

		*(int *)failures += !block || ksize(block) != size || hl_used(sized) != size;
		if (block)
			hl_kfree(memset(block, 0xff, size), size);
		*(int *)failures += hl_used(sized) != 0;
	}
}

int hl_check_port(void)
{
	int failures = 0;

	if (!conforms()) {
		pr_err("heapledger: the port fails the conformance suite\n");
		return -EINVAL;
	}
	sized = hl_group(HL_ROOT, SZ_16M);
	hl_call(sized, check_sizes, &failures);
	if (failures)
		pr_err("heapledger: a tracked kmalloc of a power of two does not keep its size\n");
	return failures;
}

/* ---- Instructions. Under `-icount shift=0`, the time stamp counter counts them. ---- */

#define PAIRS 4096
#define ROUNDS 16

/* The compiler must not see it, or it would choose the slab for kmalloc in advance. */
static size_t size = 64;

static void bare_pair(void) { kfree(kmalloc(READ_ONCE(size), GFP_KERNEL)); }
static void memcg_pair(void) { kfree(kmalloc(READ_ONCE(size), GFP_KERNEL | __GFP_ACCOUNT)); }
static void tracked_pair(void) { hl_kfree(hl_kmalloc(READ_ONCE(size)), size); }

/* The average of a round, slow paths included. The least round is one that no interrupt fell in. */
static noinline long instructions(void (*pair)(void))
{
	u64 least = U64_MAX, start;
	int round, i;

	OPTIMIZER_HIDE_VAR(pair);
	for (round = 0; round < ROUNDS; round++) {
		start = rdtsc();
		for (i = 0; i < PAIRS; i++)
			pair();
		least = min(least, rdtsc() - start);
	}
	return DIV_ROUND_CLOSEST(least, PAIRS);
}

static void count_tracked(void *count) { *(long *)count = instructions(tracked_pair); }

/* The reader should be in a cgroup three deep, as the tracker is. */
int hl_show_costs(struct seq_file *file, void *unused)
{
	u32 leaf = hl_group(hl_group(hl_group(HL_ROOT, SZ_128M), SZ_128M), SZ_128M);
	long bare = instructions(bare_pair), forced, refusable;

	hl_call(leaf, count_tracked, &forced);
	hl_refuse_all(leaf);
	hl_call(leaf, count_tracked, &refusable);
	seq_printf(file, "linux-bare %ld\nlinux-memcg %ld\nlinux-pair %ld\nlinux-refusable %ld\n", bare,
		   instructions(memcg_pair) - bare, forced - bare, refusable - bare);
	return 0;
}
