//! Rows for `defmt`, which leaves the formatting to the host.

use defmt::{Format, Formatter};

use crate::report::Row;

/// Prints as `"radio": used 109, peak 545, limit Some(512), refusals 0`, with sizes in bytes.
impl Format for Row {
    fn format(&self, f: Formatter<'_>) {
        // With `:?` the decoder escapes the name, so it cannot break a line or drive a terminal.
        defmt::write!(
            f,
            "{=str:?}: used {=usize}, peak {=usize}, limit {}, refusals {=usize}",
            self.name(),
            self.used,
            self.peak,
            self.limit,
            self.refusals,
        );
    }
}
