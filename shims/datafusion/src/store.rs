//! Local files whose bytes are the query's. `object_store` reads them with `spawn_blocking`, on
//! threads that are in no scope.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
    Result,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use url::Url;

use crate::error::to_datafusion;
use crate::read::{blocking, chunks};

/// The session's stores, with the one for `file:` reading in the caller's scope.
#[derive(Debug)]
pub(crate) struct ScopedStores(pub(crate) Arc<dyn ObjectStoreRegistry>);

impl ObjectStoreRegistry for ScopedStores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> DataFusionResult<Arc<dyn ObjectStore>> {
        self.0.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> DataFusionResult<Arc<dyn ObjectStore>> {
        let store = self.0.get_store(url)?;
        Ok(if url.scheme() == "file" { Arc::new(ScopedStore(store)) } else { store })
    }
}

#[derive(Debug)]
struct ScopedStore(Arc<dyn ObjectStore>);

/// A scan may ask for most of a file at once, so the buffer is refusable.
fn read_range(mut file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let len = range.end - range.start;
    let mut buffer = Vec::new();
    heapledger::try_reserve(&mut buffer, usize::try_from(len).unwrap_or(usize::MAX))
        .map_err(|refusal| io::Error::other(to_datafusion(refusal)))?;
    file.seek(SeekFrom::Start(range.start))?;
    if file.take(len).read_to_end(&mut buffer)? as u64 != len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(buffer.into())
}

/// Keeps a refusal in the chain of sources, where `find_root` looks for it.
fn read_error(error: io::Error) -> Error {
    let source = match error.downcast::<datafusion::error::DataFusionError>() {
        Ok(refusal) => refusal.into(),
        Err(error) => error.into(),
    };
    Error::Generic { store: "LocalFileSystem", source }
}

#[async_trait]
impl ObjectStore for ScopedStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        // DataFusion decodes a whole file bit by bit, in its own task, if it is given the `File`.
        let is_ranged = options.range.is_some();
        let mut result = self.0.get_opts(location, options).await?;
        result.payload = match result.payload {
            GetResultPayload::File(mut file, _) if is_ranged => {
                file.seek(SeekFrom::Start(result.range.start)).map_err(read_error)?;
                let range = file.take(result.range.end - result.range.start);
                GetResultPayload::Stream(chunks(range).map_err(read_error).boxed())
            }
            payload => payload,
        };
        Ok(result)
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        // Ranges that are not within the file are left to the store, for its own errors.
        if let Some(first) = ranges.iter().find(|range| !range.is_empty())
            && let options = GetOptions::new().with_range(Some(first.clone()))
            && let Ok(GetResult { payload: GetResultPayload::File(file, _), meta, .. }) =
                self.0.get_opts(location, options).await
            && ranges.iter().all(|range| range.start <= range.end && range.end <= meta.size)
        {
            let ranges = ranges.to_vec();
            let read = move || ranges.into_iter().map(|range| read_range(&file, range)).collect();
            return blocking(read).await.map_err(read_error);
        }
        self.0.get_ranges(location, ranges).await
    }

    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.0.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.0.rename_opts(from, to, options).await
    }
}

impl fmt::Display for ScopedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
