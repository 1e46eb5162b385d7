//! Names, paths and sizes as text, without a heap.

use core::fmt::{self, Write};

use super::sync::impl_empty;

/// The longest name of a tracker, in bytes.
pub const MAX_NAME: usize = 64;

/// The last `N` bytes of a text that is written from its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tail<const N: usize> {
    len: u8,
    bytes: [u8; N],
}
impl_empty!([const N: usize] Tail<N> = Self::new());

/// A copy of a tracker's name.
pub type Name = Tail<MAX_NAME>;

impl<const N: usize> Tail<N> {
    const fn new() -> Self {
        Self { len: 0, bytes: [0; N] }
    }

    pub fn of(text: &str) -> Self {
        let mut tail = Self::new();
        tail.prepend(text);
        tail
    }

    /// Returns whether all of `text` fitted.
    fn prepend(&mut self, text: &str) -> bool {
        let free = N - usize::from(self.len);
        let written = text.len().min(free);
        self.bytes[free - written..free].copy_from_slice(&text.as_bytes()[text.len() - written..]);
        self.len += written as u8;
        written == text.len()
    }

    pub fn as_str(&self) -> &str {
        let bytes = self.bytes.get(N - usize::from(self.len)..).unwrap_or_default();
        // A cut may have left the end of a character in front.
        bytes.utf8_chunks().last().map_or("", |chunk| chunk.valid())
    }
}

/// A copy of a tracker's place in the tree, such as `root/acme/q-17`.
///
/// It is held inline, so that making an error allocates nothing. A path of more than 90 bytes
/// keeps its end, and prints with `…` in front.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Path {
    tail: Tail<90>,
    whole: bool,
}

impl Path {
    /// Joins `names`, which run from the tracker up to the root.
    pub(crate) fn from_leaf<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut tail = Tail::new();
        let whole = names
            .enumerate()
            .all(|(index, name)| (index == 0 || tail.prepend("/")) && tail.prepend(name));
        Self { tail, whole }
    }

    /// The names as they were given, joined by `/`.
    pub fn as_str(&self) -> &str {
        self.tail.as_str()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = if self.whole { "" } else { "…" };
        write!(f, "{cut}{}", Escaped(self.as_str()))
    }
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// Prints a user's text so that it cannot break a line, reorder one or drive a terminal.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}

/// Prints a size in binary units, rounded down and without floating point.
///
/// ```
/// use heapledger_core::{Bytes, MIB};
///
/// assert_eq!(Bytes(256).to_string(), "256 B");
/// assert_eq!(Bytes(64 * MIB).to_string(), "64 MiB");
/// assert_eq!(Bytes(64 * MIB - 1).to_string(), "63.99 MiB");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.checked_ilog2().unwrap_or(0) / 10;
        let unit = UNITS[power as usize];
        let whole = self.0 >> (10 * power);
        match self.0 - (whole << (10 * power)) {
            0 => write!(f, "{whole} {unit}"),
            rest => write!(f, "{whole}.{:02} {unit}", (rest as u128 * 100) >> (10 * power)),
        }
    }
}
