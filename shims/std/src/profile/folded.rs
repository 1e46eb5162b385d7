//! Folded stacks, which flame-graph tools read.

use std::io::{self, Write};

use super::{Call, Profile, Stack};
use crate::report::reporting;

impl Profile {
    /// Writes a line for each stack: the tracker in brackets and the calls from the outermost, joined
    /// by `;`, then a space and the bytes. A call is `function (file.rs:37)`, or without debug
    /// information only the function. A `;` within a name becomes `,`.
    ///
    /// # Errors
    /// Those of `out`.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        fn order(one: &&Stack, other: &&Stack) -> std::cmp::Ordering {
            let by_calls = || one.calls().rev().cmp(other.calls().rev());
            one.tracker.cmp(&other.tracker).then_with(by_calls)
        }
        // The lines are made one at a time, since all of them may be larger than the heap.
        reporting(|| {
            let mut stacks: Vec<&Stack> = self.stacks.iter().collect();
            stacks.sort_unstable_by(order);
            stacks.chunk_by(|one, other| order(one, other).is_eq()).try_for_each(|same| {
                let tracker = format!("[{}]", same[0].tracker);
                let names = [tracker].into_iter().chain(same[0].calls().rev().map(label));
                let names: Vec<String> = names.map(|name| name.replace([';', '\n'], ",")).collect();
                let bytes: usize = same.iter().map(|stack| stack.bytes).sum();
                writeln!(out, "{} {bytes}", names.join(";"))
            })
        })
    }
}

fn label(call: &Call) -> String {
    let file: Option<&str> = call.file().and_then(|path| path.rsplit(['/', '\\']).next());
    match file.zip(call.line()) {
        Some((file, line)) => format!("{} ({file}:{line})", call.function()),
        None => call.function().into(),
    }
}
