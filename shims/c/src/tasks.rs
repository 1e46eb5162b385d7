//! Which tracker each task is in. All of that is in the task's control block and on its stack, so a
//! switch of tasks changes one pointer.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;

use heapledger_core::Tag;

use crate::port::{self, Guarded, from_owner, locked, to_owner};
use crate::trackers::{Handle, add_holder, remove_holder};
use crate::{LEDGER, Locked, SCOPE_WORDS, Status, stops, walk};

/// The tracker that a task began in, or that a `heapledger_call` has entered. It is a holder of that tracker.
#[derive(Clone, Copy)]
struct Frame {
    tracker: u16,
    /// The interrupt level of the code that entered the tracker.
    level: u8,
    /// The frame to go back to, which is on the stack of a `heapledger_call`, or null.
    outer: *const Cell<Frame>,
}

impl Frame {
    const ROOT: Self = Self { tracker: 0, level: 0, outer: ptr::null() };
}

/// `heapledger_scope`.
pub struct TaskScope {
    innermost: Cell<Frame>,
    /// How many [searches](crate::stops) the task is in.
    pub searches: Cell<usize>,
}

const _: () = assert!(
    size_of::<TaskScope>() <= size_of::<[*mut c_void; SCOPE_WORDS]>()
        && align_of::<TaskScope>() <= align_of::<*mut c_void>(),
    "a scope does not fit HEAPLEDGER_SCOPE_WORDS"
);

impl TaskScope {
    const fn new(home: Frame) -> Self {
        Self { innermost: Cell::new(home), searches: Cell::new(0) }
    }
}

/// The scope of code that runs before the first task, or after its own task's deletion.
static NO_TASK: Guarded<TaskScope> = Guarded::new(TaskScope::new(Frame::ROOT));

static RUNNING: Guarded<Cell<*const TaskScope>> = Guarded::new(Cell::new(NO_TASK.as_ptr()));

#[inline(always)]
pub fn running<'l>(ledger: &'l Locked<'_>) -> &'l TaskScope {
    // SAFETY: `heapledger_task_deleted` changes the pointer before the control block goes.
    unsafe { &*RUNNING.get(ledger).get() }
}

/// The tracker that the running code is in. A handler is not in the scope that it interrupted.
#[inline(always)]
pub fn current(ledger: &Locked<'_>) -> Tag {
    let level: u8 = port::heapledger_port_interrupt_level();
    let frame: Frame = running(ledger).innermost.get();
    if frame.level == level { from_owner(frame.tracker) } else { Tag::default() }
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_current() -> Handle {
    locked(|ledger| Handle::of(current(ledger)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_call(
    tracker: Handle,
    work: Option<unsafe extern "C" fn(*mut c_void)>,
    argument: *mut c_void,
) -> Status {
    let (Some(tag), Some(work)) = (tracker.tag(), work) else { return Status::NullArgument };
    let outer: Cell<Frame> = Cell::new(Frame::ROOT);
    locked(|ledger| {
        // SAFETY: the caller's handle is valid.
        unsafe { add_holder(ledger, tag) };
        let level: u8 = port::heapledger_port_interrupt_level();
        let frame = Frame { tracker: to_owner(tag), level, outer: &outer };
        outer.set(running(ledger).innermost.replace(frame));
    });
    // SAFETY: the function and its argument are the caller's.
    unsafe { work(argument) };
    // SAFETY: the frame that ends was a holder.
    locked(|ledger| unsafe { leave(ledger, running(ledger)) });
    Status::Ok
}

/// Ends a task's innermost frame, and returns whether there is an outer one.
///
/// # Safety
/// The task's stack is as the task left it.
#[inline(never)]
unsafe fn leave(ledger: &Locked<'_>, task: &TaskScope) -> bool {
    let frame: Frame = task.innermost.get();
    // SAFETY: the frame was a holder, and the outer frame is on that stack.
    let outer: Option<Frame> = unsafe {
        remove_holder(ledger, from_owner(frame.tracker));
        frame.outer.as_ref().map(Cell::get)
    };
    task.innermost.set(outer.unwrap_or(Frame::ROOT));
    outer.is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_created(scope: *mut TaskScope) {
    // SAFETY: the scheduler shuts out as much as the lock does, and gives room for a scope. The current
    // tracker has a holder already, so adding one takes no lock.
    unsafe {
        let ledger: &Locked<'_> = &LEDGER.assume_exclusive();
        let home: Tag = current(ledger);
        add_holder(ledger, home);
        scope.write(TaskScope::new(Frame { tracker: to_owner(home), ..Frame::ROOT }));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_switched_in(scope: *const TaskScope) {
    // SAFETY: the scheduler shuts out as much as the lock does.
    RUNNING.get(&unsafe { LEDGER.assume_exclusive() }).set(scope);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_deleted(task: &TaskScope) {
    let repair: Option<fn()> = locked(|ledger| {
        if ptr::eq(running(ledger), task) {
            RUNNING.get(ledger).set(NO_TASK.as_ptr());
        }
        // SAFETY: the task never runs again, did not hold the lock when it was stopped, and still has
        // its stack.
        while unsafe { leave(ledger, task) } {}
        walk::end_all_of(ledger, task);
        stops::abandon_searches(ledger, task)
    });
    repair.inspect(|repair| repair());
}
