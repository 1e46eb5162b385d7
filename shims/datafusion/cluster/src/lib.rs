//! What the cluster's processes have in common.

use std::env;

use ballista_executor::executor_process::ExecutorProcessConfig;

/// Every process listens and connects here, and nowhere else.
pub const LOOPBACK: &str = "127.0.0.1";
/// Each executor's memory limit, in bytes.
pub const LIMIT: usize = 512 << 20;

/// An executor's settings, from the arguments `SCHEDULER_PORT FLIGHT_PORT GRPC_PORT FOLDER`.
pub fn executor_config() -> ExecutorProcessConfig {
    env_logger::init();
    let argument = |index: usize| env::args().nth(index).expect("`cluster` starts the executors");
    let port = |index: usize| argument(index).parse().expect("a port is a number");
    ExecutorProcessConfig {
        bind_host: LOOPBACK.into(),
        external_host: Some(LOOPBACK.into()),
        scheduler_host: LOOPBACK.into(),
        scheduler_port: port(1),
        port: port(2),
        grpc_port: port(3),
        work_dir: Some(argument(4)),
        vcores: 2,
        ..ExecutorProcessConfig::default()
    }
}
