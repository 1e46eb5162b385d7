/* Allocates before main, in thread teardown, in fork handlers, after fork and at exit, while other
 * threads are busy. Each child ends with exit, and its process id is printed. */

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static atomic_bool done;
static _Atomic(void *) passed;
static pthread_key_t key;

static void churn(void) {
    for (size_t size = 1; size < MIB; size *= 3) {
        void *block = malloc(size);
        CHECK(block);
        free(atomic_exchange(&passed, block));
    }
}

/* It asks for every round of destructors, so the last runs after the ledger's own. */
static void destroy(void *round) {
    churn();
    pthread_setspecific(key, round);
}

static void *brief(void *unused) {
    pthread_setspecific(key, &key);
    churn();
    return unused;
}

static void run_a_thread(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, brief, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void *busy(void *unused) {
    while (!done) {
        for (int round = 0; round < 20; round++) churn();
        run_a_thread();
    }
    return unused;
}

static void before_any_library(void) {
    /* From key 32 on, glibc allocates to store a value, and frees that after the last destructor. */
    for (int count = 0; count < 40; count++) pthread_key_create(&key, destroy);
    pthread_atfork(churn, churn, churn);
    churn();
}
#ifdef __GLIBC__
__attribute__((used, section(".preinit_array")))
#else
__attribute__((used, section(".init_array")))
#endif
static void (*early)(void) = before_any_library;

__attribute__((destructor)) static void after_main(void) { churn(); }

int main(void) {
    pthread_t threads[3];
    alarm(60);
    for (int at = 0; at < 3; at++) CHECK(pthread_create(&threads[at], NULL, busy, NULL) == 0);
    for (int count = 0; count < 20; count++) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            alarm(30);
            run_a_thread();
            exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        dprintf(STDOUT_FILENO, "%d\n", child);
    }
    done = 1;
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
}
