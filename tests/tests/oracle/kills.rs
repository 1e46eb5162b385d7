//! A task is killed at each point where its port allows that, and leaves nothing in the ledger.
//!
//! The task is a thread that never goes on from that point, so its stack stays as it left it.

use std::alloc::System;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};

use heapledger_core::{
    Batched, Context, Fixed, Hooks, Ledger, Plain, Platform, Storage, Tracked, Tracker,
};

use crate::Block;

/// One core, which the test and the task take turns on.
struct Rtos {
    context: Context,
    deferrals: AtomicUsize,
    /// How many more points the task passes. It is 0 while the test itself runs.
    points_left: AtomicUsize,
    on_kill: Mutex<Option<mpsc::Sender<bool>>>,
}

impl Rtos {
    /// Kills `task` at its `point`th chance, and returns false if it finished first.
    fn kill_at(&'static self, point: usize, task: impl FnOnce() + Send + 'static) -> bool {
        let (stopped, was_killed) = mpsc::channel();
        *self.on_kill.lock().unwrap() = Some(stopped);
        self.points_left.store(point, SeqCst);
        let task = move || {
            let finished = std::panic::catch_unwind(std::panic::AssertUnwindSafe(task));
            let stopped = self.on_kill.lock().unwrap().take().unwrap();
            finished.map(|()| stopped.send(false)).unwrap().unwrap();
        };
        std::thread::Builder::new().stack_size(256 << 10).spawn(task).unwrap();
        let was_killed = was_killed.recv().unwrap();
        self.points_left.store(0, SeqCst);
        was_killed
    }

    fn preemption_point(&self) {
        let count_down = |left: usize| left.checked_sub(1);
        if self.deferrals.load(SeqCst) == 0
            && self.points_left.fetch_update(SeqCst, SeqCst, count_down) == Ok(1)
        {
            let on_kill = self.on_kill.lock().unwrap().take().unwrap();
            on_kill.send(true).unwrap();
            loop {
                std::thread::park();
            }
        }
    }
}

// SAFETY: the test waits while the task runs.
unsafe impl Platform for Rtos {
    const NEW: Self = Self {
        context: Context::new(),
        deferrals: AtomicUsize::new(0),
        points_left: AtomicUsize::new(0),
        on_kill: Mutex::new(None),
    };

    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        self.defer_kills();
        let result = f(Some(&self.context));
        self.allow_kills();
        result
    }

    fn cpu_id(&self) -> Option<usize> {
        Some(0)
    }

    fn defer_kills(&self) {
        self.preemption_point();
        self.deferrals.fetch_add(1, SeqCst);
    }

    fn allow_kills(&self) {
        self.deferrals.fetch_sub(1, SeqCst);
        self.preemption_point();
    }
}

static VICTIMS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

impl Hooks for Rtos {
    fn notify_victim(id: u32) {
        VICTIMS.lock().unwrap().push(id);
    }
}

const LIMIT: usize = 100_000;

fn work<S: Storage>(ledger: &Ledger<Rtos, S>, inner: &Tracker<Rtos, S>, full: &Tracker<Rtos, S>) {
    let heap = Tracked::with(ledger, Plain(System));
    let take = |size: usize| Block::new(&heap, size).ok_or(());
    inner.scope(|| {
        let mut block = ledger.refusable(0, || take(5000)).unwrap();
        ledger.refusable(0, || block.resize(9000).then_some(()).ok_or(())).unwrap();
        drop(block);
        // The second request is made while the first one's refusal is yet to be read.
        let twice = || {
            full.scope(|| take(10)).or_else(|()| ledger.refusable(0, || take(LIMIT)).map_err(drop))
        };
        assert!(ledger.refusable(0, twice).is_err() && ledger.try_charge(LIMIT + 1).is_err());
        ledger.without_refusals(|| ledger.checkpoint()).unwrap();
    });
    assert!(ledger.root().totals().refusals > 0);
    full.cancel();
    assert!(full.scope(|| ledger.checkpoint()).is_err());
}

/// Kills the task at its `point`th chance, and returns false if it finished first.
fn kill_at<S: Storage>(
    point: usize,
    child: fn(&Tracker<'static, Rtos, S>) -> Tracker<'static, Rtos, S>,
) -> bool {
    let ledger: &'static Ledger<Rtos, S> = Box::leak(Box::default());
    let (rtos, group) = (ledger.platform(), child(&ledger.root()));
    let [own, inner, full] = [(); 3].map(|()| child(&group).into_raw());
    // SAFETY: the test gives up each handle once, after the task has stopped.
    let handle = move |id| std::mem::ManuallyDrop::new(unsafe { Tracker::from_raw(ledger, id) });
    group.set_limit(Some(LIMIT));
    handle(full).set_limit(Some(0));
    drop(ledger.swap_scope((*handle(own)).clone().into()));

    let was_killed = rtos.kill_at(point, move || work(ledger, &handle(inner), &handle(full)));

    drop(ledger.swap_scope(ledger.root().into()));
    [own, inner, full]
        .into_iter()
        .for_each(|id| drop(std::mem::ManuallyDrop::into_inner(handle(id))));
    assert!(group.rows().skip(1).all(|row| row.dropped), "a handle is left at point {point}");
    let blocks = group.used_exact();
    assert!([0, 5001, 9001].contains(&blocks), "{blocks} bytes are left at point {point}");
    assert!(group.try_charge(LIMIT - blocks).is_ok(), "a reservation is left at point {point}");
    // The root and the group have two of the five slots, and a block that was left keeps one.
    let others: Vec<_> = (0..3 - usize::from(blocks > 0)).map(|_| child(&ledger.root())).collect();
    assert!(others.iter().all(|other| other.used_exact() == 0));
    was_killed
}

#[test]
fn a_task_that_is_killed_anywhere_leaves_no_slot_or_reservation() {
    let fixed =
        (1..).take_while(|at| kill_at::<Fixed<5>>(*at, |it| it.child("t").build().unwrap()));
    let batched = (1..)
        .take_while(|at| kill_at::<Batched<5, 1, 1>>(*at, |it| it.child("t").build().unwrap()));
    assert!(fixed.count() > 30 && batched.count() > 30);
}

#[test]
fn the_port_is_told_of_a_victim_once() {
    let ledger = Ledger::<Rtos, Fixed<4, (), Rtos>>::new();
    let group = ledger.root().child("group").limit(1000).build().unwrap();
    let [sleeper, worker] = ["sleeper", "worker"].map(|name| group.child(name).build().unwrap());
    let _held = (sleeper.charge(1000).unwrap(), worker.charge(10).unwrap());
    (0..3).for_each(|_| worker.scope(|| ledger.checkpoint()).unwrap());
    worker.cancel();
    assert_eq!(*VICTIMS.lock().unwrap(), [sleeper.id()]);
}

#[test]
fn a_task_that_is_killed_in_a_move_leaves_the_bytes_with_one_tracker() {
    let is_killed_at = |point: &usize| {
        let ledger: &'static Ledger<Rtos, Batched<3, 1, 1>> = Box::leak(Box::default());
        let [from, to] = ["from", "to"].map(|name| ledger.root().child(name).build().unwrap());
        let (mut charge, target) = (from.charge(100).unwrap(), to.clone());
        let was_killed = ledger.platform().kill_at(*point, move || {
            charge.move_to(&target).unwrap();
            std::mem::forget(charge);
        });
        assert_eq!(from.used_exact() + to.used_exact(), 100, "at point {point}");
        was_killed
    };
    assert!((1..).take_while(is_killed_at).count() > 1);
}
