//! Queries spill, fail and succeed by the bytes that they really hold.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect};
use futures::TryStreamExt;
use heapledger::pressure::{Config, Monitor, Reading};
use heapledger::{GIB, MIB};
use heapledger_datafusion::Query;

use crate::*;

/// A hash join cannot spill, and this one builds on all of `lineitem`.
const GREEDY: &str =
    "select max(a.l_comment), max(b.l_comment) from lineitem a join lineitem b using (l_orderkey)";

fn spills(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spill_count()).unwrap_or(0);
    own + plan.children().into_iter().map(spills).sum::<usize>()
}

#[test]
fn of_two_queries_only_the_one_over_its_limit_fails() {
    alone(async {
        let (session, sql) = (session().await?, queries::text(1));
        let tenant = heapledger::root().child("tenant").build().unwrap();
        let greedy = Query::new(&session, tenant.child("greedy").limit(16 * MIB))?;
        let modest = Query::new(&session, tenant.child("modest").limit(32 * MIB))?;
        let (refused, answered) = tokio::join!(rows(&greedy, GREEDY), rows(&modest, &sql));
        assert_exhausted(refused, "root/tenant/greedy");
        assert_eq!(modest.tracker().refusals(), 0);
        assert_right(&session, &sql, &answered?).await
    });
}

#[test]
fn an_aggregate_spills_beside_another_query_and_both_are_right() {
    alone(async {
        let large = "select count(*), sum(n), sum(k) from \
            (select value * 7919 % 1000003 k, count(*) n from range(1200000) group by 1)";
        let (session, small) = (session().await?, queries::text(6));
        let (spilling, other) = (limited(&session, 16 * MIB)?, limited(&session, 32 * MIB)?);
        let spill = spilling.run(async {
            let plan = spilling.context().sql(large).await?.create_physical_plan().await?;
            Ok((collect(Arc::clone(&plan), spilling.context().task_ctx()).await?, spills(&plan)))
        });
        let (spilled, answered) = tokio::join!(spill, rows(&other, &small));
        let (spilled, spills) = spilled?;
        assert!(spills > 0);
        assert_right(&session, large, &spilled).await?;
        assert_right(&session, &small, &answered?).await
    });
}

#[test]
fn a_sort_larger_than_the_limit_is_streamed_in_order() {
    const ROWS: i64 = 1_000_003;
    alone(async {
        let query = limited(&session().await?, 12 * MIB)?;
        let sql = format!("select value * 7919 % {ROWS} k, value from range({ROWS}) order by k");
        let (sorted, growth) = meter::growth(async {
            let start = async { query.context().sql(&sql).await?.execute_stream().await };
            let (mut stream, mut next) = (query.run(start).await?, 0);
            while let Some(batch) = query.run(stream.try_next()).await? {
                for key in batch.column(0).as_primitive::<Int64Type>().values() {
                    assert_eq!(*key, next);
                    next += 1;
                }
            }
            Result::<i64>::Ok(next)
        })
        .await;
        assert_eq!(sorted?, ROWS);
        assert!(growth < 13 * MIB, "{growth}");
        Ok(())
    });
}

#[test]
fn a_small_sort_that_the_stock_pool_refuses_is_answered() {
    alone(async {
        let sql = "select s_name from supplier order by s_acctbal";
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(8 * MIB, 1.0);
        let stock = session_with(data::config(), runtime).await?;
        assert_exhausted(queries::collect(&stock, sql).await, "ExternalSorterMerge");
        assert_right(&session().await?, sql, &rows(&limited(&stock, 8 * MIB)?, sql).await?).await
    });
}

#[test]
fn an_ancestors_limit_holds_a_query_that_has_none() {
    alone(async {
        let tenant = heapledger::root().child("tenant").limit(16 * MIB).build().unwrap();
        let query = Query::new(&session().await?, tenant.child("query"))?;
        let limit = query.context().runtime_env().memory_pool.memory_limit();
        assert!(matches!(limit, MemoryLimit::Finite(bytes) if bytes == 16 * MIB));
        assert_exhausted(rows(&query, GREEDY).await, "root/tenant");
        Ok(())
    });
}

#[test]
fn the_pool_answers_from_the_heap_and_leaves_room_to_spill() {
    alone(async {
        let query = limited(&session().await?, 16 * MIB)?;
        let pool = Arc::clone(&query.context().runtime_env().memory_pool);
        let join = MemoryConsumer::new("join").register(&pool);
        let other = MemoryConsumer::new("other").register(&pool);
        // Operators that share buffers each report them.
        query.run(async { join.try_grow(12 * MIB) }).await?;
        query.run(async { other.try_grow(12 * MIB) }).await?;
        assert_eq!(pool.reserved(), 24 * MIB);
        assert!(query.tracker().peak() < MIB);
        assert_exhausted(join.try_grow(5 * MIB), "join has reserved 12 MiB");
        assert_exhausted(join.try_grow(usize::MAX), "join could not grow");
        drop((join, other));

        let _unreported = query.tracker().scope(|| vec![0u8; 10 * MIB]);
        let sort = MemoryConsumer::new("sort").with_can_spill(true).register(&pool);
        assert_exhausted(sort.try_grow(7 * MIB), "root/query refused 7 MiB");
        sort.try_grow(5 * MIB)?;
        assert_exhausted(sort.try_grow(MIB), "with 5 MiB free for spilling");
        sort.free();
        sort.try_grow(MIB)?;
        assert_eq!(pool.reserved(), MIB);
        Ok(())
    });
}

fn join_of(query: &Query) -> MemoryReservation {
    MemoryConsumer::new("join").register(&query.context().runtime_env().memory_pool)
}

