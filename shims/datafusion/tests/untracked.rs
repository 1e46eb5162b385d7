//! A process that has not installed the allocator.

use datafusion::prelude::SessionContext;
use heapledger_datafusion::Query;

#[test]
fn a_query_whose_heap_cannot_be_counted_is_refused() {
    let error = Query::new(&SessionContext::new(), heapledger::root().child("query")).unwrap_err();
    assert!(error.to_string().contains("global allocator"), "{error}");
}
