//! Shared caches whose entries are on a tracker of their own, and not on the query that made them.
//!
//! A block stays with the tracker that allocated it, so each entry is copied on its way in.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use datafusion::common::{HashMap, Statistics, TableReference};
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::{
    CacheManager, CacheManagerConfig, CachedFileList, CachedFileMetadata,
};
use datafusion::execution::cache::{Cache, CacheEntryInfo, CacheKey, CacheValue};
use datafusion::execution::runtime_env::RuntimeEnv;
use heapledger::Tracker;

use crate::error::to_datafusion;
use crate::footer;

/// The tracker of DataFusion's shared caches, `root/datafusion-caches`. It is protected, and has
/// no limit, since each cache has its own.
///
/// # Errors
/// If the tracker could not be built.
pub fn cache_tracker() -> Result<Tracker> {
    static TRACKER: LazyLock<Result<Tracker, heapledger::Error>> =
        LazyLock::new(|| heapledger::root().child("datafusion-caches").protected().build());
    TRACKER.clone().map_err(to_datafusion)
}

/// Has new entries of `runtime`'s caches charged to the [`cache_tracker`]. The caches, their
/// contents and their limits stay as they are.
///
/// A [`Query`](crate::Query) does this itself. But a table keeps the cache of file statistics that
/// its session had when it was registered, so to cover that one, call this on the session's runtime.
///
/// # Errors
/// Those of [`cache_tracker`].
pub fn charge_caches(runtime: &mut RuntimeEnv) -> Result<()> {
    let (tracker, caches) = (cache_tracker()?, &runtime.cache_manager);
    let (statistics, lists) = (caches.get_file_statistic_cache(), caches.get_list_files_cache());
    let footers = caches.get_file_metadata_cache();
    runtime.cache_manager = CacheManager::try_new(&CacheManagerConfig {
        file_statistics_cache: statistics.map(|cache| scoped(cache, &tracker, copy_statistics)),
        file_statistics_cache_limit: caches.get_file_statistic_cache_limit(),
        list_files_cache: lists.map(|cache| scoped(cache, &tracker, copy_list)),
        list_files_cache_limit: caches.get_list_files_cache_limit(),
        list_files_cache_ttl: caches.get_list_files_cache_ttl(),
        file_metadata_cache: Some(scoped(footers, &tracker, footer::copy_entry)),
        metadata_cache_limit: caches.get_metadata_cache_limit(),
    })?;
    Ok(())
}

/// It still shares a sort order, and the bounds of a nested column, which are Arrow arrays.
fn copy_statistics(entry: &CachedFileMetadata) -> CachedFileMetadata {
    let statistics = Arc::new(Statistics::clone(&entry.statistics));
    CachedFileMetadata { statistics, ..entry.clone() }
}

fn copy_list(entry: &CachedFileList) -> CachedFileList {
    CachedFileList::new(entry.files.to_vec())
}

fn scoped<K: CacheKey + 'static, V: CacheValue + 'static>(
    cache: Arc<dyn Cache<K, V>>,
    tracker: &Tracker,
    copy: fn(&V) -> V,
) -> Arc<dyn Cache<K, V>> {
    Arc::new(ScopedCache { cache, tracker: tracker.clone(), copy })
}

struct ScopedCache<K, V> {
    cache: Arc<dyn Cache<K, V>>,
    tracker: Tracker,
    /// Makes an entry with memory of its own.
    copy: fn(&V) -> V,
}

impl<K: CacheKey, V: CacheValue> Cache<K, V> for ScopedCache<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        // A hit allocates the entry's new place in the order of use.
        self.tracker.scope(|| self.cache.get(key))
    }

    fn put(&self, key: &K, value: V) -> Option<V> {
        // An outer `ScopedCache` has made the copy.
        if heapledger::current() == self.tracker {
            return self.cache.put(key, value);
        }
        self.tracker.scope(|| self.cache.put(key, (self.copy)(&value)))
    }

    fn remove(&self, key: &K) -> Option<V> {
        self.cache.remove(key)
    }

    fn contains_key(&self, key: &K) -> bool {
        self.cache.contains_key(key)
    }

    fn len(&self) -> usize {
        self.cache.len()
    }

    fn clear(&self) {
        self.cache.clear();
    }

    fn name(&self) -> String {
        self.cache.name()
    }

    fn cache_limit(&self) -> usize {
        self.cache.cache_limit()
    }

    fn update_cache_limit(&self, limit: usize) {
        self.cache.update_cache_limit(limit);
    }

    fn cache_ttl(&self) -> Option<Duration> {
        self.cache.cache_ttl()
    }

    fn update_cache_ttl(&self, ttl: Option<Duration>) {
        self.cache.update_cache_ttl(ttl);
    }

    fn drop_table_entries(&self, table: &TableReference) -> Result<()> {
        self.cache.drop_table_entries(table)
    }

    fn list_entries(&self) -> HashMap<K, CacheEntryInfo<V>> {
        self.cache.list_entries()
    }
}
