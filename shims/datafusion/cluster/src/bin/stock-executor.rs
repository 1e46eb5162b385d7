//! Ballista's own executor, with its allocator, and the pool that it would choose in a cgroup of
//! the same limit.

use ballista_executor::executor_process::start_executor_process;

#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ballista_core::error::Result<()> {
    let mut config = cluster::executor_config();
    config.memory_pool_size = Some((cluster::LIMIT as f64 * config.memory_pool_fraction) as u64);
    start_executor_process(config.into()).await
}
