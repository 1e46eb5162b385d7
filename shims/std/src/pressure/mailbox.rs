//! A thread that works in rounds. It starts at its first mail, and ends when it is no longer needed.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use super::service::{Service, as_overhead, lock};

/// The least time between two rounds, and how long a waiting checkpoint sleeps.
pub const MOMENT: Duration = Duration::from_millis(1);
/// A thread ends once it has had nothing to do for this long.
pub const LINGER: Duration = Duration::from_secs(1);

/// One of the service's threads, and the mail `M` that waits for its next round.
pub struct Mailbox<M> {
    name: &'static str,
    main: fn(&'static Service),
    state: Mutex<State<M>>,
    has_mail: Condvar,
    has_ended_round: Condvar,
}

#[derive(Default)]
struct State<M> {
    mail: Option<M>,
    is_running: bool,
    rounds_begun: u64,
    rounds_ended: u64,
}

impl<M: Default> Mailbox<M> {
    /// The thread will run `main`, which must return when [`Self::begin_round`] gives `None`.
    pub fn new(name: &'static str, main: fn(&'static Service)) -> Self {
        let (state, has_mail, has_ended_round) = Default::default();
        Self { name, main, state, has_mail, has_ended_round }
    }

    /// Starts the thread if it is not running, but does not wake a thread that rests.
    pub fn start(&self) -> io::Result<()> {
        self.lock_running().map(drop)
    }

    /// Leaves something for the next round, and has that round begin soon.
    pub fn post(&self, write: impl FnOnce(&mut M)) -> io::Result<()> {
        as_overhead(|| {
            let mut state: MutexGuard<'_, State<M>> = self.lock_running()?;
            if state.mail.is_none() {
                self.has_mail.notify_one();
            }
            write(state.mail.get_or_insert_default());
            Ok(())
        })
    }

    /// Waits for the end of the round that takes, or has taken, all that was posted so far.
    pub fn await_round(&self, timeout: Duration) {
        let state: MutexGuard<'_, State<M>> = lock(&self.state);
        let round: u64 = state.rounds_begun + u64::from(state.mail.is_some());
        let is_pending = |state: &mut State<M>| state.rounds_ended < round;
        drop(self.has_ended_round.wait_timeout_while(state, timeout, is_pending));
    }

    /// Waits up to `rest` for mail, and takes the mail. Returns `None` if there is none and the thread
    /// `may_end`. That is asked under the lock, so a later `start` or `post` starts a new thread.
    pub fn begin_round(&self, rest: Duration, may_end: impl FnOnce() -> bool) -> Option<M> {
        let waited =
            self.has_mail.wait_timeout_while(lock(&self.state), rest, |it| it.mail.is_none());
        let mut state: MutexGuard<'_, State<M>> = waited.unwrap_or_else(PoisonError::into_inner).0;
        if state.mail.is_none() && may_end() {
            state.is_running = false;
            return None;
        }
        state.rounds_begun += 1;
        Some(state.mail.take().unwrap_or_default())
    }

    pub fn end_round(&self) {
        lock(&self.state).rounds_ended += 1;
        self.has_ended_round.notify_all();
    }

    fn lock_running(&self) -> io::Result<MutexGuard<'_, State<M>>> {
        let mut state: MutexGuard<'_, State<M>> = lock(&self.state);
        if !state.is_running {
            let (builder, main) = (thread::Builder::new().name(self.name.into()), self.main);
            builder.spawn(move || as_overhead(|| main(Service::get())))?;
            state.is_running = true;
        }
        Ok(state)
    }
}
