//! A task's stack and registers, and running it until its next trap. It knows nothing of the ledger.

use alloc::boxed::Box;
use core::arch::{asm, global_asm};
use core::mem::MaybeUninit;

use crate::csr;

const STACK_BYTES: usize = 32 * 1024;
/// The values of `mcause` that a task may trap with.
const TIMER_INTERRUPT: usize = 1 << 63 | 7;
const ECALL: usize = 11;

/// A stopped task's registers, on top of its stack: `xN` at index N, and the `pc` at 0.
/// `tp` is the hart's and is not saved. The floating-point unit is off.
type Registers = [usize; 32];
const PC: usize = 0;
const A0: usize = 10;

type Body = Box<dyn FnOnce() + Send>;

// `resume_task` and `trap` are the two halves of one call. `mscratch` holds the caller's stack
// pointer in between.
global_asm!(
    r".macro each_register op
    .irp n, 1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        \op x\n, \n * 8(sp)
    .endr
    .endm
    .text
    .global resume_task
    resume_task:
        addi sp, sp, -256
        each_register sd
        csrw mscratch, sp
        mv sp, a0
        ld t0, (sp)
        csrw mepc, t0
        la t0, trap
        csrw mtvec, t0
        li t0, {machine_mode_with_interrupts}
        csrs mstatus, t0
        each_register ld
        addi sp, sp, 256
        mret
    .balign 4
    trap:
        addi sp, sp, -256
        each_register sd
        csrr t0, mepc
        sd t0, (sp)
        # A store-conditional ends any reservation, which the next task must not inherit.
        .option push
        .option arch, +a
        sc.d zero, t0, (sp)
        .option pop
        csrrw sp, mscratch, sp
        each_register ld
        addi sp, sp, 256
        csrr a0, mscratch
        ret",
    machine_mode_with_interrupts = const 3 << 11 | 1 << 7,
);

unsafe extern "C" {
    /// Runs a task with interrupts enabled. Returns its registers when it traps, with them masked.
    fn resume_task(registers: *mut Registers) -> *mut Registers;
}

/// A task that is not running.
pub struct Task {
    _stack: Box<[MaybeUninit<Registers>]>,
    registers: *mut Registers,
}

// SAFETY: its body is `Send`, and the kernel has no thread-local data.
unsafe impl Send for Task {}

impl Task {
    pub fn new(body: impl FnOnce() + Send + 'static) -> Self {
        let mut stack = Box::<[Registers]>::new_uninit_slice(STACK_BYTES / size_of::<Registers>());
        let mut first: Registers = [0; 32];
        first[PC] = start as *const () as usize;
        first[A0] = Box::into_raw(Box::<Body>::new(Box::new(body))) as usize;
        // The calling convention wants a stack that is aligned to 16 bytes.
        let top = stack.as_mut_ptr_range().end.wrapping_sub(1);
        let registers = top.map_addr(|address| address & !15).cast::<Registers>();
        // SAFETY: the place is aligned, and lies within the stack.
        unsafe { registers.write(first) };
        Self { _stack: stack, registers }
    }

    /// Runs the task until the timer interrupts it, or to its end, which gives `None`.
    ///
    /// # Safety
    /// Interrupts are masked, and the caller is not a task.
    pub unsafe fn resume(mut self) -> Option<Self> {
        // SAFETY: the registers are those that the task last stopped with.
        self.registers = unsafe { resume_task(self.registers) };
        match csr!("mcause") {
            TIMER_INTERRUPT => Some(self),
            ECALL => None,
            cause => panic!("exception {cause} at {:#x}", csr!("mepc")),
        }
    }
}

extern "C" fn start(body: Box<Body>) -> ! {
    // The block frees the outer box, which this function would not, since it never returns.
    ({ body })();
    // SAFETY: `resume` takes this trap as the task's end.
    unsafe { asm!("ecall", options(noreturn)) }
}
