//! Reading files on tokio's blocking threads without leaving the caller's scope.

use std::fs::File;
use std::io::{self, Read, Take};

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::Stream;
use futures::stream::try_unfold;
use heapledger::KIB;

/// The size in which DataFusion reads its spill files.
pub(crate) const CHUNK: usize = 128 * KIB;

/// Runs `work` on a blocking thread. `SpawnedTask` goes through the tracer, which tokio's own
/// `spawn_blocking` does not.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    SpawnedTask::spawn_blocking(work).join_unwind().await?
}

/// The rest of `file`. It never reads ahead, since a spill file may still be growing.
pub(crate) fn chunks(file: Take<File>) -> impl Stream<Item = io::Result<Bytes>> {
    try_unfold(file, |mut file| {
        blocking(move || {
            let mut chunk = Vec::with_capacity(file.limit().min(CHUNK as u64) as usize);
            file.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)?;
            // A decoded batch may keep the chunk alive.
            chunk.shrink_to_fit();
            Ok((!chunk.is_empty()).then(|| (chunk.into(), file)))
        })
    })
}
