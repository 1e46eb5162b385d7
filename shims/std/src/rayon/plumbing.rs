//! Puts each sequential piece of a parallel iterator in its scope.
//!
//! rayon makes a folder, and from an indexed source an iterator, on the thread that runs a piece,
//! and keeps them until the piece ends. The thread is in scope for as long as either lives, which
//! covers the closures on both sides of it and costs nothing for each item.

use std::cell::Cell;
use std::marker::PhantomData;

use rayon::iter::plumbing::{
    Consumer, Folder, Producer, ProducerCallback, Reducer, UnindexedConsumer,
};
use rayon::iter::{IndexedParallelIterator, ParallelIterator};

use super::Scoped;
use crate::{Scope, Tracker, ledger, root};

impl<I: ParallelIterator> ParallelIterator for Scoped<I> {
    type Item = I::Item;

    fn drive_unindexed<C: UnindexedConsumer<I::Item>>(self, consumer: C) -> C::Result {
        root().scope(|| self.base.drive_unindexed(Part(consumer, &self.tracker)))
    }

    fn opt_len(&self) -> Option<usize> {
        self.base.opt_len()
    }
}

impl<I: IndexedParallelIterator> IndexedParallelIterator for Scoped<I> {
    fn len(&self) -> usize {
        self.base.len()
    }

    fn drive<C: Consumer<I::Item>>(self, consumer: C) -> C::Result {
        root().scope(|| self.base.drive(Part(consumer, &self.tracker)))
    }

    fn with_producer<C: ProducerCallback<I::Item>>(self, callback: C) -> C::Output {
        root().scope(|| self.base.with_producer(Part(callback, &self.tracker)))
    }
}

/// A consumer, reducer, producer or callback, with the tracker that its pieces are charged to.
struct Part<'t, T>(T, &'t Tracker);

impl<'t, T, C: Consumer<T>> Consumer<T> for Part<'t, C> {
    type Folder = Piece<C::Folder>;
    type Reducer = Part<'t, C::Reducer>;
    type Result = C::Result;

    fn split_at(self, index: usize) -> (Self, Self, Self::Reducer) {
        let (left, right, reducer) = self.1.scope(|| self.0.split_at(index));
        (Part(left, self.1), Part(right, self.1), Part(reducer, self.1))
    }

    fn into_folder(self) -> Self::Folder {
        Piece::new(self.1, || self.0.into_folder())
    }

    fn full(&self) -> bool {
        self.0.full()
    }
}

impl<T, C: UnindexedConsumer<T>> UnindexedConsumer<T> for Part<'_, C> {
    fn split_off_left(&self) -> Self {
        Part(self.1.scope(|| self.0.split_off_left()), self.1)
    }

    fn to_reducer(&self) -> Self::Reducer {
        Part(self.0.to_reducer(), self.1)
    }
}

impl<T, R: Reducer<T>> Reducer<T> for Part<'_, R> {
    fn reduce(self, left: T, right: T) -> T {
        self.1.scope(|| self.0.reduce(left, right))
    }
}

impl<T, C: ProducerCallback<T>> ProducerCallback<T> for Part<'_, C> {
    type Output = C::Output;

    fn callback<P: Producer<Item = T>>(self, producer: P) -> C::Output {
        self.0.callback(Part(producer, self.1))
    }
}

impl<P: Producer> Producer for Part<'_, P> {
    type Item = P::Item;
    type IntoIter = Piece<P::IntoIter>;

    fn into_iter(self) -> Self::IntoIter {
        Piece::new(self.1, || self.0.into_iter())
    }

    fn min_len(&self) -> usize {
        self.0.min_len()
    }

    fn max_len(&self) -> usize {
        self.0.max_len()
    }

    fn split_at(self, index: usize) -> (Self, Self) {
        let (left, right) = self.1.scope(|| self.0.split_at(index));
        (Part(left, self.1), Part(right, self.1))
    }

    fn fold_with<F: Folder<P::Item>>(self, folder: F) -> F {
        let _entered = Entered::new(self.1);
        self.0.fold_with(folder)
    }
}

/// A folder or an iterator that keeps its thread in scope. The base is dropped first.
struct Piece<T> {
    base: T,
    entered: Entered,
}

impl<T> Piece<T> {
    fn new(tracker: &Tracker, make: impl FnOnce() -> T) -> Self {
        let entered = Entered::new(tracker);
        Self { base: make(), entered }
    }
}

impl<T, F: Folder<T>> Folder<T> for Piece<F> {
    type Result = F::Result;

    fn consume(self, item: T) -> Self {
        Self { base: self.base.consume(item), entered: self.entered }
    }

    fn consume_iter<I: IntoIterator<Item = T>>(self, items: I) -> Self {
        Self { base: self.base.consume_iter(items), entered: self.entered }
    }

    fn complete(self) -> F::Result {
        self.base.complete()
    }

    fn full(&self) -> bool {
        self.base.full()
    }
}

impl<I: Iterator> Iterator for Piece<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.base.next()
    }

    fn nth(&mut self, skipped: usize) -> Option<I::Item> {
        self.base.nth(skipped)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.base.size_hint()
    }
}

impl<I: DoubleEndedIterator> DoubleEndedIterator for Piece<I> {
    fn next_back(&mut self) -> Option<I::Item> {
        self.base.next_back()
    }

    fn nth_back(&mut self, skipped: usize) -> Option<I::Item> {
        self.base.nth_back(skipped)
    }
}

impl<I: ExactSizeIterator> ExactSizeIterator for Piece<I> {}

thread_local! {
    /// How many [`Entered`] scopes this thread is in.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Keeps this thread in a scope until it is dropped.
///
/// These are not always dropped in reverse order: `zip` drops its first iterator first. So dropping
/// one also ends those that were made after it, and dropping them later does nothing.
struct Entered {
    outer: Option<Scope>,
    depth: usize,
    this_thread_only: PhantomData<*const ()>,
}

impl Entered {
    fn new(tracker: &Tracker) -> Self {
        let outer: Scope = ledger().swap_scope(tracker.clone().into());
        let depth: usize = DEPTH.replace(DEPTH.get() + 1);
        Self { outer: Some(outer), depth, this_thread_only: PhantomData }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(outer) = self.outer.take().filter(|_| DEPTH.get() > self.depth) {
            DEPTH.set(self.depth);
            drop(ledger().swap_scope(outer));
        }
    }
}
