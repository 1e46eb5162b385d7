//! A store that is not local: its bodies are allocated by tasks of its own, as a connection's are.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self as store, *};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use heapledger::{KIB, MIB};

use crate::{FOLDER, SessionContext, alone, assert_charged, assert_exhausted, data, limited, rows};

/// Serves the TPC-H files.
#[derive(Debug)]
struct Remote {
    files: Arc<LocalFileSystem>,
    /// The size in which a body arrives. `object_store` passes a lone piece on uncopied.
    piece: usize,
    requests: AtomicUsize,
    bytes_sent: Arc<AtomicUsize>,
}

#[async_trait]
impl ObjectStore for Remote {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> store::Result<GetResult> {
        self.requests.fetch_add(1, Relaxed);
        let mut head = self.files.get_opts(location, options).await?;
        let (files, sent) = (self.files.clone(), self.bytes_sent.clone());
        let (location, piece, end) = (location.clone(), self.piece, head.range.end);
        let body = stream::iter(head.range.clone().step_by(piece)).then(move |start| {
            let (files, location) = (files.clone(), location.clone());
            let range = start..end.min(start + piece as u64);
            sent.fetch_add((range.end - range.start) as usize, Relaxed);
            tokio::spawn(async move { files.get_range(&location, range).await }).map(Result::unwrap)
        });
        head.payload = GetResultPayload::Stream(body.boxed());
        Ok(head)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, store::Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> store::Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> store::Result<PutResult> {
        unreachable!("it is only read")
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> store::Result<Box<dyn MultipartUpload>> {
        unreachable!("it is only read")
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, store::Result<Path>>,
    ) -> BoxStream<'static, store::Result<Path>> {
        unreachable!("it is only read")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> store::Result<()> {
        unreachable!("it is only read")
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Remote")
    }
}

async fn session(piece: usize) -> crate::Result<(SessionContext, Arc<Remote>)> {
    let files = Arc::new(LocalFileSystem::new_with_prefix(&*FOLDER)?);
    let remote = Arc::new(Remote { files, piece, requests: 0.into(), bytes_sent: Arc::default() });
    let session = SessionContext::new_with_config(data::config());
    session.register_object_store(ObjectStoreUrl::parse("mock://bucket")?.as_ref(), remote.clone());
    data::register(&session, "mock://bucket".as_ref()).await?;
    Ok((session, remote))
}

#[test]
fn its_scans_are_charged_and_refused() {
    alone(async {
        let (session, _) = session(64 * KIB).await?;
        assert_charged(&session, &crate::queries::text(3)).await?;
        let query = limited(&session, MIB)?;
        assert_exhausted(rows(&query, "select * from lineitem").await, "root/query refused");
        Ok(())
    });
}

#[test]
fn its_ranges_are_the_querys_and_are_refused_before_they_are_sent() {
    alone(async {
        let (session, remote) = session(64 * MIB).await?;
        let query = limited(&session, MIB)?;
        let url = ObjectStoreUrl::parse("mock://bucket")?;
        let ours = query.context().runtime_env().object_store(url)?;
        let file = Path::from("lineitem/1.parquet");
        let (size, before) = (remote.head(&file).await?.size, query.tracker().used_exact());

        let (ranges, requests) = ([9..300_000, 0..4], remote.requests.load(Relaxed));
        let many = query.run(async { Ok(ours.get_ranges(&file, &ranges).await?) }).await?;
        assert_eq!(remote.requests.load(Relaxed), requests + 1);
        assert!(query.tracker().used_exact() - before >= 300_000);
        assert_eq!(many, remote.get_ranges(&file, &ranges).await?);

        let one = query.run(async { Ok(ours.get_range(&file, 0..100_000).await?) }).await?;
        assert!(query.tracker().used_exact() - before >= 400_000);
        assert_eq!(one, remote.get_range(&file, 0..100_000).await?);

        let sent = remote.bytes_sent.load(Relaxed);
        let whole = query.run(async { Ok(ours.get_ranges(&file, &[0..9, 9..size]).await?) }).await;
        assert_exhausted(whole, "root/query refused");
        assert_eq!(remote.bytes_sent.load(Relaxed), sent);

        // A whole object that is streamed never has to fit.
        let stream = async {
            let pieces = ours.get(&file).await?.into_stream();
            Ok(pieces.try_fold(0, async |sum, piece| Ok(sum + piece.len() as u64)).await?)
        };
        assert_eq!(query.run(stream).await?, size);
        assert!(query.tracker().peak() < 900 * KIB);
        Ok(())
    });
}

#[test]
fn its_errors_are_its_own() {
    alone(async {
        let (session, remote) = session(KIB).await?;
        let url = ObjectStoreUrl::parse("mock://bucket")?;
        let ours = limited(&session, MIB)?.context().runtime_env().object_store(url)?;
        let file = Path::from("nation/1.parquet");
        let size = remote.head(&file).await?.size;
        let text = |error: store::Error| error.to_string();
        for range in [5..5, size - 3..size + 9, size..size + 1] {
            for path in [&file, &"no/such/file".into()] {
                let ranges = [range.clone()];
                let theirs = remote.get_ranges(path, &ranges).await.map_err(text);
                assert_eq!(ours.get_ranges(path, &ranges).await.map_err(text), theirs);
            }
        }
        Ok(())
    });
}
