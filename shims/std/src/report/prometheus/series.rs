//! Which series a scrape has, and their figures.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Write};

use crate::{Snapshot, Totals};

/// The name of the series for a tracker's children that have none of their own.
const OTHERS: &str = "(others)";

/// The figures of the trackers that have one path. Prometheus rejects a series that is repeated.
#[derive(Debug, Default)]
pub struct Series {
    pub used: usize,
    pub own: usize,
    pub retained: usize,
    pub on_disk: usize,
    pub peak: usize,
    /// The sum of the limits of the trackers that are not dropped. `Some(None)` if one has none.
    pub limit: Option<Option<usize>>,
    pub totals: Totals,
}

/// A scrape's series by path, and what the next scrape needs so that no counter falls.
#[derive(Debug, Default)]
pub struct Scrape {
    pub series: BTreeMap<String, Series>,
    /// The events of each tracker that has had any, by its serial number.
    events: HashMap<usize, Totals>,
}

impl Scrape {
    /// The scrape that follows this one. It has series for the `most` largest trackers, and for as
    /// many that are close to their limits.
    pub fn next(&self, root: &Snapshot, most: usize) -> Self {
        let mut next = Self::default();
        next.gather(root, root.name.clone(), &chosen(root, most), self);
        next
    }

    fn gather(&mut self, tracker: &Snapshot, path: String, chosen: &HashSet<usize>, last: &Self) {
        let is_named = |child: &&Snapshot| child.merged == 0 && chosen.contains(&child.serial);
        // A tracker joins the series of a sibling of its name.
        let named: HashSet<&str> =
            tracker.children.iter().filter(is_named).map(|it| &*it.name).collect();
        let others: String = format!("{path}/{OTHERS}");
        for child in &tracker.children {
            if child.merged == 0 && named.contains(&*child.name) {
                self.gather(child, format!("{path}/{}", Segment(&child.name)), chosen, last);
            } else {
                let series: &mut Series = self.add(child, child.used, &others, last);
                series.limit = None;
                self.remember_beneath(child, last);
            }
        }
        self.add(tracker, tracker.own(), &path, last);
    }

    fn add(&mut self, tracker: &Snapshot, own: usize, path: &str, last: &Self) -> &mut Series {
        self.remember(tracker);
        let earlier: Option<&Series> = last.series.get(path);
        let new = || Series {
            totals: earlier.map(|it| it.totals).unwrap_or_default(),
            ..Series::default()
        };
        let series: &mut Series = self.series.entry(path.into()).or_insert_with(new);
        series.used = series.used.saturating_add(tracker.used);
        series.own = series.own.saturating_add(own);
        series.retained = series.retained.saturating_add(tracker.retained);
        series.on_disk = series.on_disk.saturating_add(tracker.on_disk);
        series.peak = series.peak.max(tracker.peak).max(series.used);
        if !tracker.dropped {
            let limits = series.limit.unwrap_or(Some(0)).zip(tracker.limit);
            series.limit = Some(limits.map(|(one, other)| one.saturating_add(other)));
        }
        // A series that goes on gains only the new events, whichever series had the tracker before.
        let counted = last.events.get(&tracker.serial).filter(|_| earlier.is_some());
        if tracker.merged == 0 {
            series.totals += since(tracker.totals, counted.copied().unwrap_or_default());
        }
        series
    }

    fn remember(&mut self, tracker: &Snapshot) {
        if tracker.merged == 0 && tracker.totals != Totals::default() {
            self.events.insert(tracker.serial, tracker.totals);
        }
    }

    fn remember_beneath(&mut self, tracker: &Snapshot, last: &Self) {
        if tracker.merged > 0 {
            // Any of the last scrape's trackers may be in here, and must not be counted again later.
            last.events
                .iter()
                .for_each(|(serial, totals)| _ = self.events.entry(*serial).or_insert(*totals));
        }
        for child in &tracker.children {
            self.remember(child);
            self.remember_beneath(child, last);
        }
    }
}

fn since(mut now: Totals, before: Totals) -> Totals {
    now.refusals = now.refusals.saturating_sub(before.refusals);
    now.cancellations = now.cancellations.saturating_sub(before.cancellations);
    now.overruns = now.overruns.saturating_sub(before.overruns);
    now.failed_checkpoints = now.failed_checkpoints.saturating_sub(before.failed_checkpoints);
    now.forced_past_limit = now.forced_past_limit.saturating_sub(before.forced_past_limit);
    now
}

/// The serial numbers of the trackers that get a series, and of their ancestors.
fn chosen(root: &Snapshot, most: usize) -> HashSet<usize> {
    // Each tracker with its parent's index, level by level.
    let mut all: Vec<(&Snapshot, usize)> = vec![(root, 0)];
    let mut next: usize = 0;
    while let Some(&(tracker, _)) = all.get(next) {
        all.extend(tracker.children.iter().filter(|it| it.merged == 0).map(|child| (child, next)));
        next += 1;
    }
    let mut largest: Vec<usize> = (1..all.len()).collect();
    largest.sort_by_key(|index| Reverse(all[*index].0.used));
    // An alert on a small tenant's limit needs that tenant's series.
    let is_nearly_full = |index: &&usize| {
        let tracker: &Snapshot = all[**index].0;
        !tracker.dropped && tracker.limit.is_some_and(|limit| tracker.used > limit / 4 * 3)
    };
    let (first, rest) = largest.split_at(most.min(largest.len()));
    let picked = first.iter().chain(rest.iter().filter(is_nearly_full).take(most));
    let path =
        |index: &usize| std::iter::successors(Some(*index), |at| (*at > 0).then(|| all[*at].1));
    picked.flat_map(path).map(|index| all[index].0.serial).collect()
}

/// A name as part of a path. `/`, `%` and control characters are percent-encoded, so that no name
/// can pass for another series' path. The encoder escapes quotes and backslashes itself.
struct Segment<'n>(&'n str);

impl fmt::Display for Segment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if matches!(c, '/' | '%') || c.is_control() || (c == '(' && self.0 == OTHERS) {
                c.encode_utf8(&mut [0; 4]).bytes().try_for_each(|byte| write!(f, "%{byte:02X}"))
            } else {
                f.write_char(c)
            }
        })
    }
}
