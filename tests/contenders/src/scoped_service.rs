//! The service in heapledger's scopes.
//!
//! It is instantiated here, beside the bare one. In the contender's own crate it would get a second
//! copy of the code of serde_json and `BTreeMap`, and run both.

use heapledger::{MIB, Tracker};

use crate::service::{Accounting, Holder, TENANTS};
use crate::{LIMIT, Run, workloads};

/// The tenants, the cache and the writer. With `PER_REQUEST`, each request gets a tracker with a
/// limit, and otherwise it runs in its tenant's scope.
struct Holders<const PER_REQUEST: bool>([Tracker; TENANTS.len() + 2]);

impl<const PER_REQUEST: bool> Accounting for Holders<PER_REQUEST> {
    fn scope<R>(&self, holder: Holder, f: impl FnOnce() -> R) -> R {
        match holder {
            Holder::Tenant(index) => &self.0[index],
            Holder::Cache => &self.0[TENANTS.len()],
            Holder::Writer => &self.0[TENANTS.len() + 1],
        }
        .scope(f)
    }

    async fn request<F: Future + Send>(&self, tenant: usize, future: F) -> F::Output {
        let tenant = &self.0[tenant];
        let own = PER_REQUEST.then(|| tenant.child("request").limit(MIB).build().unwrap());
        own.as_ref().unwrap_or(tenant).run(future).await.unwrap()
    }
}

fn holders() -> [Tracker; TENANTS.len() + 2] {
    std::array::from_fn(|_| heapledger::root().child("holder").limit(LIMIT).build().unwrap())
}

/// See [`workloads::serve`].
#[inline(never)]
pub fn per_request(run: &Run) -> f64 {
    workloads::serve(run, Holders::<true>(holders()))
}

#[inline(never)]
pub fn in_tenants(run: &Run) -> f64 {
    workloads::serve(run, Holders::<false>(holders()))
}
