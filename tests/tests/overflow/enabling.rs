//! Turning overflow on.

use std::io::ErrorKind;

use heapledger::{GIB, MIB, overflow};

use crate::{FOLDER, in_child, turn};

#[track_caller]
fn assert_refused(folder: &str, quota: usize, kind: Option<ErrorKind>, cause: &str) {
    let error = overflow::enable(folder, quota).unwrap_err();
    let text = error.to_string();
    assert!(text.contains(&format!("{folder:?}")) && text.contains(cause), "{text}");
    assert!(kind.is_none_or(|kind| kind == error.kind()), "{error:?}");
}

#[test]
fn a_folder_that_will_not_do_is_named_with_the_cause() {
    let _turn = turn();
    assert_refused("/no/such/folder", GIB, Some(ErrorKind::NotFound), "No such file");
    assert_refused("", GIB, Some(ErrorKind::NotFound), "No such file");
    assert_refused("/dev/null", GIB, Some(ErrorKind::NotADirectory), "Not a directory");
    assert_refused("/dev/shm", GIB, Some(ErrorKind::Unsupported), "tmpfs");
    assert_refused("/proc", GIB, None, "no file can be made");
    assert_refused(FOLDER, 8, Some(ErrorKind::InvalidInput), "the quota is 8 B");
    assert_refused(FOLDER, GIB, Some(ErrorKind::AlreadyExists), "already enabled");
    assert_refused(FOLDER, usize::MAX, Some(ErrorKind::AlreadyExists), "already enabled");
}

#[test]
fn a_quota_that_would_raise_sigxfsz_is_refused() {
    let _turn = turn();
    let status = in_child(|| {
        let limit = libc::rlimit { rlim_cur: MIB as _, rlim_max: MIB as _ };
        // SAFETY: the call only reads `limit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        assert_refused(FOLDER, GIB, Some(ErrorKind::InvalidInput), "`ulimit -f` allows 1 MiB");
    });
    assert_eq!(status, 0);
}
