//! Writing the page, the snapshot and the profile to a folder when memory runs short.

mod folder;
mod shortage;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, process};

use self::folder::Folder;
use self::shortage::Shortage;
use super::page::{self, Dump, State};
use super::reporting;
use crate::pressure::{self, Event, Level, Registration};
use crate::profile;

/// How often the thread looks for a shortage.
const TICK: Duration = Duration::from_millis(100);
/// A shortage is a new one, and is dumped, if memory has not been short for this long.
const CALM: Duration = Duration::from_secs(60);

// A dump's history has the largest trackers of the last five minutes.
const HISTORY_STEP: Duration = Duration::from_secs(10);
const HISTORY_STEPS: usize = 30;
const HISTORY_TRACKERS: usize = 50;

/// Writes a dump to `folder` when memory first runs short, and at each [`Dumps::dump`].
///
/// A dump is a folder with the page as `heap.html`, the snapshot as `snapshot.json` and the profile
/// as `heap.pb.gz`. Only the user can read it, and the newest eight are kept. `docs/inspecting.md`
/// says when memory counts as short.
///
/// This [starts the profiler](profile::start) unless it is recording, since a profile has only the
/// blocks that were allocated after its start. So call this early.
///
/// # Errors
/// If the folder cannot be made or written to, or the profiler or a thread cannot be started.
/// A later failure to write a dump for a shortage is printed to standard error.
pub fn dump_to(folder: impl AsRef<Path>) -> io::Result<Dumps> {
    reporting(|| {
        let folder = Folder::open(folder.as_ref())?;
        if !profile::is_recording() {
            profile::start(profile::Options::default())?;
        }
        let dumper = Arc::new(Mutex::new(Dumper { folder, states: Vec::new() }));
        let (sender, messages) = mpsc::sync_channel(1);
        let (shared, shortage) = (dumper.clone(), Shortage::new());
        let thread = thread::Builder::new().name("heapledger-dump".into());
        let thread = thread.spawn(move || reporting(|| watch(&shared, shortage, &messages)))?;
        // The monitor may end a shortage between two ticks.
        let waker: SyncSender<Message> = sender.clone();
        let _listener: Registration = pressure::listen(move |event| {
            if matches!(event, Event::Level(status) if status.level != Level::Normal) {
                _ = waker.try_send(Message::Short);
            }
        });
        Ok(Dumps { dumper, sender, thread: Some(thread), process: process::id(), _listener })
    })
}

/// The guard of [`dump_to`]. Dropping it waits for a dump that is under way. A child of `fork`
/// needs a guard of its own.
#[must_use = "no dump is written after this is dropped"]
pub struct Dumps {
    dumper: Arc<Mutex<Dumper>>,
    sender: SyncSender<Message>,
    thread: Option<JoinHandle<()>>,
    process: u32,
    _listener: Registration,
}

enum Message {
    Short,
    Stop,
}

impl Dumps {
    /// Writes a dump now, and returns its folder.
    ///
    /// # Errors
    /// If it cannot be written. The error names the path.
    pub fn dump(&self) -> io::Result<PathBuf> {
        reporting(|| {
            if self.process != process::id() {
                return Err(io::Error::other("a child of `fork` must call `dump_to` itself"));
            }
            lock(&self.dumper).dump("Written on request")
        })
    }
}

impl fmt::Debug for Dumps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dumps").finish_non_exhaustive()
    }
}

impl Drop for Dumps {
    fn drop(&mut self) {
        let thread: Option<JoinHandle<()>> = self.thread.take();
        if self.process != process::id() {
            return std::mem::forget(thread); // A child of `fork` does not have the thread.
        }
        _ = reporting(|| self.sender.send(Message::Stop));
        thread.map(JoinHandle::join);
    }
}

fn watch(dumper: &Mutex<Dumper>, mut shortage: Shortage, messages: &Receiver<Message>) {
    let (mut last_short, mut last_step) = (None::<Instant>, None::<Instant>);
    let is_older = |last: Option<Instant>, age: Duration| last.is_none_or(|it| it.elapsed() >= age);
    loop {
        let message: Result<Message, RecvTimeoutError> = messages.recv_timeout(TICK);
        // This is checked before stopping too, since a program may end because it ran short.
        if shortage.is_now() || matches!(message, Ok(Message::Short)) {
            if is_older(last_short, CALM)
                && let Err(error) = lock(dumper).dump("Written when memory ran short")
            {
                _ = writeln!(io::stderr(), "heapledger: {error}");
            }
            last_short = Some(Instant::now());
        }
        if matches!(message, Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        if is_older(last_step, HISTORY_STEP) {
            last_step = Some(Instant::now());
            lock(dumper).remember(State::of(&super::snapshot()));
        }
    }
}

fn lock(dumper: &Mutex<Dumper>) -> MutexGuard<'_, Dumper> {
    dumper.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Dumper {
    folder: Folder,
    /// The history, oldest first.
    states: Vec<State>,
}

impl Dumper {
    fn remember(&mut self, mut state: State) {
        state.abridge(HISTORY_TRACKERS);
        self.states.drain(..self.states.len().saturating_sub(HISTORY_STEPS - 1));
        self.states.push(state);
    }

    fn dump(&mut self, occasion: &str) -> io::Result<PathBuf> {
        // The profile comes first, since work that is being stopped is about to free its memory.
        let profile: Option<profile::Profile> = profile::live();
        let snapshot: crate::Snapshot = super::snapshot();
        self.states.push(State::of(&snapshot));
        let dump = Dump { occasion, states: &self.states, profile: profile.as_ref() };
        let written: io::Result<PathBuf> = self.folder.add(|files| {
            files.write(folder::PAGE, |out| page::write(out, Some(&dump)))?;
            files.write(folder::SNAPSHOT, |out| Ok(serde_json::to_writer(out, &snapshot)?))?;
            profile
                .iter()
                .try_for_each(|it| files.write(folder::PROFILE, |out| it.write_pprof(out)))
        });
        self.states.pop();
        written
    }
}
