//! mimalloc alone.

use heapledger_contenders::{Run, resident, workloads};

#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

fn main() {
    let run: Run = Run::from_arguments();
    let mut figure: f64 = workloads::measure(&run, &|work| work());
    // The workload has asked only jemalloc to give its free pages back.
    if run.case == "resident-after-mass-free" {
        mi_collect(true);
        figure = resident("RssAnon:");
    }
    run.report(figure);
}
