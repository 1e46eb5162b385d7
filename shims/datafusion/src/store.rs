//! Object stores whose bytes are the reader's. Left alone, a store allocates them in no scope: on
//! a blocking thread for a local file, and in a connection's task for a remote one.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions,
    PutPayload, PutResult, RenameOptions, Result, coalesce_ranges,
};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use url::Url;

use crate::error::{refused_read, to_datafusion};
use crate::read::{CHUNK, blocking, chunks};

/// Has each of `runtime`'s stores, present and future, read into the scope of whoever asks. Ranges
/// that do not fit that scope's limits are refused.
///
/// A [`Query`](crate::Query) does this itself. A second call makes reads slower.
pub fn charge_reads(runtime: &mut RuntimeEnv) {
    let stores = Arc::clone(&runtime.object_store_registry);
    runtime.object_store_registry = Arc::new(ScopedStores(stores));
}

#[derive(Debug)]
struct ScopedStores(Arc<dyn ObjectStoreRegistry>);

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
        Ok(Arc::new(ScopedStore {
            store: self.0.get_store(url)?,
            is_local: url.scheme() == "file",
        }))
    }
}

#[derive(Debug)]
struct ScopedStore {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
}

/// Room for `range`. A scan may ask for most of a file at once, so it is refusable.
fn buffer_for(range: &Range<u64>) -> io::Result<Vec<u8>> {
    let (mut buffer, len) = (Vec::new(), range.end - range.start);
    heapledger::try_reserve(&mut buffer, usize::try_from(len).unwrap_or(usize::MAX))
        .map_err(|refusal| io::Error::other(to_datafusion(refusal)))?;
    Ok(buffer)
}

fn read_range(mut file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let (mut buffer, len) = (buffer_for(&range)?, range.end - range.start);
    file.seek(SeekFrom::Start(range.start))?;
    if file.take(len).read_to_end(&mut buffer)? as u64 != len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(buffer.into())
}

/// Keeps a refusal in the chain of sources, where `find_root` looks for it.
fn read_error(error: io::Error) -> Error {
    match error.downcast::<DataFusionError>() {
        Ok(refusal) => refused_read(refusal),
        Err(error) => Error::Generic { store: "LocalFileSystem", source: error.into() },
    }
}

/// Copies of the store's `bytes`, made piece by piece, since those may be a whole object.
fn copies(bytes: Bytes) -> impl Stream<Item = Result<Bytes>> {
    stream::iter((0..bytes.len()).step_by(CHUNK).map(move |start| {
        Ok(Bytes::copy_from_slice(&bytes[start..bytes.len().min(start + CHUNK)]))
    }))
}

impl ScopedStore {
    /// Reads one range, and refuses it before its body is read.
    async fn fetch(&self, location: &Path, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions::new().with_range(Some(range));
        let GetResult { payload, range, .. } = self.store.get_opts(location, options).await?;
        match payload {
            GetResultPayload::File(file, _) => {
                blocking(move || read_range(&file, range)).await.map_err(read_error)
            }
            GetResultPayload::Stream(mut body) => {
                let mut buffer = buffer_for(&range).map_err(read_error)?;
                while let Some(bytes) = body.try_next().await? {
                    buffer.extend_from_slice(&bytes);
                }
                Ok(buffer.into())
            }
        }
    }
}

#[async_trait]
impl ObjectStore for ScopedStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        // DataFusion decodes a whole file bit by bit, in its own task, if it is given the `File`.
        let is_ranged = options.range.is_some();
        let mut result = self.store.get_opts(location, options).await?;
        result.payload = match result.payload {
            GetResultPayload::File(mut file, _) if is_ranged => {
                file.seek(SeekFrom::Start(result.range.start)).map_err(read_error)?;
                let range = file.take(result.range.end - result.range.start);
                GetResultPayload::Stream(chunks(range).map_err(read_error).boxed())
            }
            GetResultPayload::Stream(body) => {
                GetResultPayload::Stream(body.map_ok(copies).try_flatten().boxed())
            }
            payload => payload,
        };
        Ok(result)
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if !self.is_local {
            // The same requests as `object_store` makes of a remote store.
            let fetch = |range: Range<u64>| self.fetch(location, range);
            return coalesce_ranges(ranges, fetch, OBJECT_STORE_COALESCE_DEFAULT).await;
        }
        // Ranges that are not within the file are left to the store, for its own errors.
        if let Some(first) = ranges.iter().find(|range| !range.is_empty())
            && let options = GetOptions::new().with_range(Some(first.clone()))
            && let Ok(GetResult { payload: GetResultPayload::File(file, _), meta, .. }) =
                self.store.get_opts(location, options).await
            && ranges.iter().all(|range| range.start <= range.end && range.end <= meta.size)
        {
            let ranges = ranges.to_vec();
            let read = move || ranges.into_iter().map(|range| read_range(&file, range)).collect();
            return blocking(read).await.map_err(read_error);
        }
        self.store.get_ranges(location, ranges).await
    }

    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.store.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.store.put_multipart_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.store.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.store.rename_opts(from, to, options).await
    }
}

impl fmt::Display for ScopedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}
