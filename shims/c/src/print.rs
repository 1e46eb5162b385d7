//! Printing the tree and a tracker's blocks. It leaves `core::fmt` out, which would take kilobytes of flash.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use crate::blocks::{self, Listed};
use crate::rows::{CRow, heapledger_read_row};
use crate::trackers::{Handle, NONE};
use crate::{Locked, Status};

/// `heapledger_output`.
type Write = unsafe extern "C" fn(*const u8, usize, *mut c_void);

/// The firmware's function, with its argument.
struct Output(Write, *mut c_void);

impl Output {
    fn bytes(&self, text: &[u8]) -> &Self {
        // SAFETY: whoever made this vouched for the function and its argument.
        unsafe { (self.0)(text.as_ptr(), text.len(), self.1) };
        self
    }

    fn text(&self, text: &str) -> &Self {
        self.bytes(text.as_bytes())
    }

    fn digits(&self, mut number: usize, base: usize) -> &Self {
        let mut digits: [u8; 20] = [0; 20];
        let mut first: usize = digits.len();
        for place in digits.iter_mut().rev() {
            let digit: u8 = number.checked_rem(base).unwrap_or(0) as u8;
            *place = if digit < 10 { b'0' + digit } else { b'a' + digit - 10 };
            (number, first) = (number.checked_div(base).unwrap_or(0), first - 1);
            if number == 0 {
                break;
            }
        }
        self.bytes(digits.get(first..).unwrap_or_default())
    }

    fn figure(&self, label: &str, number: usize) -> &Self {
        self.text(label).digits(number, 10)
    }

    /// A tracker's name, in quotes. No name can end its line, or steer a terminal.
    fn name(&self, row: &CRow) -> &Self {
        self.text("\"");
        let mut previous: u8 = 0;
        for &byte in row.name.iter().take_while(|byte| **byte != 0) {
            // In UTF-8, the controls from U+0080 to U+009F begin with 0xc2.
            let is_escaped =
                matches!(byte, 0..=0x1f | b'"' | b'\\' | 0x7f | 0xc2) || previous == 0xc2;
            match is_escaped {
                true => self.text(if byte < 0x10 { "\\x0" } else { "\\x" }).digits(byte.into(), 16),
                false => self.bytes(&[byte]),
            };
            previous = byte;
        }
        self.text("\"")
    }

    fn row(&self, row: &CRow) {
        (0..row.depth).for_each(|_| _ = self.text("  "));
        self.name(row).figure(": used ", row.used).figure(", peak ", row.peak);
        if row.limit != NONE {
            self.figure(", limit ", row.limit);
        }
        self.figure(", refusals ", row.refusals).figure(", failures ", row.failures);
        self.text(if row.dropped { ", released\n" } else { "\n" });
    }

    fn block(&self, block: &Listed, owner: Option<&CRow>) {
        self.text("0x").digits(block.address.addr().get(), 16).figure(": size ", block.size);
        owner.inspect(|owner| _ = self.text(", owner ").name(owner));
        if cfg!(feature = "origins") {
            self.figure(", number ", block.origin.sequence as usize);
            self.text(", caller 0x").digits(block.origin.caller.addr(), 16);
        }
        self.text("\n");
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_print(write: Option<Write>, argument: *mut c_void) {
    if let Some(output) = write.map(|write| Output(write, argument)) {
        let (mut row, mut index): (MaybeUninit<CRow>, usize) = (MaybeUninit::uninit(), 0);
        while heapledger_read_row(index, Some(&mut row)) {
            // SAFETY: the row has just been written.
            output.row(unsafe { row.assume_init_ref() });
            index += 1;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_print_blocks(
    tracker: Handle,
    since: u32,
    write: Option<Write>,
    argument: *mut c_void,
) -> Status {
    let with_owner = |ledger: &Locked<'_>, block: Listed| {
        (
            block
                .owner
                .tag()
                .and_then(|owner| ledger.row(owner))
                .map(|row| CRow::new(ledger, &row)),
            block,
        )
    };
    let print = |output: Output| {
        blocks::list(tracker, since, with_owner, |(owner, it)| output.block(&it, owner.as_ref()))
    };
    write.map(|write| print(Output(write, argument))).into()
}