#[test]
fn a_grant_holds_room_until_it_is_allocated_or_given_back() {
    alone(async {
        let query = limited(&session().await?, 16 * MIB)?;
        let (first, second) = (join_of(&query), join_of(&query));
        first.try_grow(10 * MIB)?;
        assert_exhausted(second.try_grow(10 * MIB), "10 MiB granted to others");
        first.free();
        second.try_grow(10 * MIB)?;
        // Once they are on the heap, the bytes count once.
        let _table = query.tracker().scope(|| vec![0u8; 10 * MIB]);
        first.try_grow(5 * MIB)
    });
}

#[test]
fn of_partitions_that_race_for_the_same_room_one_gets_it() {
    alone(async {
        let query = limited(&session().await?, 16 * MIB)?;
        for _ in 0..50 {
            let joins: Vec<_> = (0..4).map(|_| join_of(&query)).collect();
            std::thread::scope(|threads| {
                for join in &joins {
                    threads.spawn(|| join.try_grow(10 * MIB));
                }
            });
            assert_eq!(joins.iter().map(MemoryReservation::size).sum::<usize>(), 10 * MIB);
        }
        Ok(())
    });
}

#[test]
fn a_grant_holds_room_against_the_tenants_other_queries_only() {
    alone(async {
        let session = session().await?;
        let tenant = heapledger::root().child("tenant").limit(16 * MIB).build().unwrap();
        let (one, two) = (
            Query::new(&session, tenant.child("one"))?,
            Query::new(&session, tenant.child("two"))?,
        );
        let granted = join_of(&one);
        granted.try_grow(10 * MIB)?;
        assert_exhausted(join_of(&two).try_grow(10 * MIB), "root/tenant holds");
        join_of(&limited(&session, 16 * MIB)?).try_grow(10 * MIB)
    });
}

#[test]
fn the_monitor_is_asked_about_the_whole_request() {
    alone(async {
        let query = Query::new(&session().await?, heapledger::root().child("query"))?;
        let reading =
            Reading { resident: 3 * GIB, purgeable: 0, physical: 64 * GIB, available: 32 * GIB };
        let _monitor = Monitor::start_with(Config::with_limit(4 * GIB), move || Ok(reading))?;
        let (first, second) = (join_of(&query), join_of(&query));
        assert_exhausted(first.try_grow(2 * GIB), "real memory is short");
        first.try_grow(600 * MIB)?;
        assert_exhausted(second.try_grow(600 * MIB), "real memory is short");
        assert!(query.tracker().peak() < MIB);
        Ok(())
    });
}

#[test]
fn the_sessions_own_pool_still_bounds_its_queries_together() {
    alone(async {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(8 * MIB, 1.0);
        let session = session_with(data::config(), runtime).await?;
        let (one, two) = (limited(&session, GIB)?, limited(&session, GIB)?);
        let limit = one.context().runtime_env().memory_pool.memory_limit();
        assert!(matches!(limit, MemoryLimit::Finite(bytes) if bytes == 8 * MIB));
        let granted = join_of(&one);
        granted.try_grow(5 * MIB)?;
        assert_exhausted(join_of(&two).try_grow(5 * MIB), "Failed to allocate");
        drop(granted);
        assert_exhausted(rows(&two, GREEDY).await, "Failed to allocate");
        two.finish().await;
        assert_eq!(session.runtime_env().memory_pool.reserved(), 0);
        Ok(())
    });
}

#[test]
fn a_scan_that_neither_yields_nor_asks_the_pool_is_stopped_at_its_next_batch() {
    alone(async {
        let session = SessionContext::new_with_config(data::config().with_target_partitions(1));
        let query = limited(&session, 2 * MIB)?;
        // The rows are 6 MiB, in fewer batches than a task goes through before it yields.
        let (rows, growth) = meter::growth(rows(&query, "select * from range(800000)")).await;
        assert_exhausted(rows, "root/query is over its limit");
        assert!(growth < 2 * MIB + MIB / 4, "{growth}");
        Ok(())
    });
}

#[test]
fn checkpoints_leave_plans_with_shared_state_right() {
    alone(async {
        let session = session().await?;
        for sql in [
            "with recursive t(n) as (select 1 union all select n + 1 from t where n < 9) select * from t",
            "select o_orderkey from orders order by o_totalprice desc limit 3",
            "select count(*) from nation where n_nationkey > (select max(r_regionkey) from region)",
        ] {
            assert_right(&session, sql, &rows(&limited(&session, 64 * MIB)?, sql).await?).await?;
        }
        // A join still hands its filter to the scan.
        let sql = "explain analyze select 1 from nation join supplier on n_nationkey = s_nationkey";
        let plan = queries::lines(&rows(&limited(&session, 64 * MIB)?, sql).await?)?.concat();
        assert!(plan.contains("DynamicFilter [ s_nationkey"), "{plan}");
        Ok(())
    });
}

#[test]
fn queries_that_fit_are_answered_and_one_that_does_not_stays_near_its_limit() {
    alone(async {
        let session = session().await?;
        for sql in [5, 18].map(queries::text) {
            let (free, need) = meter::growth(queries::collect(&session, &sql)).await;
            // What a query needs varies with how its partitions interleave.
            let held = rows(&limited(&session, 2 * need)?, &sql).await?;
            assert_eq!(queries::lines(&held)?, queries::lines(&free?)?);
        }
        let query = limited(&session, 24 * MIB)?;
        let sql = "select * from lineitem";
        let (refused, growth) = meter::growth(rows(&query, sql)).await;
        assert_exhausted(refused, "root/query");
        assert!(growth as f64 <= 1.2 * (24 * MIB) as f64, "{growth}");
        Ok(())
    });
}
