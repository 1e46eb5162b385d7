/* The C API. */

#include <errno.h>
#include <heapledger.h>
#include <pthread.h>
#include <string.h>

#include "check.h"

#define FAILS(call, cause) (errno = 0, (call) == NULL && errno == (cause))

static void *free_it(void *block) {
    free(block);
    return NULL;
}

static void scopes_nest_and_frees_find_the_owner(void) {
    heapledger_tracker *tenant = heapledger_child(heapledger_root(), "tenant");
    heapledger_scope outer, inner;
    heapledger_enter(tenant, &outer);
    heapledger_tracker *query = heapledger_child(tenant, "query");
    heapledger_enter(query, &inner);
    void *small = malloc(100), *large = malloc(MIB);
    heapledger_tracker *current = heapledger_current();
    heapledger_leave(&inner);
    void *own = malloc(5000);
    heapledger_leave(&outer);
    heapledger_leave(&inner);
    free(malloc(2 * MIB));

    CHECK(heapledger_used(query) == MIB + 112 && heapledger_used_exact(current) == MIB + 112);
    CHECK(heapledger_used_exact(tenant) == MIB + 112 + 5120);
    heapledger_release(query);
    heapledger_release(current);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, free_it, small) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(heapledger_used_exact(tenant) == MIB + 5120);
    free(large);
    free(own);
    CHECK(heapledger_used_exact(tenant) == 0 && heapledger_peak(tenant) == MIB + 112 + 5120);
    heapledger_release(tenant);
}

static void only_a_threshold_makes_malloc_fail(void) {
    heapledger_tracker *query = heapledger_child(heapledger_root(), "query");
    heapledger_scope scope;
    CHECK(heapledger_limit(query) == HEAPLEDGER_NONE);
    heapledger_set_limit(query, MIB);
    CHECK(heapledger_limit(query) == MIB);
    heapledger_enter(query, &scope);

    void *block = malloc(2 * MIB);
    CHECK(block && !heapledger_checkpoint());
    free(block);
    CHECK(heapledger_checkpoint());

    heapledger_set_refuse_from(query, 64 * KIB);
    CHECK((block = malloc(MIB)));
    CHECK(FAILS(malloc(64 * KIB), ENOMEM) && FAILS(calloc(64, KIB), ENOMEM));
    CHECK(FAILS(realloc(block, MIB + 1), ENOMEM));
    CHECK(heapledger_refusals(query) == 3 && heapledger_used_exact(query) == MIB);
    void *below = malloc(64 * KIB - 1);
    CHECK(below && (block = realloc(block, MIB / 2)));
    free(below);
    free(block);

    heapledger_set_limit(query, HEAPLEDGER_NONE);
    CHECK((block = malloc(2 * MIB)));
    free(block);
    heapledger_cancel(query);
    CHECK(!heapledger_checkpoint());
    heapledger_leave(&scope);
    CHECK(heapledger_checkpoint());
    heapledger_release(query);
}

static void bad_input_names_its_cause(void) {
    heapledger_tracker *tracker = heapledger_root();
    char name[66] = {0};
    memset(name, 'n', 65);
    CHECK(FAILS(heapledger_child(tracker, name), ENAMETOOLONG));
    CHECK(FAILS(heapledger_child(tracker, "\xff"), EILSEQ));
    CHECK(FAILS(heapledger_child(tracker, NULL), EINVAL));
    CHECK(FAILS(heapledger_child(NULL, "orphan"), EINVAL));
    for (int depth = 1; depth <= 15; depth++) {
        heapledger_tracker *child = heapledger_child(tracker, name + 1);
        heapledger_release(tracker);
        CHECK((tracker = child));
    }
    CHECK(FAILS(heapledger_child(tracker, "deep"), EMLINK));
    heapledger_release(tracker);
    heapledger_release(NULL);
}

int main(void) {
    scopes_nest_and_frees_find_the_owner();
    only_a_threshold_makes_malloc_fail();
    bad_input_names_its_cause();
}
