//! The page that shows a process's memory, as one HTML file.

mod stacks;
mod state;

use std::io::{self, Write};

use serde::Serialize;

use self::stacks::Stacks;
pub(super) use self::state::State;
use super::reporting;
use crate::Snapshot;
use crate::profile::{self, Profile};

const BEFORE_DATA: &str = concat!(
    include_str!("page.html"),
    "<style>\n",
    include_str!("page.css"),
    "</style>\n<script type=\"application/json\" id=\"data\">",
);

const AFTER_DATA: &str = concat!(
    "</script>\n<script>\n",
    include_str!("d3-flame-graph.min.js"),
    "</script>\n<script type=\"module\">\n",
    include_str!("text.js"),
    include_str!("trackers.js"),
    include_str!("overview.js"),
    include_str!("tree.js"),
    include_str!("profile.js"),
    include_str!("main.js"),
    "</script>\n",
);

/// What a page that is a file has in place of a server.
#[derive(Serialize)]
pub(super) struct Dump<'d> {
    /// Why it was written.
    pub occasion: &'d str,
    /// The oldest first, and last the present.
    pub states: &'d [State],
    #[serde(serialize_with = "serialize_profile")]
    pub profile: Option<&'d Profile>,
}

fn serialize_profile<S: serde::Serializer>(
    profile: &Option<&Profile>,
    to: S,
) -> Result<S::Ok, S::Error> {
    profile.map(Stacks::of).serialize(to)
}

/// Writes the page of `snapshot` and `profile`, which needs no other file and no server.
/// `occasion` tells the reader why, as "Written at exit" does.
///
/// # Errors
/// Those of `out`.
pub fn write_page(
    out: impl Write,
    occasion: &str,
    snapshot: &Snapshot,
    profile: Option<&Profile>,
) -> io::Result<()> {
    reporting(|| write(out, Some(&Dump { occasion, states: &[State::of(snapshot)], profile })))
}

pub(super) fn write(mut out: impl Write, dump: Option<&Dump<'_>>) -> io::Result<()> {
    out.write_all(BEFORE_DATA.as_bytes())?;
    dump.serialize(&mut serde_json::Serializer::with_formatter(&mut out, InScript))?;
    out.write_all(AFTER_DATA.as_bytes())
}

/// Writes JSON with no `<`, so that no name can end the element that it is in.
struct InScript;

impl serde_json::ser::Formatter for InScript {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}

/// The live page and what it fetches, for `heapledger-tower`. The formats are the page's own.
#[doc(hidden)]
pub mod live {
    use super::{Stacks, State, Write, io, profile};

    /// The page itself.
    pub fn write_page(out: impl Write) -> io::Result<()> {
        super::write(out, None)
    }

    /// Its `state.json`.
    pub fn write_state(out: impl Write) -> io::Result<()> {
        Ok(serde_json::to_writer(out, &State::of(&crate::report::snapshot()))?)
    }

    /// Its `stacks.json`, which is `null` unless the profiler is recording.
    pub fn write_stacks(out: impl Write, mark: u64) -> io::Result<()> {
        Ok(serde_json::to_writer(out, &profile::live_since(mark).as_ref().map(Stacks::of))?)
    }
}
