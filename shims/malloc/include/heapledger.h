/* heapledger for C and C++: who holds this memory?
 *
 * Linking libheapledger_malloc.a replaces malloc and operator new. Each block is charged to the
 * tracker whose scope its thread is in, and credited to the same one whoever frees it.
 *
 * Any thread may call any function, but not from a signal handler. Sizes are in bytes, and a block
 * counts as its size class. A pointer must be valid unless it is said that it may be NULL. */

#ifndef HEAPLEDGER_H
#define HEAPLEDGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* No limit, or no threshold. */
#define HEAPLEDGER_NONE SIZE_MAX

/* A handle on a holder of memory. A tracker counts its own bytes and its descendants'. */
typedef struct heapledger_tracker heapledger_tracker;

/* Remembers the scope that a thread was in. Do not copy it. */
typedef struct heapledger_scope {
    uint64_t opaque[8];
} heapledger_scope;

/* The tracker that counts everything. Its handle needs no release. */
heapledger_tracker *heapledger_root(void);

/* A new handle on the tracker whose scope this thread is in, or NULL with ENOMEM. A new thread
 * starts in the root's. */
heapledger_tracker *heapledger_current(void);

/* A new tracker beneath `parent`, with no limit. The name is copied. On failure, NULL with errno:
 *   EINVAL        an argument is NULL
 *   EILSEQ        the name is not UTF-8
 *   ENAMETOOLONG  the name has more than 64 bytes
 *   EMLINK        it would be more than 15 levels below the root
 *   ENOMEM        there is no memory for it */
heapledger_tracker *heapledger_child(const heapledger_tracker *parent, const char *name);

/* Gives up a handle, which may be NULL. The tracker's live blocks stay on its ancestors until they
 * are freed, and a thread that is in its scope stays there. */
void heapledger_release(heapledger_tracker *tracker);

/* Charges `tracker` for what this thread allocates, until heapledger_leave(scope). Scopes nest.
 * Leave them on the same thread, innermost first. Leaving one again does nothing. */
void heapledger_enter(const heapledger_tracker *tracker, heapledger_scope *scope);
void heapledger_leave(heapledger_scope *scope);

/* Sets the most that the tracker and its descendants may hold, or lifts it with HEAPLEDGER_NONE.
 * A limit alone refuses no malloc: see heapledger_set_refuse_from and heapledger_checkpoint. */
void heapledger_set_limit(heapledger_tracker *tracker, size_t bytes);

/* Lets requests of at least `size` bytes fail, in the scope of this tracker or a descendant, when
 * they do not fit under every limit up to the root. malloc then gives NULL and ENOMEM, and operator
 * new calls the new-handler and throws std::bad_alloc. 0 means every request. */
void heapledger_set_refuse_from(heapledger_tracker *tracker, size_t size);

/* Whether the work in the current scope may go on. It may not if its tracker is over its own limit,
 * or if it or an ancestor is cancelled. An ancestor over its limit has one victim cancelled. */
bool heapledger_checkpoint(void);

/* Makes checkpoints in and beneath the tracker fail, for good. */
void heapledger_cancel(heapledger_tracker *tracker);

/* The bytes in use, in one load, without what threads have deferred. */
size_t heapledger_used(const heapledger_tracker *tracker);

/* The bytes in use, with what every thread has deferred. */
size_t heapledger_used_exact(const heapledger_tracker *tracker);

/* The most bytes that were ever in use. */
size_t heapledger_peak(const heapledger_tracker *tracker);

/* The tracker's own limit, or HEAPLEDGER_NONE. */
size_t heapledger_limit(const heapledger_tracker *tracker);

/* How many requests that limit has refused. */
size_t heapledger_refusals(const heapledger_tracker *tracker);

#ifdef __cplusplus
} /* extern "C" */

#include <memory>

namespace heapledger {

struct Release {
    void operator()(heapledger_tracker *tracker) const noexcept { heapledger_release(tracker); }
};

/* Owns a handle: heapledger::Tracker query(heapledger_child(heapledger_root(), "query")); */
using Tracker = std::unique_ptr<heapledger_tracker, Release>;

/* In a tracker's scope until destroyed. Do not hold one across a co_await. */
class Scope {
public:
    explicit Scope(const heapledger_tracker *tracker) noexcept { heapledger_enter(tracker, &outer); }
    explicit Scope(const Tracker &tracker) noexcept : Scope(tracker.get()) {}
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope() { heapledger_leave(&outer); }

private:
    heapledger_scope outer;
};

} /* namespace heapledger */
#endif

#endif
