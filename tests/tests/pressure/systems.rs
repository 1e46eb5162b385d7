//! The Linux reader on systems that lack files and keys, stack mounts, or hold memory oddly.

use std::fs::File;
use std::{iter, ptr};

use heapledger::{GIB, KIB, MIB};
use heapledger_linux::memory::Reader;
use heapledger_tests::fuzz_readings::Fixture;

use crate::monitor::in_a_child;

const V1: &str = "4:memory:/app\n";
const WHOLE_MACHINE: (usize, usize) = (64 * GIB, 48 * GIB);

fn figures(fixture: &Fixture) -> (usize, usize) {
    let memory = fixture.read().unwrap();
    (memory.physical, memory.available)
}

/// A `memory.stat` with these values in MiB.
fn stat(fields: &[(&str, usize)]) -> String {
    fields.iter().map(|(key, mib)| format!("{key} {}\n", mib * MIB)).collect()
}

#[test]
fn gvisor_gives_a_limit_and_a_total_but_no_statistics() {
    let fixture = Fixture::machine();
    fixture.remove("sys/v2/pod/app/memory.stat").remove("sys/v2/pod/app/memory.high");
    assert_eq!(figures(&fixture), (8 * GIB, 192 * MIB));

    fixture.write("proc/self/cgroup", "6:memory:/\n1:cpu:/\n").remove("sys/v1/memory.stat");
    assert_eq!(figures(&fixture), WHOLE_MACHINE);
    fixture.write("sys/v1/memory.limit_in_bytes", (768 * MIB).to_string());
    fixture.write("sys/v1/memory.usage_in_bytes", (40 * MIB).to_string());
    assert_eq!(figures(&fixture), (768 * MIB, 728 * MIB));
}

#[test]
fn a_system_without_cgroups_gives_the_machine() {
    let fixture = Fixture::machine();
    assert_eq!(figures(fixture.write("proc/self/cgroup", "")), WHOLE_MACHINE);
    assert_eq!(figures(fixture.remove("proc/self/cgroup")), WHOLE_MACHINE);
    // The controller is mounted, and has none of its files.
    fixture.remove("sys/v1/memory.stat").remove("sys/v1/memory.limit_in_bytes");
    assert_eq!(figures(fixture.write("proc/self/cgroup", "5:memory:/\n")), WHOLE_MACHINE);
    fixture.write("proc/self/mountinfo", "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n");
    assert_eq!(figures(fixture.write("proc/self/cgroup", "0::/\n")), WHOLE_MACHINE);
}

#[test]
fn available_memory_is_derived_where_the_kernel_does_not_give_it() {
    let fixture = Fixture::machine();
    let base =
        "MemTotal: 9000 kB\nMemFree: 1000 kB\nBuffers: 30 kB\nCached: 700 kB\nShmem: 200 kB\n";
    let lists = "Active(file): 100 kB\nInactive(file): 300 kB\nSReclaimable: 50 kB\n";
    assert_eq!(figures(fixture.write("proc/meminfo", base)).1, 1530 * KIB);
    assert_eq!(figures(fixture.write("proc/meminfo", [base, lists].concat())).1, 1450 * KIB);
}

#[test]
fn mapped_files_are_left_out_on_old_kernels_too_unless_they_are_locked() {
    let fixture = Fixture::machine();
    let resident = |status| fixture.write("proc/self/status", status).read().unwrap().resident;
    assert_eq!(resident("VmLck:\t 900 kB\nVmRSS:\t 1000 kB\nRssFile:\t 800 kB\n"), 900 * KIB);
    assert_eq!(resident("VmLck:\t 5000 kB\nVmRSS:\t 1000 kB\nRssFile:\t 800 kB\n"), 1000 * KIB);
    assert_eq!(resident("VmRSS:\t 1024 kB\n"), MIB);
    fixture.write("proc/self/statm", "999 256 10 1 0 5 0\n");
    // SAFETY: the call has no precondition.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    assert_eq!(resident("VmRSS:\t 1024 kB\n"), MIB - 10 * page);
}

