//! Parquet's footers, the cache that queries share for them, and zstd.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Decimal128Array, Float64Array, ListArray, StringArray};
use datafusion::arrow::datatypes::Int32Type;
use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::file::metadata::{ParquetMetaData, SortingColumn};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::ParquetReadOptions;
use heapledger::{KIB, MIB};
use heapledger_datafusion::{cache_tracker, charge_caches};

use crate::*;

const FILES: usize = 40;
const SQL: &str = "select count(*), max(text) from t where text > 'row 3' and number >= 0";

/// Files that are mostly footer, with 50 row groups each.
fn write(folder: &Path) -> Result<()> {
    let rows = || 0..100;
    let lists = rows().map(|row| Some([Some(row), None]));
    let batch = RecordBatch::try_from_iter([
        ("number", Arc::new(Float64Array::from_iter_values(rows().map(f64::from))) as ArrayRef),
        (
            "text",
            Arc::new(StringArray::from_iter_values(rows().map(|row| format!("row {row:<90}")))),
        ),
        ("decimal", Arc::new(Decimal128Array::from_iter_values(rows().map(i128::from)))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
    ])?;
    let sorted = SortingColumn { column_idx: 0, descending: false, nulls_first: false };
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(2))
        .set_column_bloom_filter_enabled("text".into(), true)
        .set_sorting_columns(Some(vec![sorted]));
    let first = folder.join("0.parquet");
    let mut writer =
        ArrowWriter::try_new(File::create(&first)?, batch.schema(), Some(properties.build()))?;
    writer.write(&batch)?;
    writer.close()?;
    for file in 1..FILES {
        fs::copy(&first, folder.join(format!("{file}.parquet")))?;
    }
    Ok(())
}

/// A session with the table `t`, and no footers in its cache.
async fn cold(folder: &Path, session: SessionContext) -> Result<SessionContext> {
    let files = format!("{}/", folder.display());
    session.register_parquet("t", files, ParquetReadOptions::default()).await?;
    let caches = &session.runtime_env().cache_manager;
    caches.get_file_metadata_cache().clear();
    caches.get_file_statistic_cache().unwrap().clear();
    Ok(session)
}

/// The scans themselves need little.
fn config() -> SessionConfig {
    data::config().with_target_partitions(2).with_batch_size(64)
}

fn plain() -> SessionContext {
    SessionContext::new_with_config(config())
}

fn cached(session: &SessionContext) -> Vec<Arc<ParquetMetaData>> {
    let entries = session.runtime_env().cache_manager.get_file_metadata_cache().list_entries();
    let footers = entries.values().map(|entry| entry.value.file_metadata.as_any().downcast_ref());
    footers
        .map(|footer| Arc::clone(CachedParquetMetaData::parquet_metadata(footer.unwrap())))
        .collect()
}

#[test]
fn a_query_fills_a_cache_that_is_larger_than_its_limit() {
    alone(async {
        let folder = tempfile::tempdir()?;
        write(folder.path())?;
        let session = cold(folder.path(), plain()).await?;
        let before = cache_tracker()?.used_exact();
        let query = limited(&session, 4 * MIB)?;
        let answer = rows(&query, SQL).await?;
        let left = query.finish().await.used_exact();
        assert!(cache_tracker()?.used_exact() - before > 4 * MIB);
        assert!(left < 256 * KIB, "{left}");

        // The copies are what DataFusion would have cached, page indexes and all.
        let stock = cold(folder.path(), plain()).await?;
        assert_right(&stock, SQL, &answer).await?;
        let (ours, theirs) = (cached(&session), cached(&stock));
        assert_eq!(ours.len(), FILES);
        assert!(ours[0] == theirs[0]);
        assert_right(&stock, SQL, &rows(&limited(&session, 4 * MIB)?, SQL).await?).await
    });
}

#[test]
fn a_session_can_keep_file_statistics_off_its_queries_too() {
    alone(async {
        let folder = tempfile::tempdir()?;
        write(folder.path())?;
        let mut runtime = RuntimeEnvBuilder::new().build()?;
        charge_caches(&mut runtime)?;
        let session = SessionContext::new_with_config_rt(config(), Arc::new(runtime));
        let session = cold(folder.path(), session).await?;
        let left_by = async |session: &SessionContext| -> Result<usize> {
            let query = limited(session, 4 * MIB)?;
            rows(&query, "select count(*) from t").await?;
            Ok(query.finish().await.used_exact())
        };
        let without = left_by(&cold(folder.path(), plain()).await?).await?;
        let with = left_by(&session).await?;
        assert!(with < without / 2, "{with} against {without}");
        Ok(())
    });
}

#[test]
fn planning_fetches_only_as_many_footers_as_fit() {
    alone(async {
        let folder = tempfile::tempdir()?;
        for file in 0..FILES {
            let copy = folder.path().join(format!("{file}.parquet"));
            fs::copy(FOLDER.join("lineitem/1.parquet"), copy)?;
        }
        let session = cold(folder.path(), plain()).await?;
        let (query, sql) = (limited(&session, 3 * MIB)?, "select count(*) from t");
        assert_eq!(
            query.context().state().config_options().execution.meta_fetch_concurrency.get(),
            1
        );
        assert_right(&session, sql, &rows(&query, sql).await?).await
    });
}

#[test]
fn a_footer_that_a_scan_is_refused_is_a_want_of_memory() {
    alone(async {
        let config = data::config().with_collect_statistics(false);
        let session =
            cold(&FOLDER.join("lineitem"), SessionContext::new_with_config(config)).await?;
        let query = limited(&session, 500 * KIB)?;
        assert_exhausted(
            rows(&query, "select max(l_tax) from t").await,
            "Failed to fetch metadata",
        );
        Ok(())
    });
}

#[test]
fn zstds_memory_is_on_the_tracker() {
    alone(async {
        // The values are a few hundred bytes, and a context of zstd's is over 90 KiB.
        let file = File::open(FOLDER.join("region/1.parquet"))?;
        let tracker = heapledger::root().child("query").cap(0).build().unwrap();
        let mut reader = ParquetRecordBatchReaderBuilder::try_new(file)?.build()?;
        tracker.scope(|| reader.next()).unwrap()?;
        assert!(tracker.peak() > 90 * KIB, "{}", tracker.peak());
        Ok(())
    });
}
