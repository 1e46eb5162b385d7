// All 20 forms count, and a refusal goes to the new-handler and then becomes std::bad_alloc.

#include <heapledger.h>

#include <atomic>
#include <new>
#include <thread>
#include <vector>

#include "check.h"

using heapledger::Scope;
using heapledger::Tracker;
using std::nothrow;

static constexpr std::align_val_t wide{256};

static Tracker limited(size_t limit) {
    Tracker tracker(heapledger_child(heapledger_root(), "limited"));
    heapledger_set_limit(tracker.get(), limit);
    heapledger_set_refuse_from(tracker.get(), 0);
    return tracker;
}

template <class F> static bool throws_bad_alloc(F allocate) {
    try {
        allocate();
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}

static void every_form_counts() {
    Tracker tracker = limited(MIB);
    Scope scope(tracker);
    auto checked = [&](void *block, size_t align, size_t size_class) {
        CHECK(uintptr_t(block) % align == 0 && heapledger_used_exact(tracker.get()) == size_class);
        return block;
    };
    auto plain = [&](void *block) { return checked(block, 16, 112); };
    auto aligned = [&](void *block) { return checked(block, 256, 256); };
    operator delete(plain(operator new(100)));
    operator delete(plain(operator new(100)), 100);
    operator delete(plain(operator new(100, nothrow)), nothrow);
    operator delete[](plain(operator new[](100)));
    operator delete[](plain(operator new[](100)), 100);
    operator delete[](plain(operator new[](100, nothrow)), nothrow);
    operator delete(aligned(operator new(100, wide)), wide);
    operator delete(aligned(operator new(100, wide)), 100, wide);
    operator delete(aligned(operator new(100, wide, nothrow)), wide, nothrow);
    operator delete[](aligned(operator new[](100, wide)), wide);
    operator delete[](aligned(operator new[](100, wide)), 100, wide);
    operator delete[](aligned(operator new[](100, wide, nothrow)), wide, nothrow);
    operator delete(checked(operator new(0), 16, 16));
    operator delete(nullptr);
    CHECK(heapledger_used_exact(tracker.get()) == 0);
}

static void every_form_can_be_refused() {
    Tracker tracker = limited(0);
    Scope scope(tracker);
    CHECK(throws_bad_alloc([] { return operator new(1); }));
    CHECK(throws_bad_alloc([] { return operator new[](1); }));
    CHECK(throws_bad_alloc([] { return operator new(1, wide); }));
    CHECK(throws_bad_alloc([] { return operator new[](1, wide); }));
    CHECK(!operator new(1, nothrow) && !operator new[](1, nothrow));
    CHECK(!operator new(1, wide, nothrow) && !operator new[](1, wide, nothrow));
    CHECK(heapledger_used_exact(tracker.get()) == 0 && heapledger_refusals(tracker.get()) == 8);
    CHECK(heapledger_peak(tracker.get()) == 0);
}

static void the_new_handler_runs_until_there_is_room() {
    static void *spare[3];
    static int calls;
    Tracker tracker = limited(3 * MIB);
    Scope scope(tracker);
    for (void *&block : spare) block = operator new(MIB);
    std::set_new_handler([] {
        if (calls == 3) throw std::bad_alloc();
        operator delete(spare[calls++]);
    });
    void *first = operator new(2 * MIB);
    CHECK(calls == 2);
#ifndef STATIC_RUNTIME
    operator delete(operator new(MIB, nothrow));
    CHECK(calls == 3);
#endif
    CHECK(throws_bad_alloc([] { return operator new(2 * MIB); }) && calls == 3);
    CHECK(!operator new(2 * MIB, nothrow));
    std::set_new_handler(nullptr);
    operator delete(first);
    CHECK(heapledger_used_exact(tracker.get()) == 0);
}

static void another_threads_tracker_is_unaffected() {
    Tracker greedy = limited(4 * MIB), modest = limited(4 * MIB);
    std::atomic<int> caught{0}, rounds{0};
    std::thread neighbour([&] {
        Scope scope(modest);
        for (; caught < 100; rounds++) std::vector<char> rows(3 * MIB);
    });
    while (caught < 100) {
        for (int seen = rounds; rounds == seen;) std::this_thread::yield();
        Scope scope(greedy);
        std::vector<std::vector<char>> rows;
        CHECK(throws_bad_alloc([&] {
            for (int count = 0; count < 1000; count++) rows.emplace_back(100 * KIB);
        }));
        CHECK(rows.size() == 40);
        caught++;
    }
    neighbour.join();
    CHECK(heapledger_refusals(greedy.get()) == 100 && heapledger_peak(greedy.get()) <= 4 * MIB);
    CHECK(heapledger_refusals(modest.get()) == 0 && heapledger_peak(modest.get()) == 3 * MIB);
    CHECK(heapledger_used_exact(greedy.get()) == 0 && heapledger_used_exact(modest.get()) == 0);
}

int main() {
    every_form_counts();
    every_form_can_be_refused();
    the_new_handler_runs_until_there_is_room();
    another_threads_tracker_is_unaffected();
}
