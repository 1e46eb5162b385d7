//! Reuse of Ballista's clients for shuffle files.
//!
//! An executor that is given an engine makes no pool of clients, and Ballista's own is private.
//! Without one each fetch opens a connection, and a large shuffle runs out of ports.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;

/// For each host, port and setting, the idle clients with when each was returned, oldest first.
type Idle = HashMap<(String, u16, GrpcClientConfig), Vec<(Instant, BallistaClient)>>;

pub(crate) struct Clients {
    idle: Arc<Mutex<Idle>>,
    /// How long a client may be idle and still be used.
    ttl: Duration,
    /// When expired clients were last closed.
    evicted_at: Mutex<Instant>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Clients {
    pub(crate) fn new(ttl: Duration) -> Self {
        Self { idle: Arc::default(), ttl, evicted_at: Mutex::new(Instant::now()) }
    }
}

#[async_trait]
impl BallistaClientPool for Clients {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        if lock(&self.evicted_at).elapsed() > self.ttl {
            self.evict_idle().await;
        }
        let key = (host.to_owned(), port, config.clone());
        let newest = lock(&self.idle).get_mut(&key).and_then(Vec::pop);
        let client = match newest {
            Some((returned, client)) if returned.elapsed() < self.ttl => client,
            _ => {
                let connect = BallistaClient::try_new(
                    host,
                    port,
                    config.max_message_size,
                    config.use_tls,
                    endpoint,
                    config.io_retries_times,
                    config.io_retry_wait_time_ms,
                    config.initial_connection_window_size,
                    config.initial_stream_window_size,
                );
                // The connection outlives the task.
                heapledger::root().scoped(connect).await?
            }
        };
        let idle = Arc::clone(&self.idle);
        let give_back = move |client: BallistaClient| {
            lock(&idle).entry(key).or_default().push((Instant::now(), client));
        };
        Ok(PooledClient::new(client, Box::new(give_back)))
    }

    async fn evict_idle(&self) {
        *lock(&self.evicted_at) = Instant::now();
        lock(&self.idle).retain(|_, clients| {
            clients.retain(|(returned, _)| returned.elapsed() < self.ttl);
            !clients.is_empty()
        });
    }
}

impl fmt::Debug for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Clients").field("ttl", &self.ttl).finish_non_exhaustive()
    }
}
