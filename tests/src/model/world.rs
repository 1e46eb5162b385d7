//! A ledger on a simulated machine, and the model beside it. Each step is taken on both.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use heapledger_core::{Charge, Error, MAX_DEPTH};
use heapledger_core::{Observer, Sample, Sampler, Scope, Tag, Tracked};

use super::blocks::Block;
use super::failing::{AnyBackend, Failing};
use super::kind::Kind;
use super::ops::{Amount, Op, Setup, Step, StorageKind, Within};
use super::peaks::LeastPeaks;
use super::raw::into_tag;
use super::reference::{Holding, Model, Node, Refused};
use crate::sim::{Sim, SimLedger, SimTracker, Thread};

const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];

/// The ledger's side of one of the model's trackers.
pub struct Real<'l, S: Kind> {
    /// `None` once it is dropped.
    pub handle: Option<SimTracker<'l, S>>,
    pub cap: Option<usize>,
    /// Whether every change so far was made in its own scope, with no other thread in it.
    pub kept_to_its_scope: bool,
    pub greatest_lag: usize,
}

/// A thread, and the scopes that it has entered: each tracker, with the scope that it replaced.
pub struct Actor<'l, S: Kind> {
    thread: Rc<Thread<'l, S>>,
    scopes: Vec<(usize, Scope<'l, Sim, S>)>,
}

/// Where a step is taken.
#[derive(Clone, Copy)]
pub struct Place {
    pub thread: usize,
    pub scope: usize,
    pub refusals_on: bool,
}

pub struct World<'l, S: Kind> {
    pub setup: Setup,
    pub ledger: &'l SimLedger<S>,
    pub tagged: &'l Tracked<'l, Failing<'l>, SimLedger<S>>,
    pub untagged: &'l Tracked<'l, Failing<'l>, SimLedger<S>, false>,
    pub model: Model,
    pub least_peaks: LeastPeaks,
    pub trackers: Vec<Real<'l, S>>,
    pub actors: HashMap<usize, Actor<'l, S>>,
    pub blocks: Vec<Block<'l, S>>,
    charges: Vec<(Holding, Charge<'l, Sim, S>)>,
    /// The charges that have no handle.
    pub raw: Vec<(Holding, Tag)>,
}

struct Deaf;

impl Observer for Deaf {
    fn allocated(&self, _: &Sample) {}

    fn freed(&self, _: usize) {}
}

/// It has the least interval that leaves a fast path open.
static SAMPLER: Sampler =
    Sampler { interval: 8 << 10, sizes: 0..=usize::MAX, peak_step: 0, observer: &Deaf };

pub fn run<S: Kind>(backend: &dyn AnyBackend, setup: Setup, steps: &[Step]) {
    let (ledger, fails) = (&*Box::<SimLedger<S>>::default(), &Cell::new(false));
    if let Some((per_cpu, buffer)) = setup.budget {
        ledger.set_budget(per_cpu, buffer);
    }
    ledger.set_sampler(Some(&SAMPLER).filter(|_| setup.is_sampled));
    let backend = Failing { backend, fails };
    let root =
        Real { handle: Some(ledger.root()), cap: None, kept_to_its_scope: false, greatest_lag: 0 };
    let mut world = World {
        setup,
        ledger,
        tagged: &Tracked::with(ledger, backend),
        untagged: &Tracked::untagged_with(ledger, backend),
        model: Model(vec![Node::default()]),
        least_peaks: LeastPeaks::default(),
        trackers: vec![root],
        actors: HashMap::new(),
        blocks: Vec::new(),
        charges: Vec::new(),
        raw: Vec::new(),
    };
    let crowd: usize =
        if setup.storage == StorageKind::CrowdedGrowing { take_all_names(ledger) } else { 0 };
    let crowds = Holding { owner: 0, bytes: crowd };
    world.replace(Place { thread: 0, scope: 0, refusals_on: true }, Holding::NOTHING, crowds);
    world.model.0[0].left_by_others = crowd;
    let take = |world: &mut World<'_, S>, step: Step| {
        fails.set(step.backend_fails);
        world.take(step);
        world.compare(setup.reads_every_step || matches!(step.op, Op::ReadFigures));
    };
    steps.iter().flat_map(Step::parts).for_each(|step| take(&mut world, step));
    world.compare(true);
    while let Some(op) = world.next_release() {
        world.take(Step::plain(steps.last().map_or(0, |step| step.thread), op));
    }
    world.compare(true);
    world.actors.clear();
    world.compare(true);
    assert_eq!((ledger.root().used(), ledger.impossible_credits()), (crowd, 0));
}