#[test]
fn a_cgroup_uses_what_the_kernel_cannot_drop_whatever_its_type() {
    let fixture = Fixture::machine();
    let usage = || fixture.read().unwrap().cgroups[0].usage / MIB;
    // Of 1,000 MiB that are anonymous, 600 are lazily freed. 70 are shared, and 300 are locked files.
    let pages = [("active_anon", 400), ("inactive_anon", 70), ("unevictable", 300), ("shmem", 70)];
    let old_kernel =
        [("kernel_stack", 1), ("slab", 30), ("slab_reclaimable", 20), ("pagetables", 4)];
    let v2 = [stat(&[("anon", 1000), ("hugetlb", 2000)]), stat(&pages), stat(&old_kernel)];
    fixture.write("sys/v2/pod/app/memory.stat", v2.concat());
    assert_eq!(usage(), 770 + 2000 + 15);

    let v1: String = stat(&pages).lines().map(|line| format!("total_{line}\n")).collect();
    fixture.write("sys/v1/app/memory.stat", v1 + &stat(&[("total_rss", 1000)]));
    fixture.write("proc/self/cgroup", V1);
    assert_eq!(usage(), 770);
}

#[test]
fn an_ancestor_that_is_not_hierarchical_does_not_bind() {
    let fixture = Fixture::machine();
    fixture.write("proc/self/cgroup", "4:memory:/app/job\n");
    fixture.write("sys/v1/app/job/memory.limit_in_bytes", "9223372036854771712\n");
    assert_eq!(figures(fixture.write("sys/v1/app/memory.use_hierarchy", "1\n")).0, 4 * GIB);
    assert_eq!(figures(fixture.write("sys/v1/app/memory.use_hierarchy", "0\n")).0, 64 * GIB);
}

#[test]
fn a_mount_that_another_covers_is_not_read_in_whichever_order_they_are_listed() {
    let covers = [
        // The process's own cgroup is bound on top of the whole hierarchy.
        vec!["40 30 0:26 /pod/app /sys/v2 rw - cgroup2 cgroup2 rw"],
        // A new `/sys` hides the first mount, and has one of its own.
        vec![
            "39 21 0:5 / /sys rw - sysfs sysfs rw",
            "40 39 0:26 /pod/app /sys/v2 rw - cgroup2 c rw",
        ],
    ];
    for mut mounts in covers {
        let fixture = Fixture::machine();
        fixture.write("sys/v2/memory.max", GIB.to_string());
        fixture.write("sys/v2/memory.stat", stat(&[("anon", 24)]));
        mounts.extend([
            "21 1 8:1 / / rw - ext4 /dev/sda1 rw",
            "30 21 0:26 / /sys/v2 rw - cgroup2 c rw",
        ]);
        for _ in 0..2 {
            mounts.reverse();
            let memory = fixture.write("proc/self/mountinfo", mounts.join("\n")).read().unwrap();
            assert_eq!((memory.cgroups.len(), memory.available), (1, 1000 * MIB));
        }
    }
}

#[test]
fn it_reads_with_no_descriptor_free() {
    let fixture = Fixture::machine();
    assert!(in_a_child(|| {
        let mut readers = [Reader::new("/"), Reader::new(fixture.root())];
        let before = readers.each_mut().map(|reader| reader.read().unwrap().physical);
        fixture.write("sys/v2/pod/app/memory.max", GIB.to_string());
        // SAFETY: the limit is a valid value.
        unsafe {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 99, rlim_max: 99 })
        };
        let _clients: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
        readers.iter_mut().for_each(Reader::count_lazy_free);
        readers.map(|mut reader| reader.read().unwrap().physical) == [before[0], GIB]
    }));
}

#[test]
fn lazily_freed_pages_do_not_count_until_they_are_used_again() {
    const FREED: usize = 64 * MIB;
    assert!(in_a_child(|| {
        let mut reader = Reader::new("/");
        let before = reader.read().unwrap().resident;
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: the mapping is new, and is used within its length.
        unsafe {
            let pages = libc::mmap(ptr::null_mut(), 2 * FREED, access, kind, -1, 0);
            pages.cast::<u8>().write_bytes(1, FREED);
            assert_eq!(libc::madvise(pages, FREED, libc::MADV_FREE), 0);
            reader.count_lazy_free();
            assert!(reader.read().unwrap().resident < before + FREED / 8);
            pages.cast::<u8>().write_bytes(2, FREED + FREED / 4);
        }
        reader.read().unwrap().resident > before + FREED
    }));
}
