//! Blocks that are on disk when another file takes the rest of it.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use heapledger::{KIB, MIB, Tracker};

/// Fills the disk of `folder`. The blocks must still take writes, and a child must still read them.
pub fn check(folder: &Path) {
    let query: Tracker = heapledger::root().child("query").limit(0).overflow().build().unwrap();
    let mut blocks: [Vec<u8>; 3] =
        query.scope(|| [100, 2 * MIB, 8 * MIB].map(|len| black_box(vec![7; len])));
    assert_eq!(query.used_exact(), 0);

    let path: PathBuf = folder.join("filler");
    let mut filler: File = File::create(&path).unwrap();
    for chunk in [MIB, 4 * KIB].map(|len| vec![1; len]) {
        while filler.write_all(&chunk).is_ok() {}
        // A page that is clean again may need new space for its next write.
        assert!(Command::new("/bin/sync").status().unwrap().success());
    }
    blocks.iter_mut().for_each(|block| black_box(block).fill(9));

    let in_child = move || {
        assert!(blocks.iter().all(|block| block.iter().step_by(64).all(|byte| *byte == 9)));
        Ok(())
    };
    let mut command: Command = Command::new("/bin/true");
    // SAFETY: the closure only reads.
    assert!(unsafe { command.pre_exec(in_child) }.status().unwrap().success());
    fs::remove_file(path).unwrap();
    println!("{}: the blocks outlived a full disk", folder.display());
}
