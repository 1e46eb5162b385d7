//! Holds a Ballista executor, and each of its tasks, to the memory that it really uses.
//!
//! An executor that is killed for memory takes its shuffle files with it. After [`hold_to`], a task
//! that outgrows its share spills or fails, and the executor lives.
//!
//! ```no_run
//! use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
//! use heapledger::{GIB, Tracked};
//!
//! #[global_allocator]
//! static HEAP: Tracked = Tracked::system();
//!
//! async fn serve() -> ballista_core::error::Result<()> {
//!     let mut config = ExecutorProcessConfig::default();
//!     heapledger_ballista::hold_to(&mut config, 8 * GIB)?;
//!     start_executor_process(config.into()).await
//! }
//! # fn main() {}
//! ```

mod clients;
mod engine;
mod input;
mod task;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::RuntimeProducer;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine};
use ballista_executor::executor_process::ExecutorProcessConfig;
use datafusion::common::config_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionConfig;
use heapledger::pressure::{Config, Monitor};
use heapledger::{Bytes, MIB, Tracker};
use heapledger_datafusion::{QueryScope, charge_caches, charge_reads};
#[cfg(feature = "malloc")]
use heapledger_malloc as _;

use crate::clients::Clients;
use crate::engine::Engine;

/// An idle executor needs much of this, so a smaller limit is a mistake of units.
const LEAST_LIMIT: usize = 64 * MIB;
/// An executor can pass its limit by about a tenth, because Ballista decodes and encodes shuffle data
/// between checkpoints. So the limit is at most this share of the container.
const CONTAINER_PERCENT: usize = 85;
/// The footers that all sessions have cached take at most one part in this many of the limit.
const CACHE_SHARE: usize = 8;

/// Sets up the executor that `config` will start to stay within `limit` bytes, and returns its
/// tracker, `root/executor`. Beneath it is one for each running job, and beneath that each task's.
///
/// `limit` may be the container's whole limit, or `usize::MAX`. It counts as at most 85% of the
/// container's or the machine's memory, which leaves room for what Ballista takes between checkpoints.
///
/// Tasks together get `config.memory_pool_fraction` of the limit, or `config.memory_pool_size` if
/// that is less. Each has the part of that which Ballista gives its cores, as a limit on its real
/// heap. A [monitor](heapledger::pressure) holds the whole process to `limit`, unless the program
/// has started its own.
///
/// Call it once the rest of `config` is set: it wraps the execution engine
/// and the runtime producer that `config` has.
///
/// # Errors
/// If `limit` is under 64 MiB, if the fraction is not in (0, 1], if the monitor cannot start, as
/// on systems other than Linux, or those of [`QueryScope::new`].
pub fn hold_to(config: &mut ExecutorProcessConfig, limit: usize) -> Result<Tracker> {
    if limit < LEAST_LIMIT {
        return config_err!(
            "an executor's limit is in bytes and must be at least {}, not {}",
            Bytes(LEAST_LIMIT),
            Bytes(limit)
        );
    }
    let fraction = config.memory_pool_fraction;
    if !(fraction > 0.0 && fraction <= 1.0) {
        return config_err!("memory_pool_fraction must be above 0 and at most 1, not {fraction}");
    }
    let limit: usize =
        physical_memory().map_or(limit, |all| limit.min(all / 100 * CONTAINER_PERCENT));
    // This finds a missing allocator or a foreign tracer now, and not in the first task.
    let tracker =
        QueryScope::new(heapledger::root().child("executor").limit(limit))?.tracker().clone();
    let monitor = match Monitor::start(Config::with_limit(limit)) {
        Ok(monitor) => Some(monitor),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
        Err(error) => {
            return Err(DataFusionError::from(error).context("the memory monitor could not start"));
        }
    };

    // To Ballista, a size of 0 means no limit.
    let share = ((limit as f64 * fraction) as u64).max(1);
    let own = config.memory_pool_size.filter(|size| *size > 0);
    config.memory_pool_size = Some(own.map_or(share, |size| size.min(share)));
    config.override_runtime_producer = Some(charging_producer(config, limit));
    let engine = config.override_execution_engine.take().unwrap_or_else(|| default_engine(config));
    config.override_execution_engine =
        Some(Arc::new(Engine::new(engine, tracker.clone(), monitor)));
    Ok(tracker)
}

/// The container's limit, or the machine's memory. If that is unknown, the monitor says why.
fn physical_memory() -> Option<usize> {
    #[cfg(target_os = "linux")]
    return heapledger::pressure::Reader::new("/").read().ok().map(|memory| memory.physical);
    #[cfg(not(target_os = "linux"))]
    None
}

/// Like the engine that Ballista makes when it is given none.
fn default_engine(config: &ExecutorProcessConfig) -> Arc<dyn ExecutionEngine> {
    Arc::new(match config.client_ttl {
        0 => DefaultExecutionEngine::new(),
        seconds => DefaultExecutionEngine::with_client_pool(Arc::new(Clients::new(
            Duration::from_secs(seconds),
        ))),
    })
}

/// A Parquet scan takes its store and its cache when its plan is decoded, before there is a task.
fn charging_producer(config: &ExecutorProcessConfig, limit: usize) -> RuntimeProducer {
    let (producer, folder) = (config.override_runtime_producer.clone(), config.work_dir.clone());
    let cache_limit = limit / CACHE_SHARE / config.session_runtime_cache_capacity.max(1);
    Arc::new(move |session: &SessionConfig| {
        let mut runtime = match (&producer, &folder) {
            (Some(producer), _) => RuntimeEnv::clone(&*producer(session)?),
            (None, Some(folder)) => RuntimeEnvBuilder::new().with_temp_file_path(folder).build()?,
            (None, None) => RuntimeEnvBuilder::new().build()?,
        };
        let footers = runtime.cache_manager.get_file_metadata_cache();
        footers.update_cache_limit(footers.cache_limit().min(cache_limit));
        charge_reads(&mut runtime);
        charge_caches(&mut runtime)?;
        Ok(Arc::new(runtime))
    })
}
