//! Spill files whose read buffers are the query's. DataFusion reads its own through `tokio::fs`,
//! which allocates on threads that are in no scope.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::{DiskManager, SpillFile, SpillWriter, TempFileFactory};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::read::{blocking, chunks};

/// A manager whose files are made by `shared`, in its folders and within its quota. A merge
/// opens at most `fan_in` of them, where 0 means any number.
pub(crate) fn read_in_scope(shared: Arc<DiskManager>, fan_in: usize) -> Result<Arc<DiskManager>> {
    if !shared.tmp_files_enabled() {
        return Ok(shared);
    }
    let bounds = [shared.max_spill_merge_fan_in(), fan_in].into_iter().filter(|files| *files > 0);
    DiskManager::builder()
        .with_max_temp_directory_size(shared.max_temp_directory_size())
        .with_max_spill_merge_fan_in(bounds.min().unwrap_or(0))
        .with_temp_file_factory(Arc::new(ScopedFiles(shared)))
        .build()
        .map(Arc::new)
}

struct ScopedFiles(Arc<DiskManager>);

impl TempFileFactory for ScopedFiles {
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        let file = self.0.create_tmp_file(description)?;
        // A manager without folders has the program's own factory, which alone knows its format.
        let is_plain = !self.0.temp_dir_paths().is_empty();
        Ok(if is_plain { Arc::new(ScopedFile(file)) } else { file })
    }
}

struct ScopedFile(Arc<dyn SpillFile>);

impl SpillFile for ScopedFile {
    fn path(&self) -> Option<&Path> {
        self.0.path()
    }

    fn size(&self) -> Option<u64> {
        self.0.size()
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let Some(path) = self.path().map(Path::to_owned) else { return self.0.read_stream() };
        let opened = stream::once(blocking(|| File::open(path)));
        Ok(opened.map_ok(|file| chunks(file.take(u64::MAX))).try_flatten().err_into().boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        self.0.open_writer()
    }
}
