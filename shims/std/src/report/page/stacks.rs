//! A profile as the page reads it, with each name and each stack given once.

use std::collections::HashMap;
use std::hash::Hash;

use serde::Serialize;

use super::state::milliseconds;
use crate::profile::{Call, Profile};

#[derive(Serialize)]
pub struct Stacks<'p> {
    time: u64,
    interval: usize,
    texts: Table<&'p str>,
    /// A function and a file as indices of texts, and a line.
    calls: Table<(u32, Option<u32>, Option<u32>)>,
    /// Indices of calls, innermost first.
    stacks: Table<Box<[u32]>>,
    /// A tracker's path, the index of a stack, its bytes and those of them that are retained.
    samples: Vec<(&'p str, u32, usize, usize)>,
    /// The indices of the calls whose request was last refused.
    refused: Vec<u32>,
}

impl<'p> Stacks<'p> {
    pub fn of(profile: &'p Profile) -> Self {
        let (mut texts, mut calls, mut stacks) = (Table::new(), Table::new(), Table::new());
        let mut call = |call: &'p Call| {
            let file: Option<u32> = call.file().map(|file| texts.index(file));
            calls.index((texts.index(call.function()), file, call.line()))
        };
        let samples = profile.stacks.iter().map(|stack| {
            let index: u32 = stacks.index(stack.calls().map(&mut call).collect());
            (&*stack.tracker, index, stack.bytes, stack.retained)
        });
        let samples = samples.collect();
        let refused: Vec<u32> = profile.refused.iter().map(call).collect();
        let (time, interval) = (milliseconds(profile.time), profile.interval);
        Self { time, interval, texts, calls, stacks, samples, refused }
    }
}

/// Distinct values, which are serialized as an array in the order of their indices.
struct Table<T>(HashMap<T, u32>);

impl<T: Eq + Hash> Table<T> {
    fn new() -> Self {
        Self(HashMap::new())
    }

    fn index(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entries: Vec<(&T, &u32)> = self.0.iter().collect();
        entries.sort_unstable_by_key(|(_, index)| **index);
        serializer.collect_seq(entries.into_iter().map(|(value, _)| value))
    }
}
