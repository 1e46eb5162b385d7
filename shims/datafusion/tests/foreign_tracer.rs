//! A process has one tracer, so this case needs a process of its own.

use std::any::Any;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use heapledger::Tracked;
use heapledger_datafusion::Query;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

type Output = Box<dyn Any + Send>;

struct Foreign;

impl JoinSetTracer for Foreign {
    fn trace_future(&self, future: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        future
    }

    fn trace_block(
        &self,
        block: Box<dyn FnOnce() -> Output + Send>,
    ) -> Box<dyn FnOnce() -> Output + Send> {
        block
    }
}

#[test]
fn a_query_whose_tasks_cannot_be_followed_is_refused() {
    set_join_set_tracer(&Foreign).unwrap();
    let error = Query::new(&SessionContext::new(), heapledger::root().child("query")).unwrap_err();
    assert!(error.to_string().contains("install_with_tracer"), "{error}");
}
