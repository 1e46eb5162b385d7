//! A checkpoint for each batch that a scan yields.
//!
//! Without one, a scan and the joins above it go through up to 128 batches before their task
//! yields, and ask no pool meanwhile.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use futures::{StreamExt, stream};

use crate::error::to_datafusion;
use crate::tasks;

/// `plan`, with a `CheckpointExec` above each leaf. That stops a query which is over its limit at
/// its next batch, and not only when one of its tasks yields.
///
/// A [`Query`](crate::Query) does this itself. Call it on a plan that has been optimised.
///
/// # Errors
/// Those of giving the plan's nodes new children.
pub fn with_checkpoints(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let checked = plan.transform_up(|node| {
        Ok(if node.children().is_empty() {
            Transformed::yes(Arc::new(CheckpointExec(node)))
        } else {
            Transformed::no(node)
        })
    });
    Ok(checked?.data)
}

/// Applies [`with_checkpoints`], as a session's last rule.
#[derive(Debug)]
pub(crate) struct Checkpoints;

impl PhysicalOptimizerRule for Checkpoints {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        with_checkpoints(plan)
    }

    fn name(&self) -> &str {
        "heapledger_checkpoints"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct CheckpointExec(Arc<dyn ExecutionPlan>);

impl ExecutionPlan for CheckpointExec {
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut input = self.0.execute(partition, context)?;
        let schema = input.schema();
        // A scan's first batch decodes its dictionaries, so the checkpoint comes before it.
        let batches = stream::poll_fn(move |context| match tasks::checkpoint() {
            Ok(()) => input.poll_next_unpin(context),
            Err(error) => Some(Err(to_datafusion(error))).into(),
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    fn name(&self) -> &str {
        "CheckpointExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }
}

impl DisplayAs for CheckpointExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}
