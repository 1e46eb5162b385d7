//! Folded stacks, which flame-graph tools read.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::Profile;

impl Profile {
    /// Writes a line for each stack: the tracker in brackets and the functions from the outermost,
    /// joined by `;`, then a space and the bytes. A `;` within a name becomes `,`.
    ///
    /// # Errors
    /// Those of `out`.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        let mut lines: BTreeMap<String, usize> = BTreeMap::new();
        for stack in &self.stacks {
            let tracker = format!("[{}]", stack.tracker);
            let names = [tracker.as_str()].into_iter().chain(stack.functions().rev());
            let names: Vec<String> = names.map(|name| name.replace([';', '\n'], ",")).collect();
            *lines.entry(names.join(";")).or_default() += stack.bytes;
        }
        lines.iter().try_for_each(|(names, bytes)| writeln!(out, "{names} {bytes}"))
    }
}
