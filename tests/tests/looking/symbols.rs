//! Symbols of files that have moved or changed, and of each layout of debug information.

use std::cell::Cell;
use std::ffi::CString;
use std::hint::black_box;
use std::process::Command;
use std::{env, fs, mem};

use heapledger::{MIB, profile, root};

use crate::{Turn, enter, within};

const SOURCE: &str = "static inline __attribute__((always_inline)) void inner(void (*f)(void)) {
    f();
}
int NAME(void (*f)(void)) {
    inner(f);
    return 1;
}";
const WITH_LINES: [&str; 2] = ["inner plugin.c:2", "outer plugin.c:5"];

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

fn build(function: &str, flags: &str) {
    fs::write("plugin.c", SOURCE).unwrap();
    shell(&format!(
        "cc -c -fPIC -O1 -g -DNAME={function} {flags} plugin.c
         cc -shared {flags} -o new.so plugin.o; mv new.so plugin.so"
    ));
}

/// A library that was loaded by a relative path, and has allocated a block that is still live.
struct Plugin {
    library: *mut libc::c_void,
    tracker: heapledger::Tracker,
    /// Freed with the plugin, since other tests count what dropped trackers retain.
    _block: Vec<u8>,
}

impl Plugin {
    fn load() -> Self {
        thread_local!(static BLOCK: Cell<Vec<u8>> = Cell::default());
        extern "C" fn allocate() {
            BLOCK.set(black_box(vec![1u8; MIB]));
        }
        let tracker = root().child(&format!("{:?}", std::thread::current().id())).build().unwrap();
        profile::start(profile::Options::default()).unwrap();
        let path = CString::new("./plugin.so").unwrap();
        // SAFETY: the library was built from `SOURCE`, where the function has this signature.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null());
            let outer: extern "C" fn(extern "C" fn()) -> i32 =
                mem::transmute(libc::dlsym(library, c"outer".as_ptr()));
            tracker.scope(|| outer(allocate));
            Self { library, tracker, _block: BLOCK.take() }
        }
    }

    /// The calls that the profile has in the library.
    fn calls(&self) -> Vec<String> {
        let profile = profile::live().unwrap();
        let stack = profile.stacks.iter().find(|it| it.tracker == self.tracker.path().to_string());
        let calls = stack.unwrap().calls().skip_while(|it| !it.function().ends_with("::allocate"));
        let calls = calls.skip(1).take_while(|it| it.file().is_none_or(|it| it.ends_with(".c")));
        let text = |call: &profile::Call| match call.file().zip(call.line()) {
            Some((file, line)) => {
                format!("{} {}:{line}", call.function(), file.rsplit('/').next().unwrap())
            }
            None => call.function().into(),
        };
        calls.map(text).collect()
    }

    fn assert_has_no_names(&self) {
        let calls = self.calls();
        assert!(calls.len() == 1 && calls[0].starts_with("plugin.so+0x"), "{calls:?}");
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // SAFETY: none of the library's code is running.
        unsafe { libc::dlclose(self.library) };
    }
}

#[test]
fn a_library_keeps_its_names_when_it_is_moved_and_the_folder_changes() {
    let _turn = Turn::take();
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        enter("moved");
        build("outer", flags);
        let plugin = Plugin::load();
        shell("mv plugin.so 'another name.so'");
        enter("elsewhere");
        build("impostor", flags);
        assert_eq!(plugin.calls(), WITH_LINES);
    }
}

#[test]
fn what_has_taken_a_librarys_place_lends_it_no_names() {
    let _turn = Turn::take();
    enter("replaced");
    build("outer", "");
    let plugin = Plugin::load();
    build("impostor", "");
    plugin.assert_has_no_names();
    for script in ["mkfifo plugin.so", "touch plugin.so", "mkdir plugin.so"] {
        shell(&format!("rm plugin.so; {script}"));
        plugin.assert_has_no_names();
    }
}

#[test]
fn each_layout_of_debug_information_gives_lines() {
    let _turn = Turn::take();
    let linked = "objcopy --only-keep-debug plugin.so plugin.debug; strip plugin.so
        objcopy --add-gnu-debuglink=plugin.debug plugin.so";
    for (flags, script) in [
        ("-gdwarf-4", ""),
        ("-gdwarf-5", ""),
        ("-gz", ""),
        ("-flto", ""),
        ("-gsplit-dwarf", ""),
        ("-gsplit-dwarf -gdwarf-4", "dwp -e plugin.so; rm plugin.dwo"),
        ("", linked),
    ] {
        enter("layouts");
        build("outer", flags);
        shell(script);
        assert_eq!(Plugin::load().calls(), WITH_LINES, "{flags} {script}");
    }
}

#[test]
fn debug_information_that_is_corrupt_or_too_large_to_unpack_leaves_the_symbols_name() {
    let _turn = Turn::take();
    for script in [
        "yes | head -c 999 >junk; objcopy --update-section .debug_info=junk plugin.so",
        "head -c 20000000 /dev/zero >junk; objcopy --update-section .debug_str=junk plugin.so
         objcopy --compress-debug-sections plugin.so",
    ] {
        enter("unreadable");
        build("outer", "");
        shell(script);
        let plugin = Plugin::load();
        assert_eq!(within(4 * MIB, || plugin.calls()), ["outer"]);
    }
}

#[test]
fn an_executable_keeps_its_names_when_a_new_one_is_deployed() {
    const NAME: &str = "symbols::an_executable_keeps_its_names_when_a_new_one_is_deployed";
    let _turn = Turn::take();
    if env::var_os("IS_THE_COPY").is_some() {
        let _block = black_box(vec![1u8; MIB]);
        shell("rm server; cp /bin/sh server");
        let profile = profile::live().unwrap();
        return assert!(profile.stacks[0].functions().any(|name| name.ends_with(NAME)));
    }
    enter("deployed");
    shell(&format!(
        "cp {:?} server; IS_THE_COPY=1 ./server --exact {NAME}",
        env::current_exe().unwrap()
    ));
}