/// Drops so many small owners that no other keeps its name, and returns the bytes that they own.
fn take_all_names<S: Kind>(ledger: &SimLedger<S>) -> usize {
    let crowd: SimTracker<'_, S> = S::child(&ledger.root(), "crowd").build().unwrap();
    let sizes = [1, 4, 16, 64, 256].into_iter().flat_map(|size| [size; 32]);
    for size in [1; 2048].into_iter().chain(sizes) {
        let charge = S::child(&crowd, "owner").build().unwrap().charge(size).unwrap();
        into_tag(ledger, charge);
    }
    crowd.used()
}

impl<'l, S: Kind> World<'l, S> {
    fn next_release(&self) -> Option<Op> {
        let free = (!self.blocks.is_empty()).then_some(Op::Free { block: 0 });
        free.or((!self.charges.is_empty()).then_some(Op::Credit { charge: 0 }))
            .or((!self.raw.is_empty()).then_some(Op::CreditRaw { raw: 0 }))
    }

    /// One of the trackers that have a handle.
    pub fn live(&self, number: usize) -> (usize, SimTracker<'l, S>) {
        let handles = self.trackers.iter().enumerate();
        let live: Vec<_> =
            handles.filter_map(|(at, real)| Some((at, real.handle.as_ref()?))).collect();
        let (index, handle) = live[number % live.len()];
        (index, handle.clone())
    }

    fn scope_of(actor: &Actor<'l, S>) -> usize {
        actor.scopes.last().map_or(0, |(tracker, _)| *tracker)
    }

    fn take(&mut self, step: Step) {
        let (ledger, cpu) = (self.ledger, step.thread % self.setup.cpus);
        let new = || Actor { thread: Rc::new(Thread::on(ledger, cpu)), scopes: Vec::new() };
        let actor = self.actors.entry(step.thread).or_insert_with(new);
        let thread = actor.thread.clone();
        let place = Place { thread: step.thread, scope: Self::scope_of(actor), refusals_on: true };
        let within = match step.op {
            Op::Enter { .. } | Op::Leave | Op::EndContext | Op::Drop { .. } => Within::Nothing,
            _ => step.within,
        };
        thread.run(|| match within {
            Within::Nothing => self.apply(step, place),
            Within::Handler => thread.interrupt(|| self.apply(step, Place { scope: 0, ..place })),
            Within::RefusalsOff => {
                ledger.without_refusals(|| self.apply(step, Place { refusals_on: false, ..place }));
            }
            Within::Scope(number) => {
                let (scope, tracker) = self.live(number);
                self.least_peaks.switch(place.scope, scope);
                tracker.scope(|| self.apply(step, Place { scope, ..place }));
                self.least_peaks.switch(scope, place.scope);
            }
        });
        self.least_peaks.switch(place.scope, Self::scope_of(&self.actors[&step.thread]));
    }

