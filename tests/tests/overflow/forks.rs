//! Blocks on disk, beside `fork` and `Command`.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use heapledger::{MIB, overflow};

use crate::{FOLDER, filled, in_child, query, turn};

fn is_intact(blocks: &[Vec<u8>]) -> bool {
    blocks.iter().all(|block| block.iter().step_by(64).all(|byte| *byte == 7))
}

#[test]
fn a_command_runs_from_work_that_has_overflowed_and_the_work_stays_on_disk() {
    let _turn = turn();
    let query = query(0);
    query.scope(|| {
        let _rows = [filled(100), filled(2 * MIB)];
        // With a new `PATH`, `Command` forks, and the child reads its arguments from the heap.
        let output = Command::new("echo").arg("hello").env("PATH", "/usr/bin:/bin").output();
        assert_eq!(output.unwrap().stdout, b"hello\n");
        let _more = filled(2 * MIB);
        assert!(query.on_disk() > 4 * MIB && query.peak() == 0);
    });
}

#[test]
fn a_child_has_its_own_copy_of_each_block_and_so_has_a_grandchild() {
    let _turn = turn();
    let query = query(0);
    let mut blocks = query.scope(|| [filled(100), filled(2 * MIB)]);
    let status = in_child(|| {
        assert!(is_intact(&blocks));
        assert_eq!(in_child(|| blocks.iter_mut().for_each(|block| black_box(block).fill(1))), 0);
        assert!(is_intact(&blocks));
        black_box(&mut blocks[0]).fill(0);
        query.scope(|| blocks[1].resize(8 * MIB, 1));
        assert_eq!((query.on_disk(), overflow::file_size()), (8 * MIB + 100, 10 * MIB));
        blocks = Default::default();
        assert_eq!((query.on_disk(), overflow::file_size()), (0, 0));
    });
    assert!(status == 0 && is_intact(&blocks));
}

#[test]
fn a_child_does_not_see_what_its_parent_writes_or_frees_later() {
    let _turn = turn();
    let mut blocks = query(0).scope(|| [filled(100), filled(2 * MIB)]);
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the child only reads and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let is_right = reader.read_exact(&mut [0]).is_ok() && is_intact(&blocks);
        // SAFETY: the call has no preconditions.
        unsafe { libc::_exit((!is_right).into()) };
    }
    black_box(&mut blocks[0]).fill(0);
    drop(blocks);
    writer.write_all(&[0]).unwrap();
    let mut status = -1;
    // SAFETY: the call writes only to `status`.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
}

#[test]
fn a_fork_beside_a_thread_that_overflows_gives_a_whole_heap() {
    let _turn = turn();
    let (query, is_done) = (query(0), AtomicBool::new(false));
    let churn = || drop([100, 5000, 2 * MIB].map(filled));
    let statuses = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Relaxed) {
                query.scope(churn);
            }
        });
        let statuses = [(); 20].map(|()| in_child(|| query.scope(churn)));
        is_done.store(true, Relaxed);
        statuses
    });
    assert_eq!(statuses, [0; 20]);
}

#[test]
fn a_daemon_that_reuses_every_descriptor_keeps_its_own_file_and_its_blocks() {
    let _turn = turn();
    let (query, path) = (query(0), format!("{FOLDER}/daemons-file"));
    fs::write(&path, filled(8 * MIB)).unwrap();
    let mut blocks =
        query.scope(|| [filled(2 * MIB), filled(2 * MIB)]).into_iter().collect::<Vec<_>>();
    let status = in_child(|| {
        let own = File::options().read(true).write(true).open(&path).unwrap();
        // SAFETY: the child uses none of the descriptors that are replaced.
        (3..256).for_each(|number| _ = unsafe { libc::dup2(own.as_raw_fd(), number) });
        blocks.swap_remove(0);
        blocks.push(query.scope(|| filled(16 * MIB)));
        // With no folder for a copy, a grandchild gets its blocks in memory.
        assert_eq!(in_child(|| assert!(is_intact(&std::mem::take(&mut blocks)))), 0);
    });
    assert!(status == 0 && fs::read(&path).unwrap() == filled(8 * MIB));
    fs::remove_file(path).unwrap();
}
