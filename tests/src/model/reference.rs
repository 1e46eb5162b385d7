//! The reference model: a tree of counters, with one thread and no leases.

/// One tracker. Its index is never reused.
#[derive(Debug, Default)]
pub struct Node {
    pub parent: Option<usize>,
    pub limit: Option<usize>,
    pub refuse_from: Option<usize>,
    pub cancelled: bool,
    /// Whether it was finished, and had not been cancelled before.
    pub has_finished: bool,
    /// The ancestor for whose limit the victim rule has stopped it.
    pub stopped_for: Option<usize>,
    pub used: usize,
    pub peak: usize,
    pub refusals: usize,
    /// Whether blocks are added to `allocations` and `allocated_bytes`.
    pub is_counting: bool,
    pub allocations: usize,
    pub allocated_bytes: usize,
    /// The bytes of dropped descendants that the model does not have.
    pub left_by_others: usize,
}

/// A number of bytes, and the tracker that is charged for them.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub owner: usize,
    pub bytes: usize,
}

impl Holding {
    pub const NOTHING: Self = Self { owner: 0, bytes: 0 };
}

/// Who refused, and the facts that its error must give.
#[derive(Debug, PartialEq, Eq)]
pub struct Refused {
    pub by: usize,
    pub requested: usize,
    pub used: usize,
}

/// The root is at index 0.
pub struct Model(pub Vec<Node>);

impl Model {
    /// A tracker, and then its ancestors.
    pub fn path(&self, tracker: usize) -> Vec<usize> {
        std::iter::successors(Some(tracker), |at| self.0[*at].parent).collect()
    }

    /// What `tracker` would hold if `old` became `new`.
    fn used_after(&self, tracker: usize, old: Holding, new: Holding) -> usize {
        let counted =
            |it: Holding| if self.path(it.owner).contains(&tracker) { it.bytes } else { 0 };
        self.0[tracker].used - counted(old) + counted(new)
    }

    /// Decides whether `old` may become `new`. The nearest tracker that would grow past its limit
    /// refuses.
    pub fn admit(&mut self, old: Holding, new: Holding) -> Result<(), Refused> {
        for by in self.path(new.owner) {
            let (after, node) = (self.used_after(by, old, new), &mut self.0[by]);
            if after > node.used && node.limit.is_some_and(|limit| after > limit) {
                node.refusals += 1;
                return Err(Refused { by, requested: after - node.used, used: node.used });
            }
        }
        Ok(())
    }

    /// Turns `old` into `new`. This is an allocation, a free, a resize and a move.
    pub fn replace(&mut self, old: Holding, new: Holding) {
        for tracker in 0..self.0.len() {
            let (after, node) = (self.used_after(tracker, old, new), &mut self.0[tracker]);
            (node.used, node.peak) = (after, node.peak.max(after));
        }
    }

    /// Counts a block of `owner` that is new, or has grown, by `growth` bytes.
    pub fn count_block(&mut self, owner: usize, growth: usize) {
        for tracker in self.path(owner) {
            let node = &mut self.0[tracker];
            if node.is_counting && growth > 0 {
                node.allocations += 1;
                node.allocated_bytes += growth;
            }
        }
    }

    /// The bytes of the descendants of `tracker` that are dropped, or whose work has finished.
    pub fn retained(&self, tracker: usize, is_dropped: impl Fn(usize) -> bool) -> usize {
        let is_left_behind = |at: &usize| {
            let path: Vec<usize> = self.path(*at);
            let Some(levels @ 1..) = path.iter().position(|above| *above == tracker) else {
                return false;
            };
            is_dropped(*at) || path[..=levels].iter().any(|above| self.0[*above].has_finished)
        };
        let own = |at: usize| {
            let children = self.0.iter().filter(|child| child.parent == Some(at));
            self.0[at].used - children.map(|child| child.used).sum::<usize>()
        };
        let in_model: usize = (0..self.0.len()).filter(is_left_behind).map(own).sum();
        in_model + self.0[tracker].left_by_others
    }

    /// The most that a refusable charge could add, if any tracker on the path has a limit.
    pub fn room(&self, tracker: usize) -> Option<usize> {
        let nodes = self.path(tracker).into_iter().map(|at| &self.0[at]);
        nodes.filter_map(|node| Some(node.limit?.saturating_sub(node.used))).min()
    }

    pub fn is_over_limit(&self, tracker: usize) -> bool {
        self.0[tracker].limit.is_some_and(|limit| self.0[tracker].used > limit)
    }

    pub fn is_cancelled(&self, tracker: usize) -> bool {
        self.path(tracker)
            .iter()
            .any(|at| self.0[*at].cancelled || self.0[*at].stopped_for.is_some())
    }

    pub fn has_had_child(&self, tracker: usize) -> bool {
        self.0.iter().any(|node| node.parent == Some(tracker))
    }

    /// Ends each stop whose shortage is over, or whose tracker is no longer a leaf.
    pub fn resume(&mut self) {
        for at in 0..self.0.len() {
            let lasts = |over: &usize| self.is_over_limit(*over) && !self.has_had_child(at);
            self.0[at].stopped_for = self.0[at].stopped_for.filter(lasts);
        }
    }

    /// Whether a threshold makes a global allocator's request refusable.
    pub fn has_threshold_for(&self, tracker: usize, size: usize) -> bool {
        self.path(tracker).iter().any(|at| self.0[*at].refuse_from.is_some_and(|from| size >= from))
    }
}