    fn apply(&mut self, step: Step, place: Place) {
        assert_eq!(Some(self.ledger.current()), self.trackers[place.scope].handle);
        let actor = self.actors.get_mut(&place.thread).expect("`take` made it");
        match step.op {
            Op::Allocate { via, size, align, zeroed } => {
                self.allocate(step, place, via, size, align, zeroed)
            }
            Op::Resize { block, size } => self.resize(step, place, block, size),
            Op::Free { block } => self.free(place, block),
            Op::Charge { tracker, bytes } => self.charge(step.refusable, place, tracker, bytes),
            Op::MoveCharge { charge, to } => self.move_charge(place, charge, to),
            Op::ResizeCharge { charge, bytes } => self.resize_charge(place, charge, bytes),
            Op::Credit { charge } if !self.charges.is_empty() => {
                let (holding, _) = self.charges.swap_remove(charge % self.charges.len());
                self.replace(place, holding, Holding::NOTHING);
            }
            Op::MakeRaw { charge } if !self.charges.is_empty() => {
                let (holding, charge) = self.charges.swap_remove(charge % self.charges.len());
                self.make_raw(holding, charge);
            }
            Op::HandToParent { raw } => self.hand_to_parent(place, raw),
            Op::CreditRaw { raw } => self.credit_raw(place, raw),
            Op::Enter { tracker } => {
                let (index, handle) = self.live(tracker);
                let outer = self.ledger.swap_scope(handle.into());
                self.actors
                    .get_mut(&place.thread)
                    .expect("`take` made it")
                    .scopes
                    .push((index, outer));
            }
            Op::Leave => drop(actor.scopes.pop().map(|(_, outer)| self.ledger.swap_scope(outer))),
            Op::Create { parent, limit, cap } => self.create(parent, limit, cap),
            Op::Drop { tracker } => self.drop_handle(tracker),
            Op::Cancel { tracker, has_finished } => {
                let (index, handle) = self.live(tracker);
                if has_finished {
                    handle.finish()
                } else {
                    handle.cancel()
                }
                let node = &mut self.model.0[index];
                node.has_finished |= has_finished && !node.cancelled;
                node.cancelled = true;
            }
            Op::Checkpoint => self.checkpoint(place.scope),
            Op::ResetPeak { tracker } => {
                let (index, handle) = self.live(tracker);
                handle.reset_peak();
                self.model.0[index].peak = self.model.0[index].used;
                self.least_peaks.reset(&self.model, index);
            }
            Op::SetLimit { tracker, above_usage, limit } => {
                let (index, handle) = self.live(tracker);
                let node = &mut self.model.0[index];
                node.limit = limit.map(|limit| if above_usage { node.used + limit } else { limit });
                handle.set_limit(node.limit);
            }
            Op::SetCap { tracker, cap } => {
                let (index, handle) = self.live(tracker);
                handle.set_cap(cap);
                self.trackers[index].cap = cap;
            }
            Op::SetThreshold { tracker, size } => {
                let (index, handle) = self.live(tracker);
                handle.set_refuse_from(size);
                self.model.0[index].refuse_from = size;
            }
            Op::CountAllocations { tracker } => {
                let (index, handle) = self.live(tracker);
                handle.count_allocations();
                self.model.0[index].is_counting = S::DEFERS;
            }
            Op::ReadRetained { tracker } => self.compare_retained(tracker),
            Op::Migrate { cpu } => actor.thread.migrate(cpu),
            Op::EndContext => {
                self.ledger.end_context();
                actor.scopes.clear();
            }
            Op::ResumeContext => self.ledger.resume_context(),
            Op::Flush => {
                self.ledger.flush();
                self.least_peaks.end_run();
                self.compare_published();
            }
            Op::Credit { .. } | Op::MakeRaw { .. } | Op::Evict { .. } | Op::ReadFigures => {}
        }
    }

    pub fn bytes(&self, amount: Amount, tracker: usize) -> usize {
        match amount {
            Amount::Bytes(bytes) => bytes,
            Amount::Room(more) => self.model.room(tracker).unwrap_or(0).saturating_add_signed(more),
        }
    }

    /// What the model says of a request that replaces `old` by `new`.
    pub fn decide(&mut self, refusable: bool, old: Holding, new: Holding) -> Result<(), Refused> {
        if refusable { self.model.admit(old, new) } else { Ok(()) }
    }

    /// Makes a change in the model, and notes which peaks need no longer be exact.
    pub fn replace(&mut self, place: Place, old: Holding, new: Holding) {
        self.reassign(place, old, new);
        self.least_peaks.follow(&self.model, old, new);
    }

    /// [`Self::replace`] for a change that no live tracker sees.
    pub fn reassign(&mut self, place: Place, old: Holding, new: Holding) {
        let mut others = self.actors.iter().filter(|(thread, _)| **thread != place.thread);
        let shares_scope = others.any(|(_, actor)| Self::scope_of(actor) == place.scope);
        for holding in [old, new].into_iter().filter(|holding| holding.bytes > 0) {
            for tracker in self.model.path(holding.owner) {
                self.trackers[tracker].kept_to_its_scope &= tracker == place.scope && !shares_scope;
            }
        }
        self.model.replace(old, new);
    }

    /// The names from the root down.
    pub fn path_text(&self, tracker: usize) -> String {
        let path = self.model.path(tracker);
        let names =
            path.iter().rev().map(|at| if *at == 0 { "root" } else { NAMES[at % NAMES.len()] });
        names.collect::<Vec<_>>().join("/")
    }

