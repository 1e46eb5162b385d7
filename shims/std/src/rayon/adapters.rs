//! The methods of [`Scoped`] that take the place of rayon's, so that collecting is in scope too.

use std::collections::LinkedList;

use rayon::iter::*;

use super::{InScope, Scoped};

/// Each adapter calls rayon's, and puts the result in scope again.
macro_rules! adapters {
    ($base:ident: $(
        $name:ident[$($generics:tt)*]($($arg:ident: $type:ty),*) -> $adapter:ty
        $({ where $($bounds:tt)* })?;
    )*) => {
        impl<I: $base> Scoped<I> {$(
            #[doc = concat!("[`", stringify!($base), "::", stringify!($name), "`], in the same scope.")]
            pub fn $name<$($generics)*>(self, $($arg: $type),*) -> Scoped<$adapter>
            $(where $($bounds)*)?
            {
                let tracker: crate::Tracker = self.tracker.clone();
                Scoped { base: $base::$name(self, $($arg),*), tracker }
            }
        )*}
    };
}

/// Each collector calls rayon's in scope.
macro_rules! collectors {
    ($base:ident: $(
        $name:ident[$($generics:tt)*]($($arg:ident: $type:ty),*) -> $output:ty
        $({ where $($bounds:tt)* })?;
    )*) => {
        impl<I: $base> Scoped<I> {$(
            #[doc = concat!("[`", stringify!($base), "::", stringify!($name), "`], in scope.")]
            pub fn $name<$($generics)*>(self, $($arg: $type),*) -> $output
            $(where $($bounds)*)?
            {
                self.tracker.clone().scope(|| $base::$name(self, $($arg),*))
            }
        )*}
    };
}

