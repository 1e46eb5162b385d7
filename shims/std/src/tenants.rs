//! Tenants by name, for a server that does not know them in advance.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use crate::{Error, MAX_NAME, Tracker, os, root, without_refusals};

/// How long a full table refuses new names before it is searched for idle tenants again.
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);

type LimitOf = dyn Fn(&str) -> Option<usize> + Send + Sync;
type Table = HashMap<Box<str>, Tracker>;

/// Gets or builds a tenant's tracker by name. Clones share one table.
///
/// ```
/// use heapledger::{MIB, TenantError, Tenants};
///
/// let tenants = Tenants::new(&heapledger::root(), |name| (name == "acme").then_some(512 * MIB));
/// assert_eq!(tenants.get("acme")?.limit(), Some(512 * MIB));
/// assert_eq!(tenants.get("stranger"), Err(TenantError::Unknown));
/// # Ok::<(), TenantError>(())
/// ```
#[derive(Clone)]
pub struct Tenants {
    shared: Arc<Shared>,
    capacity: usize,
}

struct Shared {
    parent: Tracker,
    limit_of: Box<LimitOf>,
    table: RwLock<Table>,
    /// Held for each change, so that a tenant cannot be built with a limit from before a reload.
    /// The value is the earliest time for the next search of a full table.
    changes: Mutex<Duration>,
}

impl Tenants {
    /// An empty table with room for 10,000 tenants, which will be children of `parent`.
    ///
    /// `limit_of` gives a tenant's limit in bytes, or `None` if there is no such tenant. It is
    /// called for a name that is not in the table, and by [`reload`](Self::reload). It must not
    /// use these `Tenants`.
    pub fn new<L: Into<Option<usize>>>(
        parent: &Tracker,
        limit_of: impl Fn(&str) -> L + Send + Sync + 'static,
    ) -> Self {
        let shared: Shared = Shared {
            parent: parent.clone(),
            limit_of: Box::new(move |name| limit_of(name).into()),
            table: RwLock::default(),
            changes: Mutex::default(),
        };
        Self { shared: Arc::new(shared), capacity: 10_000 }
    }

    /// Sets how many tenants there may be at once.
    #[must_use]
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// The tenant with this name, which may be any bytes, such as a header's value. If the table is
    /// full, a new name first has the [idle tenants forgotten](Self::forget_idle).
    ///
    /// # Errors
    /// Any [`TenantError`].
    pub fn get(&self, name: impl AsRef<[u8]>) -> Result<Tracker, TenantError> {
        let name: &str = str::from_utf8(name.as_ref())
            .ok()
            .filter(|name| (1..=MAX_NAME).contains(&name.len()))
            .ok_or(TenantError::BadName)?;
        let known = || self.read().get(name).cloned();
        known().map_or_else(
            || self.change(|next| known().map_or_else(|| self.add(name, next), Ok)),
            Ok,
        )
    }

    /// Asks for each tenant's limit again, and applies it. A tenant that no longer exists is
    /// forgotten, and its running work goes on under its old limit.
    pub fn reload(&self) {
        self.change(|_| {
            let tenants: Vec<Tracker> = self.read().values().cloned().collect();
            for tenant in tenants {
                match (self.shared.limit_of)(tenant.name()) {
                    Some(limit) => tenant.set_limit(Some(limit)),
                    None => drop(self.write().remove(tenant.name())),
                }
            }
        });
    }

    /// Forgets the tenants that hold no memory, and have no child and no handle outside this table.
    /// Returns how many. A forgotten tenant comes back as a new tracker, with its counts at 0.
    pub fn forget_idle(&self) -> usize {
        self.change(|_| self.remove_idle())
    }

    fn add(&self, name: &str, next_search: &mut Duration) -> Result<Tracker, TenantError> {
        let limit: usize = (self.shared.limit_of)(name).ok_or(TenantError::Unknown)?;
        let is_full = || self.read().len() >= self.capacity;
        // A search that finds nothing visits every tenant, so new names must not repeat it at will.
        if is_full() && os::now() >= *next_search && self.remove_idle() == 0 {
            *next_search = os::now() + SEARCH_INTERVAL;
        }
        if is_full() {
            return Err(TenantError::TooMany);
        }
        let tenant: Tracker =
            self.shared.parent.child(name).limit(limit).build().map_err(TenantError::Ledger)?;
        self.write().insert(name.into(), tenant.clone());
        Ok(tenant)
    }

    fn remove_idle(&self) -> usize {
        let mut table: RwLockWriteGuard<'_, Table> = self.write();
        let before: usize = table.len();
        let is_empty =
            |tenant: &Tracker| tenant.children().next().is_none() && tenant.used_exact() == 0;
        let removed: HashSet<(Box<str>, u32)> = table
            .extract_if(|_, tenant| is_empty(tenant))
            .map(|(name, tenant)| (name, tenant.id()))
            .collect();
        // A tenant that is still among the children has a handle elsewhere. Forgetting it would
        // give its name two trackers, and so twice its limit.
        for child in self.shared.parent.children() {
            let key: (Box<str>, u32) = (child.name().into(), child.id());
            if removed.contains(&key) {
                table.insert(key.0, child);
            }
        }
        before - table.len()
    }

    /// Runs one change at a time. The table's memory is the root's, whichever request grows it.
    fn change<R>(&self, f: impl FnOnce(&mut Duration) -> R) -> R {
        let mut next_search = self.shared.changes.lock().unwrap_or_else(PoisonError::into_inner);
        root().scope(|| without_refusals(|| f(&mut next_search)))
    }

    fn read(&self) -> RwLockReadGuard<'_, Table> {
        self.shared.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.shared.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Tenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len: usize = self.read().len();
        f.debug_struct("Tenants").field("len", &len).field("capacity", &self.capacity).finish()
    }
}

/// Why [`Tenants::get`] gave no tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TenantError {
    /// The name is empty, is longer than [`MAX_NAME`] bytes, or is not UTF-8.
    BadName,
    /// The function that gives limits knows no such tenant.
    Unknown,
    /// The table is at its capacity, and no tenant was idle.
    TooMany,
    /// The ledger could not build the tracker.
    Ledger(Error),
}

impl fmt::Display for TenantError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadName => write!(f, "a tenant's name must be 1 to {MAX_NAME} bytes of UTF-8"),
            Self::Unknown => f.write_str("there is no such tenant"),
            Self::TooMany => f.write_str("too many tenants are active"),
            Self::Ledger(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for TenantError {}
