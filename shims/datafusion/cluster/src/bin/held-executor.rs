//! An executor that heapledger holds to its limit.

use ballista_executor::executor_process::start_executor_process;
use heapledger::{Jemalloc, Tracked};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

#[tokio::main]
async fn main() -> ballista_core::error::Result<()> {
    let mut config = cluster::executor_config();
    heapledger_ballista::hold_to(&mut config, cluster::LIMIT)?;
    start_executor_process(config.into()).await
}