// `try_fold` and `try_fold_with` are missing because their bounds name a trait that is private.
adapters! { ParallelIterator:
    chain[C: IntoParallelIterator<Item = I::Item>](other: C) -> Chain<Self, C::Iter>;
    cloned['a, T: 'a + Clone + Send]() -> Cloned<Self> { where I: ParallelIterator<Item = &'a T> };
    copied['a, T: 'a + Copy + Send]() -> Copied<Self> { where I: ParallelIterator<Item = &'a T> };
    filter[F: Fn(&I::Item) -> bool + Sync + Send](f: F) -> Filter<Self, F>;
    filter_map[F: Fn(I::Item) -> Option<R> + Sync + Send, R: Send](f: F) -> FilterMap<Self, F>;
    flat_map_iter[F: Fn(I::Item) -> R + Sync + Send, R: IntoIterator<Item: Send>](f: F)
        -> FlatMapIter<Self, F>;
    flatten_iter[]() -> FlattenIter<Self> { where I::Item: IntoIterator<Item: Send> };
    fold[T: Send, N: Fn() -> T + Sync + Send, F: Fn(T, I::Item) -> T + Sync + Send](new: N, f: F)
        -> Fold<Self, N, F>;
    fold_with[F: Fn(T, I::Item) -> T + Sync + Send, T: Send + Clone](init: T, f: F)
        -> FoldWith<Self, T, F>;
    inspect[F: Fn(&I::Item) + Sync + Send](f: F) -> Inspect<Self, F>;
    intersperse[](element: I::Item) -> Intersperse<Self> { where I::Item: Clone };
    map[F: Fn(I::Item) -> R + Sync + Send, R: Send](f: F) -> Map<Self, F>;
    map_init[F: Fn(&mut T, I::Item) -> R + Sync + Send, N: Fn() -> T + Sync + Send, T, R: Send]
        (new: N, f: F) -> MapInit<Self, N, F>;
    map_with[F: Fn(&mut T, I::Item) -> R + Sync + Send, T: Send + Clone, R: Send](init: T, f: F)
        -> MapWith<Self, T, F>;
    panic_fuse[]() -> PanicFuse<Self>;
    skip_any[](n: usize) -> SkipAny<Self>;
    skip_any_while[F: Fn(&I::Item) -> bool + Sync + Send](f: F) -> SkipAnyWhile<Self, F>;
    take_any[](n: usize) -> TakeAny<Self>;
    take_any_while[F: Fn(&I::Item) -> bool + Sync + Send](f: F) -> TakeAnyWhile<Self, F>;
    update[F: Fn(&mut I::Item) + Sync + Send](f: F) -> Update<Self, F>;
    while_some[T: Send]() -> WhileSome<Self> { where I: ParallelIterator<Item = Option<T>> };
}

adapters! { IndexedParallelIterator:
    by_exponential_blocks[]() -> ExponentialBlocks<Self>;
    by_uniform_blocks[](size: usize) -> UniformBlocks<Self>;
    chunks[](size: usize) -> Chunks<Self>;
    enumerate[]() -> Enumerate<Self>;
    fold_chunks[T: Send, N: Fn() -> T + Sync + Send, F: Fn(T, I::Item) -> T + Sync + Send]
        (size: usize, new: N, f: F) -> FoldChunks<Self, N, F>;
    fold_chunks_with[T: Send + Clone, F: Fn(T, I::Item) -> T + Sync + Send]
        (size: usize, init: T, f: F) -> FoldChunksWith<Self, T, F>;
    interleave[Z: IntoParallelIterator<Item = I::Item, Iter: IndexedParallelIterator>](other: Z)
        -> Interleave<Self, Z::Iter>;
    interleave_shortest[Z: IntoParallelIterator<Item = I::Item, Iter: IndexedParallelIterator>]
        (other: Z) -> InterleaveShortest<Self, Z::Iter>;
    positions[F: Fn(I::Item) -> bool + Sync + Send](f: F) -> Positions<Self, F>;
    rev[]() -> Rev<Self>;
    skip[](n: usize) -> Skip<Self>;
    step_by[](step: usize) -> StepBy<Self>;
    take[](n: usize) -> Take<Self>;
    with_max_len[](max: usize) -> MaxLen<Self>;
    with_min_len[](min: usize) -> MinLen<Self>;
    zip[Z: IntoParallelIterator<Iter: IndexedParallelIterator>](other: Z) -> Zip<Self, Z::Iter>;
    zip_eq[Z: IntoParallelIterator<Iter: IndexedParallelIterator>](other: Z) -> ZipEq<Self, Z::Iter>;
}

collectors! { ParallelIterator:
    collect[C: FromParallelIterator<I::Item>]() -> C;
    collect_vec_list[]() -> LinkedList<Vec<I::Item>>;
    partition[A, B, F: Fn(&I::Item) -> bool + Sync + Send](f: F) -> (A, B) {
        where A: Default + Send + ParallelExtend<I::Item>, B: Default + Send + ParallelExtend<I::Item>
    };
    partition_map[A, B, F: Fn(I::Item) -> Either<L, R> + Sync + Send, L: Send, R: Send](f: F)
        -> (A, B) {
        where A: Default + Send + ParallelExtend<L>, B: Default + Send + ParallelExtend<R>
    };
    unzip[L: Send, R: Send, A, B]() -> (A, B) {
        where I: ParallelIterator<Item = (L, R)>,
            A: Default + Send + ParallelExtend<L>, B: Default + Send + ParallelExtend<R>
    };
}

collectors! { IndexedParallelIterator:
    collect_into_vec[](target: &mut Vec<I::Item>) -> ();
    unzip_into_vecs[L: Send, R: Send](left: &mut Vec<L>, right: &mut Vec<R>) -> () {
        where I: ParallelIterator<Item = (L, R)>
    };
}

/// These start a parallel iterator inside a job, and that one must wait in the root's scope too.
impl<I: ParallelIterator> Scoped<I> {
    /// [`ParallelIterator::flat_map`], in the same scope.
    pub fn flat_map<F: Fn(I::Item) -> R + Sync + Send, R: IntoParallelIterator>(
        self,
        f: F,
    ) -> Scoped<impl ParallelIterator<Item = R::Item>> {
        let (inner, tracker): (crate::Tracker, crate::Tracker) =
            (self.tracker.clone(), self.tracker.clone());
        let scoped = move |item: I::Item| f(item).into_par_iter().in_scope(&inner);
        Scoped { base: ParallelIterator::flat_map(self, scoped), tracker }
    }

    /// [`ParallelIterator::flatten`], in the same scope.
    pub fn flatten(
        self,
    ) -> Scoped<impl ParallelIterator<Item = <I::Item as IntoParallelIterator>::Item>>
    where
        I::Item: IntoParallelIterator,
    {
        self.flat_map(std::convert::identity)
    }
}
