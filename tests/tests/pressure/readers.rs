//! The Linux readers, on folders of files.

use std::io::ErrorKind;

use heapledger::{GIB, MIB};
use heapledger_linux::memory::Reader;
use heapledger_tests::fuzz_readings::{Fixture, MACHINE, read_damaged_files};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const HYBRID: &str = "4:memory:/app\n3:cpu,cpuacct:/\n0::/pod/app\n";

#[test]
fn page_cache_and_reclaimable_slabs_are_not_usage() {
    let memory = Fixture::machine().read().unwrap();
    assert_eq!(memory.cgroups.iter().map(|group| group.usage).collect::<Vec<_>>(), [2548 * MIB]);
    assert_eq!((memory.physical, memory.available), (8 * GIB, (8192 - 2548) * MIB));
    assert_eq!(memory.resident, 2 * GIB);
}

#[test]
fn every_spelling_of_a_limit_is_understood() {
    for (text, gib) in [("max", 64), ("9223372036854771712", 64), ("8589934592", 8)] {
        let fixture = Fixture::machine();
        fixture.write("sys/v2/pod/app/memory.max", format!("{text}\n"));
        assert_eq!(fixture.read().unwrap().physical, gib * GIB);
        fixture.write("proc/self/cgroup", HYBRID).write("sys/v1/app/memory.limit_in_bytes", text);
        assert_eq!(fixture.read().unwrap().physical, gib * GIB);
    }
}

#[test]
fn on_a_hybrid_system_memory_is_where_it_is_named() {
    let memory = Fixture::machine().write("proc/self/cgroup", HYBRID).read().unwrap();
    assert_eq!((memory.physical, memory.available), (4 * GIB, 3 * GIB - 4096));
}

#[test]
fn an_ancestor_binds_by_its_own_usage() {
    let fixture = Fixture::machine();
    let stat = format!("anon {}\nsock 0\nshmem 0\nkernel 0\nslab_reclaimable 0\n", 15 * GIB);
    fixture.write("sys/v2/pod/memory.stat", stat);
    let memory = fixture.write("sys/v2/pod/memory.high", (16 * GIB).to_string()).read().unwrap();
    assert_eq!((memory.physical, memory.available, memory.cgroups.len()), (8 * GIB, GIB, 2));

    // Usage above the limit is no room, and not the lack of a limit.
    let memory = fixture.write("sys/v2/pod/memory.max", (4 * GIB).to_string()).read().unwrap();
    assert_eq!((memory.physical, memory.available), (4 * GIB, 0));
}

#[test]
fn a_container_sees_only_its_own_mount_and_still_heeds_hidden_ancestors() {
    let fixture = Fixture::machine();
    fixture
        .write("proc/self/cgroup", "4:memory:/docker/c 1\n")
        .write(
            "proc/self/mountinfo",
            "9 1 0:9 /docker/c\\0401 /sys/m\\040n ro - cgroup c rw,memory\n",
        )
        .write("sys/m n/memory.limit_in_bytes", "9223372036854771712\n")
        .write("sys/m n/memory.stat", "hierarchical_memory_limit 1073741824\ntotal_rss 4096\n");
    let memory = fixture.read().unwrap();
    assert_eq!((memory.physical, memory.available), (GIB, GIB - 4096));
}

#[test]
fn a_reader_follows_a_move_to_another_cgroup() {
    let fixture = Fixture::machine();
    let mut reader = Reader::new(fixture.root());
    assert_eq!(reader.read().unwrap().physical, 8 * GIB);
    fixture.write("proc/self/cgroup", "0::/pod\n");
    assert_eq!(reader.read().unwrap().physical, 64 * GIB);
}

#[test]
fn a_cgroup_that_is_not_mounted_is_an_error_unless_cgroups_are_left_out() {
    let fixture = Fixture::machine();
    for (name, text) in [("proc/self/cgroup", "0::/../other\n"), ("proc/self/mountinfo", "")] {
        let error = fixture.write(name, text).read().unwrap_err();
        assert!(error.to_string().contains("no mount shows the cgroup"), "{error}");
    }
    let memory = Reader::new(fixture.root()).without_cgroups().read().unwrap();
    assert_eq!((memory.physical, memory.available), (64 * GIB, 48 * GIB));
}

#[test]
fn a_missing_file_with_nothing_in_its_place_is_named() {
    let fixture = Fixture::machine();
    let error =
        fixture.remove("sys/v2/pod/app/memory.stat").remove("sys/v2/pod/app/memory.current");
    assert!(error.read().unwrap_err().path().ends_with("app/memory.current"));
    let limits = ["sys/v2/pod/memory.max", "sys/v2/pod/app/memory.max"];
    for name in
        limits.into_iter().chain(["proc/meminfo", "proc/self/status", "proc/self/mountinfo"])
    {
        let error = Fixture::machine().remove(name).read().unwrap_err();
        assert!(error.kind() == ErrorKind::NotFound && error.path().ends_with(name), "{error}");
    }
}

#[test]
fn a_malformed_file_is_named() {
    let is_read = |name: &&str| !name.starts_with("sys/v1") && !name.ends_with("memory.current");
    for name in MACHINE.iter().map(|(name, _)| *name).filter(is_read) {
        let faults = [&b""[..], b"-1\n", b"8 GiB\n", b"\xff\xfe\0", b"99999999999999999999999\n"];
        // An empty list of cgroups is a system without any.
        for content in &faults[usize::from(name == "proc/self/cgroup")..] {
            let error = Fixture::machine().write(name, content).read().unwrap_err();
            assert!(
                error.kind() == ErrorKind::InvalidData && error.path().ends_with(name),
                "{error}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_never_lifts_a_limit(cut in any::<[u8; 2]>(), start in 0..60u8, len in 0..8u8, patch in "[0-9a-z :/\n-]{0,6}") {
        read_damaged_files(&[&cut[..], &[start, len], patch.as_bytes()].concat());
    }
}
