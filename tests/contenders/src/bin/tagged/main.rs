//! heapledger with tags: each thread has a query of its own, beneath one tenant and the root.

mod limits;
mod trackers;

use heapledger::{Jemalloc, MIB, Tracked, Tracker};
use heapledger_contenders::service::{Accounting, Holder, TENANTS, Unaccounted};
use heapledger_contenders::{LIMIT, Run, workloads};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

fn child(parent: &Tracker) -> Tracker {
    parent.child("child").limit(LIMIT).build().unwrap()
}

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

fn main() {
    let (run, root) = (Run::from_arguments(), heapledger::root());
    root.set_limit(Some(LIMIT));
    let tenant = child(&root);
    let in_query = |work: &mut dyn FnMut()| child(&tenant).scope(work);
    let holders = || std::array::from_fn(|_| child(&root));
    let case = run.case.strip_suffix("-with-barrier").inspect(|_| {
        assert!(heapledger::enable_barrier(), "this system has no barrier");
    });
    let figure = match case.unwrap_or(&run.case) {
        "service" => workloads::serve(&run, Holders::<true>(holders()), || ()),
        "service-in-tenants" => workloads::serve(&run, Holders::<false>(holders()), || ()),
        "service-without-scopes" => workloads::serve(&run, Unaccounted, || ()),
        "service-bytes" => {
            let mut bytes: usize = 0;
            workloads::serve(&run, Holders::<true>(holders()), || bytes = root.used_exact());
            bytes as f64
        }
        "buffer-overhead" => trackers::buffer_overhead(&run, &tenant),
        "switch" => trackers::switch(&run, &tenant),
        "foreign-free" => trackers::free(&run, &tenant, true),
        "own-free" => trackers::free(&run, &tenant, false),
        "create" => trackers::create(&run, &tenant),
        "snapshot" => trackers::snapshot(&run, &tenant),
        "refusable-pair" => limits::refusable_pairs(&run, &tenant),
        "filled" => limits::filled(&run, &tenant, false).0,
        "crowded" => limits::filled(&run, &tenant, true).0,
        "crowded-recalls" => limits::filled(&run, &tenant, true).1,
        "filled-recalls" => limits::filled(&run, &tenant, false).1,
        "neighbour" => limits::neighbour(&run, &tenant),
        _ => workloads::measure(&run, &in_query),
    };
    println!("{figure}");
}
