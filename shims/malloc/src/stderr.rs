//! Messages, which go only to the file that was standard error when the process started.
//!
//! No copy of the descriptor is kept. A copy would hold a pipe open after a daemon had closed its own.

use std::fmt;
use std::io::{self, Write};
use std::sync::OnceLock;

use crate::descriptor::Descriptor;
use crate::heap::keeping_errno;

static AT_START: OnceLock<Option<Descriptor>> = OnceLock::new();

/// Notes which file standard error is, the first time that it is called.
pub fn remember() -> Option<Descriptor> {
    *AT_START.get_or_init(|| keeping_errno(|| Descriptor::new(libc::STDERR_FILENO)))
}

/// Writes a line. It takes no lock and does not allocate, so the heap may be in any state.
pub fn complain(message: fmt::Arguments<'_>) {
    let Some(mut file) = remember().and_then(Descriptor::file) else { return };
    // One write keeps the line apart from those of other processes.
    let mut line: io::Cursor<[u8; 512]> = io::Cursor::new([0; 512]);
    _ = match writeln!(line, "heapledger: {message}") {
        Ok(()) => file.write_all(&line.get_ref()[..line.position() as usize]),
        Err(_) => writeln!(file, "heapledger: {message}"),
    };
}
