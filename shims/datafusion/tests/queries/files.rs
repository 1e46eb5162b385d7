//! What is read from tables and spill files is charged to the query.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManagerMode;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{DiskManager, SpillFile, SpillWriter, TempFileFactory};
use datafusion::object_store::{self, ObjectStoreExt};
use datafusion::prelude::{CsvReadOptions, SessionContext};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use heapledger::MIB;
use heapledger_datafusion::Query;

use crate::*;

#[test]
fn the_heaps_growth_is_on_the_tracker() {
    alone(async {
        let session = session().await?;
        for number in [1, 3, 13, 15] {
            assert_charged(&session, &queries::text(number)).await?;
        }
        Ok(())
    });
}

#[test]
fn scans_of_split_files_are_on_the_tracker() {
    alone(async {
        let config = data::config().with_repartition_file_min_size(0).with_target_partitions(6);
        let session = session_with(config, RuntimeEnvBuilder::new()).await?;
        assert_charged(&session, &queries::text(6)).await?;

        let folder = tempfile::tempdir()?;
        let csv = format!("{}/orders.csv", folder.path().display());
        queries::collect(&session, &format!("copy orders to '{csv}'")).await?;
        session.register_csv("text", &csv, CsvReadOptions::new()).await?;
        assert_charged(&session, "select count(distinct o_comment) from text").await?;

        let arrow = format!("{}/orders.arrow", folder.path().display());
        queries::collect(&session, &format!("copy orders to '{arrow}'")).await?;
        session.register_arrow("batches", &arrow, Default::default()).await?;
        assert_charged(&session, "select count(distinct o_comment) from batches").await
    });
}

#[test]
fn ranges_read_as_in_the_plain_store_and_are_refusable() {
    alone(async {
        let session = SessionContext::new();
        let query = limited(&session, MIB)?;
        let store = |session: &SessionContext| {
            session.runtime_env().object_store(ObjectStoreUrl::local_filesystem())
        };
        let (plain, ours) = (store(&session)?, store(query.context())?);
        let file =
            object_store::path::Path::from_filesystem_path(FOLDER.join("lineitem/1.parquet"))?;
        let size = plain.head(&file).await?.size;

        let text = |error: object_store::Error| error.to_string();
        for range in [0..1, 7..300_007, 5..5, size - 3..size, size - 3..size + 9, size..size + 1] {
            for path in [&file, &"no/such/file".into()] {
                let (range, ranges) = (range.clone(), [range.clone(), 2..9]);
                let one = ours.get_range(path, range.clone()).await.map_err(text);
                assert_eq!(one, plain.get_range(path, range).await.map_err(text));
                let many = ours.get_ranges(path, &ranges).await.map_err(text);
                assert_eq!(many, plain.get_ranges(path, &ranges).await.map_err(text));
            }
        }

        let held = query.run(async { Ok(ours.get_range(&file, 0..500_000).await?) }).await?;
        assert!(query.tracker().used_exact() >= held.len());
        let whole = query.run(async { Ok(ours.get_ranges(&file, &[0..9, 9..size]).await?) }).await;
        assert_exhausted(whole, "root/query refused");
        assert!(query.tracker().peak() < MIB);
        Ok(())
    });
}

#[test]
fn spill_files_are_read_in_scope_and_keep_the_shared_quota() {
    alone(async {
        let runtime = RuntimeEnvBuilder::new().with_max_temp_directory_size(MIB as u64);
        let session = session_with(data::config(), runtime).await?;
        let query = Query::new(&session, heapledger::root().child("query").cap(0))?;
        let file = query.context().runtime_env().disk_manager.create_tmp_file("test")?;
        let written: Vec<u8> = (0..500_000).map(|index| (index % 251) as u8).collect();
        file.open_writer()?.write_all(&written)?;
        assert_eq!(session.runtime_env().spilling_progress().current_bytes, 500_000);
        assert!(file.open_writer()?.write_all(&vec![0; MIB]).is_err());

        // Forty readers, as in a merge, each with its first chunk in hand.
        let before = query.tracker().used_exact();
        let (readers, growth) = meter::growth(query.run(async {
            let mut readers = Vec::new();
            for _ in 0..40 {
                let mut reader = file.read_stream()?;
                readers.push((reader.try_next().await?, reader));
            }
            Ok(readers)
        }))
        .await;
        assert!(query.tracker().peak() - before >= growth / 100 * 95);
        let (first, rest) = readers?.remove(0);
        let rest: Vec<Bytes> = rest.try_collect().await?;
        assert_eq!([first.unwrap(), rest.concat().into()].concat(), written);
        Ok(())
    });
}

/// A spill file whose contents are not the bytes at its path.
struct Encoded(PathBuf);

impl TempFileFactory for Encoded {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Self(self.0.clone())))
    }
}

impl SpillFile for Encoded {
    fn path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn size(&self) -> Option<u64> {
        None
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        Ok(stream::iter([Ok("decoded".into())]).boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        datafusion::common::not_impl_err!("it is only read")
    }
}

#[test]
fn a_programs_own_spill_settings_are_kept() {
    alone(async {
        let manager = async |mode: DiskManagerMode| -> Result<Arc<DiskManager>> {
            let runtime = RuntimeEnvBuilder::new()
                .with_disk_manager_builder(DiskManager::builder().with_mode(mode));
            let query = limited(&session_with(data::config(), runtime).await?, MIB)?;
            Ok(Arc::clone(&query.context().runtime_env().disk_manager))
        };
        assert!(!manager(DiskManagerMode::Disabled).await?.tmp_files_enabled());

        let factory = Arc::new(Encoded(FOLDER.join("nation/1.parquet")));
        let file = manager(DiskManagerMode::Custom(factory)).await?.create_tmp_file("test")?;
        assert_eq!(file.read_stream()?.try_next().await?.unwrap(), "decoded");
        Ok(())
    });
}
