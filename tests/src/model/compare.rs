//! What must agree between the ledger and the model.

use std::ops::RangeInclusive;

use heapledger_core::{Error, KIB, MIB};

use super::kind::Kind;
use super::reference::Refused;
use super::world::World;

impl<S: Kind> World<'_, S> {
    /// How far `used` may be from the truth (promise 5).
    fn lag_bound(&self, tracker: usize) -> usize {
        let threads = if S::DEFERS { self.actors.len() } else { 0 };
        let default_cap =
            self.model.0[tracker].limit.map_or(4 * MIB, |limit| (limit / 16).min(4 * MIB));
        let by_caps = threads * self.trackers[tracker].cap.unwrap_or(default_cap);
        match self.setup.budget.unwrap_or((8 * MIB, 32 * KIB)) {
            (0, _) => by_caps,
            (budget, buffer) => by_caps.min(self.setup.cpus * budget + threads * buffer),
        }
    }

    /// Checks every tracker that has a handle. With `exactly`, that includes recalling the leases.
    pub fn compare(&mut self, exactly: bool) {
        self.model.resume();
        let mut live_children: Vec<(usize, Vec<_>)> = Vec::new();
        for index in 0..self.trackers.len() {
            let lag = self.lag_bound(index);
            let (real, node) = (&mut self.trackers[index], &self.model.0[index]);
            real.greatest_lag = real.greatest_lag.max(lag);
            let Some(handle) = &real.handle else { continue };
            assert!(
                handle.used().abs_diff(node.used) <= lag,
                "{handle:?} lags {node:?} by over {lag}"
            );
            assert_eq!((handle.limit(), handle.refusals()), (node.limit, node.refusals));
            assert_eq!(
                (handle.allocations(), handle.allocated_bytes()),
                (node.allocations, node.allocated_bytes)
            );
            assert_eq!(handle.is_cancelled(), self.model.is_cancelled(index));
            if exactly {
                live_children.push((index, handle.children().collect()));
                assert_eq!(handle.used_exact(), node.used, "{handle:?}");
                let allowed: RangeInclusive<usize> = match self.setup.threads {
                    _ if real.kept_to_its_scope || !S::DEFERS => node.peak..=node.peak,
                    1 => self.least_peaks.of(index)..=node.peak,
                    _ => {
                        let slack: usize = 2 * real.greatest_lag;
                        node.peak.saturating_sub(slack)..=node.peak + slack
                    }
                };
                let peak: usize = handle.peak();
                assert!(allowed.contains(&peak), "{handle:?} has peak {peak}, not in {allowed:?}");
                assert_eq!(handle.flushed_peak(), peak, "reading the peak flushes it");
            }
        }
        if exactly {
            self.least_peaks.end_run();
        }
        for (parent, listed) in live_children {
            let children = (0..self.trackers.len())
                .rev()
                .filter(|at| self.model.0[*at].parent == Some(parent));
            let expected: Vec<_> =
                children.filter_map(|at| self.trackers[at].handle.as_ref()).collect();
            // The list also has the dropped children that still have children.
            assert!(
                listed.iter().filter(|child| expected.contains(child)).eq(expected.iter().copied())
            );
        }
    }

    /// Checks what a tracker's finished and dropped descendants own.
    pub fn compare_retained(&self, tracker: usize) {
        let (index, handle) = self.live(tracker);
        let is_dropped = |at: usize| self.trackers[at].handle.is_none();
        assert_eq!(handle.retained(), self.model.retained(index, is_dropped), "{handle:?}");
    }

    /// Checks that nothing is deferred.
    pub fn compare_published(&self) {
        for (real, node) in self.trackers.iter().zip(&self.model.0) {
            assert!(real.handle.as_ref().is_none_or(|handle| handle.used() == node.used));
        }
    }

    /// Checks the error of a request, or that it had none (promise 3).
    pub fn compare_decision(
        &self,
        error: Option<&Error>,
        expected: Result<(), Refused>,
        backend_fails: bool,
    ) {
        match (error, expected) {
            (None, Ok(())) if !backend_fails => {}
            (Some(Error::OutOfMemory { .. }), Ok(())) if backend_fails => {}
            (Some(Error::Refused { tracker, requested, used, limit, .. }), Err(refused)) => {
                assert_eq!(tracker.as_str(), self.path_text(refused.by));
                assert_eq!(
                    (*requested, Some(*limit)),
                    (refused.requested, self.model.0[refused.by].limit)
                );
                assert!(used.abs_diff(refused.used) <= self.lag_bound(refused.by));
                assert!(used + requested > *limit, "the error's own figures fit");
            }
            (error, expected) => panic!("the ledger says {error:?}, and the model {expected:?}"),
        }
    }

    /// Takes a checkpoint in `scope`, and checks who is stopped (promise 4).
    pub fn checkpoint(&mut self, scope: usize) {
        let outcome = self.ledger.checkpoint();
        let stops_first = self.model.is_cancelled(scope) || self.model.is_over_limit(scope);
        let path = self.model.path(scope);
        // The tests of `pressure` check which victims are chosen.
        for at in 0..self.trackers.len() {
            let Some(handle) = &self.trackers[at].handle else { continue };
            if handle.is_cancelled() && !self.model.is_cancelled(at) {
                let depth = handle.checkpoint().unwrap_err().limit_depth().unwrap();
                let over = path[path.len() - 1 - depth];
                assert!(!stops_first && self.model.is_over_limit(over));
                assert!(self.model.path(at)[1..].contains(&over) && !self.model.has_had_child(at));
                self.model.0[at].stopped_for = Some(over);
            }
        }
        match outcome {
            Err(Error::Cancelled { .. }) => assert!(self.model.is_cancelled(scope)),
            Err(Error::OverLimit { used, limit, limit_depth, .. }) => {
                let over = path[path.len() - 1 - usize::from(limit_depth)];
                assert!(self.model.is_over_limit(over) && !self.model.is_cancelled(scope));
                assert!(over == scope || !self.model.is_over_limit(scope));
                assert!(used > limit && Some(limit) == self.model.0[over].limit);
            }
            other => {
                assert_eq!(other, Ok(()));
                assert!(!self.model.is_cancelled(scope) && !self.model.is_over_limit(scope));
            }
        }
    }
}
