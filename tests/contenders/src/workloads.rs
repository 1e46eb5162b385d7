//! The workloads that every contender runs. Each gives nanoseconds for one operation.

use std::alloc::{Layout, alloc, dealloc};
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex, mpsc};

use serde_json::{Value, json};

use crate::service::{Accounting, Service, Unaccounted};
use crate::{InScope, Run, patterns, timed};

/// How many blocks `alloc-only`, `free-only` and `mixed` keep alive.
const LIVE: usize = 4096;

pub fn measure(run: &Run, in_scope: InScope) -> f64 {
    let Run { operations, size, .. } = *run;
    let layout = Layout::from_size_align(size, 8).unwrap();
    let each =
        |work: &(dyn Fn(&Barrier) -> f64 + Sync)| run.on_threads(in_scope, &|_, start| work(start));
    match run.case.as_str() {
        "pair" => each(&|start| timed(start, || pairs(layout, operations))),
        "alloc-only" => each(&|start| in_rounds(start, layout, operations).0),
        "free-only" => each(&|start| in_rounds(start, layout, operations).1),
        "new-delete" => each(&|start| {
            timed(start, || (0..operations).for_each(|n| drop(black_box(Box::new([n; 8])))))
        }),
        "mixed" => each(&|start| mixed(start, operations)),
        "hand-off" => hand_off(run, in_scope),
        "json" => each(&|start| parse_json(start, 200, operations)),
        "large-json" => each(&|start| parse_json(start, 10_000, operations)),
        "service" => serve(run, Unaccounted),
        "contended-cas" => contended_cas(run),
        _ => patterns::measure(run, in_scope),
    }
}

/// The layout is hidden from the compiler, so nothing about its size class is worked out early.
#[inline(never)]
pub fn pairs(layout: Layout, count: usize) {
    for _ in 0..count {
        // SAFETY: the size is not 0, and the block goes back with its layout.
        unsafe { dealloc(black_box(alloc(black_box(layout))), black_box(layout)) }
    }
}

/// The time to allocate, and the time to free.
fn in_rounds(start: &Barrier, layout: Layout, operations: usize) -> (f64, f64) {
    let (mut blocks, alone) = ([std::ptr::null_mut(); LIVE], &Barrier::new(1));
    start.wait();
    let rounds = operations.div_ceil(LIVE);
    let (allocating, freeing) = (0..rounds).fold((0.0, 0.0), |(allocating, freeing), _| {
        // SAFETY: the size is not 0.
        let first = timed(alone, || blocks.fill_with(|| unsafe { alloc(layout) }));
        let second = timed(alone, || {
            // SAFETY: each block goes back once, with its layout.
            black_box(&blocks).iter().for_each(|it| unsafe { dealloc(*it, layout) })
        });
        (allocating + first, freeing + second)
    });
    let scale = operations as f64 / (rounds * LIVE) as f64;
    (allocating * scale, freeing * scale)
}

pub fn next(seed: &mut u64) -> usize {
    *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*seed >> 33) as usize
}

/// From 8 bytes to 2 KiB, with each doubling as likely as the next.
pub fn mixed_size(seed: &mut u64) -> usize {
    let least = 8 << (next(seed) % 8);
    least + next(seed) % least
}

/// Replaces a random one of the live blocks by one of a random size, and writes to it.
fn mixed(start: &Barrier, operations: usize) -> f64 {
    let seed = &mut 1;
    let new = |seed: &mut u64| {
        let mut block = Vec::<u8>::with_capacity(mixed_size(seed));
        block.push(1);
        block
    };
    let mut blocks: Vec<_> = (0..LIVE).map(|_| new(seed)).collect();
    timed(start, || {
        (0..operations).for_each(|_| black_box(&mut blocks)[next(seed) % LIVE] = new(seed))
    })
}

/// Even threads allocate, and odd ones free what they are sent.
fn hand_off(run: &Run, in_scope: InScope) -> f64 {
    const PARCEL: usize = 1024;
    let channel = |_| {
        let (sender, receiver) = mpsc::sync_channel::<Vec<Vec<u8>>>(8);
        (sender, Mutex::new(receiver))
    };
    let channels: Vec<_> = (0..run.threads / 2).map(channel).collect();
    run.on_threads(in_scope, &|index, start| {
        let (sender, receiver) = &channels[index / 2];
        timed(start, || {
            for _ in 0..run.operations / PARCEL {
                if index % 2 == 0 {
                    sender
                        .send((0..PARCEL).map(|_| Vec::with_capacity(run.size)).collect())
                        .unwrap();
                } else {
                    drop(receiver.lock().unwrap().recv().unwrap());
                }
            }
        })
    })
}

fn parse_json(start: &Barrier, objects: usize, operations: usize) -> f64 {
    let user = |id: usize| {
        json!({"id": id, "name": format!("user {id}"), "tags": ["new", "trial"], "score": 0.5,
            "address": {"street": "1 Long Street", "zip": id * 7}, "about": "text ".repeat(id % 20)})
    };
    let text = Value::Array((0..objects).map(user).collect()).to_string();
    let parse = |_| drop(black_box(serde_json::from_str::<Value>(&text).unwrap()));
    timed(start, || (0..operations).for_each(parse))
}

pub fn serve<A: Accounting>(run: &Run, accounting: A) -> f64 {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(run.threads).build();
    let (runtime, service) = (runtime.unwrap(), Service::new(accounting));
    runtime.block_on(service.serve(run.operations / 10));
    let taken = timed(&Barrier::new(1), || _ = runtime.block_on(service.serve(run.operations)));
    taken / run.operations as f64
}

/// T: one attempt at a compare-and-swap, on a word that every thread is attempting.
fn contended_cas(run: &Run) -> f64 {
    let word = AtomicUsize::new(0);
    let attempt = |seen: usize, _| {
        word.compare_exchange(seen, seen + 1, Relaxed, Relaxed)
            .map_or_else(|now| now, |was| was + 1)
    };
    run.on_threads(&|work| work(), &|_, start| {
        timed(start, || _ = (0..run.operations).fold(0, attempt))
    })
}
