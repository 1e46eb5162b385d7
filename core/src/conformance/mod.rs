//! Checks that a port runs on its own [`Platform`](crate::Platform) and [`Backend`](crate::Backend).
//!
//! They need no heap and no test harness, so they run on the target itself. Each returns the first
//! rule that it finds broken. A broken port can also hang or crash in them.
//!
//! | Call | From |
//! |---|---|
//! | [`check_backend`] | Anywhere |
//! | [`check_task`] | One thread or task, and then from several at once, with interrupts on |
//! | [`check_handler`] | An interrupt handler, while those run |

mod backend;
pub(crate) mod faults;
mod platform;

use core::fmt;

pub use backend::check_backend;
pub use platform::{check_handler, check_task};

/// A rule of a port's contract that does not hold. It prints as that rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violation(&'static str);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the port breaks this rule: {}", self.0)
    }
}

impl core::error::Error for Violation {}

fn require(holds: bool, rule: &'static str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation(rule)) }
}
