//! Checkpoints inside someone else's code, through the reader, writer or iterator that it is given.

use std::io::{self, BufRead, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};

use crate::{Error, KIB};

/// The most that `fill_buf` shows at once. A slice would show all of itself, and a parser could
/// then get through the whole input on one checkpoint.
const MOST_SHOWN: usize = 8 * KIB;

/// Wraps a reader, a writer or an iterator, so that each use of it first passes a
/// [`checkpoint`](crate::checkpoint) in the scope that is then current.
///
/// Wrap the side that sees the most bytes: a parser's input, and a decompressor's output.
///
/// ```
/// use std::io::Read;
///
/// #[global_allocator]
/// static HEAP: heapledger::Tracked = heapledger::Tracked::system();
///
/// let query = heapledger::root().child("query").limit(heapledger::MIB).build()?;
/// let endless = std::io::repeat(7);
/// let read = query.scope(|| heapledger::checked(endless).read_to_end(&mut Vec::new()));
/// assert!(read.unwrap_err().to_string().starts_with("root/query is over its limit"));
/// # Ok::<(), heapledger::Error>(())
/// ```
pub const fn checked<T>(inner: T) -> Checked<T> {
    Checked { inner, has_failed: false }
}

/// A reader, writer or iterator with checkpoints. See [`checked`].
///
/// A read or a write whose checkpoint fails moves no bytes, and its [`io::Error`] holds the
/// [`Error`]. An iterator yields `Ok` items, and ends after it has yielded an `Err`.
#[derive(Clone, Debug)]
pub struct Checked<T> {
    inner: T,
    /// The iterator has yielded its error. A caller that skips errors would otherwise never end.
    has_failed: bool,
}

impl<T> Checked<T> {
    /// The wrapped value.
    pub const fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The wrapped value, which can then be used without checkpoints.
    pub const fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// Gives the wrapped value back.
    pub fn into_inner(self) -> T {
        self.inner
    }

    #[inline]
    fn after_checkpoint(&mut self) -> io::Result<&mut T> {
        crate::checkpoint()?;
        Ok(&mut self.inner)
    }
}

// `read_to_end` and its like are not passed on: their default loops are what reaches a checkpoint.
impl<T: Read> Read for Checked<T> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.after_checkpoint()?.read(buffer)
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.after_checkpoint()?.read_vectored(buffers)
    }
}

impl<T: BufRead> BufRead for Checked<T> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let buffered: &[u8] = self.after_checkpoint()?.fill_buf()?;
        Ok(&buffered[..buffered.len().min(MOST_SHOWN)])
    }

    #[inline]
    fn consume(&mut self, bytes: usize) {
        self.inner.consume(bytes);
    }
}

impl<T: Write> Write for Checked<T> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.after_checkpoint()?.write(bytes)
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.after_checkpoint()?.write_vectored(buffers)
    }

    /// Has no checkpoint, so that stopped work can still deliver what it had written.
    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Seek> Seek for Checked<T> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }
}

impl<T: Iterator> Iterator for Checked<T> {
    type Item = Result<T::Item, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        match crate::checkpoint() {
            Ok(()) => self.inner.next().map(Ok),
            Err(error) => {
                self.has_failed = true;
                Some(Err(error))
            }
        }
    }

    /// Any item may be the last, and the error may follow them all.
    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.inner.size_hint().1.and_then(|most| most.checked_add(1)))
    }
}