    fn charge(&mut self, refusable: bool, place: Place, tracker: usize, amount: Amount) {
        let (owner, handle) = self.live(tracker);
        let new = Holding { owner, bytes: self.bytes(amount, owner) };
        let expected = self.decide(refusable && place.refusals_on, Holding::NOTHING, new);
        let outcome =
            if refusable { handle.try_charge(new.bytes) } else { handle.charge(new.bytes) };
        self.compare_decision(outcome.as_ref().err(), expected, false);
        if let Ok(charge) = outcome {
            self.replace(place, Holding::NOTHING, new);
            self.charges.push((new, charge));
        }
    }

    fn resize_charge(&mut self, place: Place, charge: usize, amount: Amount) {
        let Some(at) = charge.checked_rem(self.charges.len()) else { return };
        let old = self.charges[at].0;
        let new = Holding { bytes: self.bytes(amount, old.owner), ..old };
        let expected = self.decide(place.refusals_on, old, new);
        let outcome = self.charges[at].1.try_resize(new.bytes);
        self.compare_decision(outcome.as_ref().err(), expected, false);
        if outcome.is_ok() {
            self.replace(place, old, new);
            self.charges[at].0 = new;
        }
    }

    fn move_charge(&mut self, place: Place, charge: usize, to: usize) {
        let Some(at) = charge.checked_rem(self.charges.len()) else { return };
        let ((owner, handle), old) = (self.live(to), self.charges[at].0);
        let new = Holding { owner, ..old };
        let expected = self.decide(place.refusals_on, old, new);
        let outcome = self.charges[at].1.move_to(&handle);
        self.compare_decision(outcome.as_ref().err(), expected, false);
        if outcome.is_ok() {
            self.replace(place, old, new);
            self.charges[at].0 = new;
        }
    }

    fn create(&mut self, parent: usize, limit: Option<usize>, cap: Option<usize>) {
        let (parent, handle) = self.live(parent);
        let mut builder = S::child(&handle, NAMES[self.trackers.len() % NAMES.len()]);
        if let Some(limit) = limit {
            builder = builder.limit(limit);
        }
        if let Some(cap) = cap {
            builder = builder.cap(cap);
        }
        let outcome = builder.build();
        let is_too_deep = self.model.path(parent).len() > MAX_DEPTH;
        match &outcome {
            Ok(_) => assert!(!is_too_deep && !self.table_is_full().0),
            Err(Error::TableFull) => assert!(!is_too_deep && self.table_is_full().1),
            Err(error) => assert!(is_too_deep && *error == Error::TooDeep),
        }
        if let Ok(handle) = outcome {
            self.model.0.push(Node { parent: Some(parent), limit, ..Node::default() });
            self.trackers.push(Real {
                handle: Some(handle),
                cap,
                kept_to_its_scope: true,
                greatest_lag: 0,
            });
        }
    }

    /// Whether `build` must find the table full, and whether it may (promise 8).
    fn table_is_full(&self) -> (bool, bool) {
        let count_with_ancestors = |is_needed: &dyn Fn(usize) -> bool| {
            let needed = (0..self.trackers.len()).filter(|index| is_needed(*index));
            needed.flat_map(|index| self.model.path(index)).collect::<HashSet<usize>>().len()
        };
        let is_live = |index: usize| self.trackers[index].handle.is_some();
        let live = count_with_ancestors(&is_live);
        let owners = count_with_ancestors(&|index| is_live(index) || self.model.0[index].used > 0);
        let Some(most_owners) = S::OWNERS else { return (owners == S::SLOTS, owners == S::SLOTS) };
        let must = live == S::SLOTS || owners == most_owners;
        // A dropped tracker cannot shrink while another context's counter is still for it.
        (must, must || (S::DEFERS && !self.actors.is_empty() && owners >= S::SLOTS))
    }

    /// Drops the last handle on a tracker. One that something else has a handle on stays.
    fn drop_handle(&mut self, tracker: usize) {
        let (index, _) = self.live(tracker);
        let mut scopes = self.actors.values().flat_map(|actor| &actor.scopes);
        if index != 0
            && !scopes.any(|(scope, _)| *scope == index)
            && !self.charges.iter().any(|(holding, _)| holding.owner == index)
            && !self.blocks.iter().any(|block| block.has_handle_on(index))
        {
            self.trackers[index].handle = None;
        }
    }
}
