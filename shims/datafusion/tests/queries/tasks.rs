//! Spawned tasks keep the scope, stop the query when it is over its limit, and end with it.

use std::any::Any;
use std::future::pending;
use std::sync::Mutex;

use datafusion::common::runtime::{JoinSetTracer, SpawnedTask};
use datafusion::error::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use heapledger::{KIB, MIB};
use heapledger_datafusion::{Query, install_with_tracer};
use tokio::sync::oneshot;

use crate::*;

type Output = Box<dyn Any + Send>;

/// Notes the kinds of task that it saw start in the scope named `traced`.
pub struct OwnTracer;

static TRACED: Mutex<Vec<&str>> = Mutex::new(Vec::new());

fn note(kind: &'static str) {
    if heapledger::current().name() == "traced" {
        TRACED.lock().unwrap().push(kind);
    }
}

impl JoinSetTracer for OwnTracer {
    fn trace_future(&self, future: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        async { note("future") }.then(|()| future).boxed()
    }

    fn trace_block(
        &self,
        block: Box<dyn FnOnce() -> Output + Send>,
    ) -> Box<dyn FnOnce() -> Output + Send> {
        Box::new(|| {
            note("block");
            block()
        })
    }
}

#[test]
fn a_programs_own_tracer_runs_inside_the_scope() {
    alone(async {
        let query = Query::new(&session().await?, heapledger::root().child("traced"))?;
        let nested = async { SpawnedTask::spawn_blocking(heapledger::current).await.unwrap() };
        let scope = query.run(async { Ok(SpawnedTask::spawn(nested).await.unwrap()) }).await?;
        assert_eq!(&scope, query.tracker());
        assert_eq!(*TRACED.lock().unwrap(), ["future", "block"]);
        assert!(install_with_tracer(&OwnTracer).unwrap_err().to_string().contains("already set"));
        Ok(())
    });
}

#[test]
fn a_task_that_never_asks_the_pool_is_stopped() {
    alone(async {
        let query = limited(&session().await?, 4 * MIB)?;
        let (go, wait) = oneshot::channel();
        let hoard = async {
            wait.await.unwrap();
            let _hoard = vec![1u8; 5 * MIB];
            pending::<()>().await;
        };
        let mut run = Box::pin(query.run(async { Ok(SpawnedTask::spawn(hoard).await) }));
        assert!(futures::poll!(&mut run).is_pending());
        go.send(()).unwrap();
        assert_exhausted(run.await, "root/query is over its limit");
        assert!(query.finish().await.used_exact() < 64 * KIB);
        Ok(())
    });
}

#[test]
fn a_cancelled_query_gives_its_memory_back() {
    alone(async {
        let query = Query::new(&session().await?, heapledger::root().child("query"))?;
        let tracker = query.tracker().clone();
        let canceller = std::thread::spawn(move || {
            while tracker.used_exact() < 8 * MIB {
                std::thread::yield_now();
            }
            tracker.cancel();
        });
        let large = "select count(distinct value * 7919 % 100000007) from range(20000000)";
        let outcome: Result<_> = rows(&query, large).await;
        assert!(outcome.unwrap_err().to_string().contains("root/query was cancelled"));
        canceller.join().unwrap();
        assert!(query.finish().await.used_exact() < MIB);
        Ok(())
    });
}

#[test]
fn a_task_that_outlives_a_cancellation_still_ends() {
    alone(async {
        let query = limited(&session().await?, MIB)?;
        let (go, wait) = oneshot::channel();
        let task = query.run(async { Ok(SpawnedTask::spawn(wait)) }).await?;
        query.tracker().cancel();
        go.send("cleaned up").unwrap();
        assert_eq!(task.await.unwrap(), Ok("cleaned up"));
        Ok(())
    });
}

#[test]
fn a_scope_that_is_not_a_querys_is_followed_but_never_cancelled() {
    alone(async {
        let cache = heapledger::root().child("cache").limit(MIB).build().unwrap();
        let task = cache.scope(|| SpawnedTask::spawn(async { vec![1u8; 2 * MIB] }));
        let _entry = task.await.unwrap();
        assert!(cache.used_exact() >= 2 * MIB && !cache.is_cancelled());
        Ok(())
    });
}
