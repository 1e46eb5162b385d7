//! WebAssembly, through Wasmtime.

use std::ops::{Deref, DerefMut};

use heapledger::{Charge, KIB, Tracker};
use wasmtime::{Engine, ResourceLimiter, Store, UpdateDeadline, ensure};

use crate::{Error, Limiter};

/// More than a new store takes.
const START: usize = 16 * KIB;

/// A Wasmtime store, whose linear memories, tables and instances are charged to a tracker.
///
/// ```
/// use heapledger_scripts::Wasm;
/// use heapledger_scripts::wasmtime::{Config, Engine, Memory, MemoryType};
///
/// #[global_allocator]
/// static HEAP: heapledger::Tracked = heapledger::Tracked::system();
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     let engine = Engine::new(Config::new().epoch_interruption(true))?;
///     let tenant = heapledger::root().child("acme").limit(16 * heapledger::MIB).build()?;
///     let mut wasm = Wasm::new(&tenant, &engine, ())?;
///     let outcome = wasm.run(|store| Memory::new(store, MemoryType::new(1000, None)));
///     assert_eq!(outcome.unwrap_err().limit_depth(), Some(tenant.depth()));
///     Ok(())
/// }
/// ```
pub struct Wasm<T: 'static> {
    store: Store<Limited<T>>,
}

/// The data of a [`Wasm`]'s store. It dereferences to the host's own.
pub struct Limited<T> {
    data: T,
    growth: Growth,
}

impl<T> Wasm<T> {
    /// A store of `engine` that holds `data`.
    ///
    /// # Errors
    /// [`Error::Stopped`] if `tracker` is cancelled or has no room for a store. [`Error::Script`] if
    /// a module could escape: the engine lacks epoch interruption or allows shared memories, or the
    /// global allocator is not a [`Tracked`](heapledger::Tracked).
    pub fn new(
        tracker: &Tracker,
        engine: &Engine,
        data: T,
    ) -> Result<Self, Error<wasmtime::Error>> {
        check_setup(engine).map_err(Error::Script)?;
        let limiter = Limiter::new(tracker);
        let growth = Growth { limiter: limiter.clone(), memories: tracker.charge(0)? };
        let store = limiter.start(START, || {
            let mut store = Store::try_new(engine, Limited { data, growth })?;
            store.limiter(|limited| &mut limited.growth);
            // The epoch is the engine's, so it also moves when another store is to stop.
            store.epoch_deadline_callback(|store| match store.data().growth.limiter.is_stopped() {
                true => Ok(UpdateDeadline::Interrupt),
                false => Ok(UpdateDeadline::Continue(1)),
            });
            Ok(store)
        })?;
        Ok(Self { store })
    }

    /// Calls `script` with the store, in the tracker's scope. Do not replace the store's limiter or
    /// its epoch callback: to end a script early, cancel the tracker.
    ///
    /// # Errors
    /// As for [`Limiter::run`].
    pub fn run<R, E>(
        &mut self,
        script: impl FnOnce(&mut Store<Limited<T>>) -> Result<R, E>,
    ) -> Result<R, Error<E>> {
        let limiter: Limiter = self.store.data().growth.limiter.clone();
        let engine: Engine = self.store.engine().clone();
        limiter.run(move || engine.increment_epoch(), || script(&mut self.store))
    }
}

fn check_setup(engine: &Engine) -> wasmtime::Result<()> {
    ensure!(
        engine.get_epoch_interruption(),
        "a module could not be stopped: give the engine `Config::epoch_interruption(true)`"
    );
    ensure!(
        !engine.get_shared_memory(),
        "shared memories cannot be limited: give the engine `Config::shared_memory(false)`"
    );
    ensure!(
        heapledger::is_installed(),
        "tables would not be counted: make a `heapledger::Tracked` the #[global_allocator]"
    );
    Ok(())
}

impl<T> Deref for Limited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

impl<T> DerefMut for Limited<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.data
    }
}

/// Decides whether memories and tables may grow. A store releases neither until it is dropped.
struct Growth {
    limiter: Limiter,
    memories: Charge,
}

// A growth that Wasmtime then fails to make stays charged. Wasmtime also reports failures of growth
// that it never asked about, so crediting on a report would let a module win back a real charge.
impl ResourceLimiter for Growth {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let total: usize = self.memories.bytes().saturating_add(desired - current);
        Ok(maximum.is_none_or(|maximum| desired <= maximum)
            && self.limiter.grant(|| (), || self.memories.try_resize(total)).is_some())
    }

    /// A table is a `Vec`, which the global allocator charges, so this only looks for room. A `Vec`
    /// that doubles grows by less than its new length.
    fn table_growing(
        &mut self,
        _current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes: usize = desired.saturating_mul(size_of::<usize>());
        Ok(maximum.is_none_or(|maximum| desired <= maximum)
            && self.limiter.grant(|| (), || self.limiter.tracker().try_charge(bytes)).is_some())
    }
}
