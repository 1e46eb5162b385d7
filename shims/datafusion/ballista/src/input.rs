//! Bringing a stage's plan into its task's scope.
//!
//! A shuffle writer polls its input from plain `tokio::spawn`, which no tracer follows. So a node
//! between the two enters the scope for each batch, and ends the stream if the task must stop.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr,
    PlanProperties, ReplaceChildrenOptions,
};
use heapledger_datafusion::{QueryScope, with_checkpoints};

/// `writer`, with its inputs running in `scope`.
pub(crate) fn with_scoped_inputs(
    writer: Arc<dyn ExecutionPlan>,
    scope: &QueryScope,
) -> Result<Arc<dyn ExecutionPlan>> {
    // This also keeps a `ScopedExec` from standing in for a shuffle reader, which Ballista would
    // find by its type and replace.
    let writer = with_checkpoints(writer)?;
    let scoped = |plan: &Arc<dyn ExecutionPlan>| -> Arc<dyn ExecutionPlan> {
        Arc::new(ScopedExec { plan: Arc::clone(plan), scope: scope.clone() })
    };
    let inputs = writer.children().into_iter().map(scoped).collect();
    writer.replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}

/// Stands in for `plan` and adds no level to the tree, since Ballista's searches beneath a writer
/// stop at a node that they do not know.
#[derive(Debug)]
struct ScopedExec {
    plan: Arc<dyn ExecutionPlan>,
    scope: QueryScope,
}

impl ExecutionPlan for ScopedExec {
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.scope.execute(&*self.plan, partition, context)
    }

    fn name(&self) -> &str {
        self.plan.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.plan)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.plan.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.plan.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.plan.apply_expressions(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        let plan = Arc::clone(&self.plan).replace_children(children, options)?;
        Ok(Arc::new(Self { plan, scope: self.scope.clone() }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.plan.metrics()
    }
}

impl DisplayAs for ScopedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt_as(format, f)
    }
}
