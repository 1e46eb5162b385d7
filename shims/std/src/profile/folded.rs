//! Folded stacks, which flame-graph tools read.

use std::io::{self, Write};

use super::{Profile, Stack};
use crate::report::reporting;

impl Profile {
    /// Writes a line for each stack: the tracker in brackets and the functions from the outermost,
    /// joined by `;`, then a space and the bytes. A `;` within a name becomes `,`.
    ///
    /// # Errors
    /// Those of `out`.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        fn order(one: &&Stack, other: &&Stack) -> std::cmp::Ordering {
            let by_calls = || one.functions().rev().cmp(other.functions().rev());
            one.tracker.cmp(&other.tracker).then_with(by_calls)
        }
        // The lines are made one at a time, since all of them may be larger than the heap.
        reporting(|| {
            let mut stacks: Vec<&Stack> = self.stacks.iter().collect();
            stacks.sort_unstable_by(order);
            stacks.chunk_by(|one, other| order(one, other).is_eq()).try_for_each(|same| {
                let tracker = format!("[{}]", same[0].tracker);
                let names = [tracker.as_str()].into_iter().chain(same[0].functions().rev());
                let names: Vec<String> = names.map(|name| name.replace([';', '\n'], ",")).collect();
                let bytes: usize = same.iter().map(|stack| stack.bytes).sum();
                writeln!(out, "{} {bytes}", names.join(";"))
            })
        })
    }
}
