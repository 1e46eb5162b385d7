//! A copy of a Parquet footer that shares no memory with the original.
//!
//! `clone` shares the schema and the bounds of strings, which can be half of a footer. Encoding
//! and decoding it again is not faithful: the writer declares its own column orders.

use std::sync::Arc;

use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::execution::cache::cache_manager::CachedFileMetadataEntry;
use datafusion::parquet::data_type::AsBytes;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, FileMetaData, ParquetMetaData,
    ParquetMetaDataBuilder, RowGroupMetaData, RowGroupMetaDataBuilder,
};
use datafusion::parquet::file::statistics::{Statistics, ValueStatistics};
use datafusion::parquet::schema::types::{ColumnDescPtr, SchemaDescPtr, SchemaDescriptor, Type};

/// Metadata of another format is opaque, so it is shared and stays on the query's tracker.
pub(crate) fn copy_entry(entry: &CachedFileMetadataEntry) -> CachedFileMetadataEntry {
    let mut copied = entry.clone();
    if let Some(footer) = entry.file_metadata.as_any().downcast_ref::<CachedParquetMetaData>()
        && let Ok(footer) = copy(footer.parquet_metadata())
    {
        copied.file_metadata = Arc::new(CachedParquetMetaData::new(Arc::new(footer)));
    }
    copied
}

fn copy(footer: &ParquetMetaData) -> Result<ParquetMetaData> {
    let file = footer.file_metadata();
    let schema = Arc::new(SchemaDescriptor::new(copy_type(file.schema())));
    let groups = footer.row_groups().iter().map(|group| copy_group(group, &schema));
    let mut copies = Vec::with_capacity(groups.len());
    for group in groups {
        copies.push(group?);
    }
    let builder = ParquetMetaDataBuilder::new(FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(String::from),
        file.key_value_metadata().cloned(),
        schema,
        file.column_orders().cloned(),
    ));
    Ok(with_page_index(builder.set_row_groups(copies), footer).build())
}

#[cfg(feature = "datafusion-56")]
fn with_page_index(copy: ParquetMetaDataBuilder, from: &ParquetMetaData) -> ParquetMetaDataBuilder {
    use datafusion::parquet::file::metadata::page_index::PageIndex;

    copy.set_page_index(from.page_index().map(|index| {
        match index.as_any().downcast_ref::<PageIndex>() {
            Some(index) => Arc::new(index.clone()),
            None => Arc::clone(index),
        }
    }))
}

#[cfg(not(feature = "datafusion-56"))]
fn with_page_index(copy: ParquetMetaDataBuilder, from: &ParquetMetaData) -> ParquetMetaDataBuilder {
    copy.set_column_index(from.column_index().cloned())
        .set_offset_index(from.offset_index().cloned())
}

fn copy_type(node: &Type) -> Arc<Type> {
    let mut node = node.clone();
    if let Type::GroupType { fields, .. } = &mut node {
        for field in fields {
            *field = copy_type(field);
        }
    }
    Arc::new(node)
}

/// Calls one of a builder's setters if there is a value for it.
fn set<B, T>(builder: B, setter: fn(B, T) -> B, value: Option<T>) -> B {
    match value {
        Some(value) => setter(builder, value),
        None => builder,
    }
}

fn copy_group(group: &RowGroupMetaData, schema: &SchemaDescPtr) -> Result<RowGroupMetaData> {
    let mut copy = RowGroupMetaData::builder(Arc::clone(schema))
        .set_num_rows(group.num_rows())
        .set_sorting_columns(group.sorting_columns().cloned())
        .set_total_byte_size(group.total_byte_size());
    for (chunk, column) in group.columns().iter().zip(schema.columns()) {
        copy = copy.add_column_metadata(copy_chunk(chunk, column)?);
    }
    copy = set(copy, RowGroupMetaDataBuilder::set_ordinal, group.ordinal());
    set(copy, RowGroupMetaDataBuilder::set_file_offset, group.file_offset()).build()
}

/// It leaves out the deprecated `file_offset`, which has no setter and no reader, and what
/// describes encryption: DataFusion caches no footer that it has the keys for.
fn copy_chunk(chunk: &ColumnChunkMetaData, column: &ColumnDescPtr) -> Result<ColumnChunkMetaData> {
    type Builder = ColumnChunkMetaDataBuilder;

    let mut copy = ColumnChunkMetaData::builder(Arc::clone(column))
        .set_encodings_mask(*chunk.encodings_mask())
        .set_num_values(chunk.num_values())
        .set_compression_codec(chunk.compression_codec())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .set_index_page_offset(chunk.index_page_offset())
        .set_bloom_filter_offset(chunk.bloom_filter_offset())
        .set_bloom_filter_length(chunk.bloom_filter_length())
        .set_offset_index_offset(chunk.offset_index_offset())
        .set_offset_index_length(chunk.offset_index_length())
        .set_column_index_offset(chunk.column_index_offset())
        .set_column_index_length(chunk.column_index_length())
        .set_unencoded_byte_array_data_bytes(chunk.unencoded_byte_array_data_bytes())
        .set_repetition_level_histogram(chunk.repetition_level_histogram().cloned())
        .set_definition_level_histogram(chunk.definition_level_histogram().cloned());
    copy = set(copy, Builder::set_file_path, chunk.file_path().map(String::from));
    copy = set(copy, Builder::set_statistics, chunk.statistics().map(copy_statistics));
    copy = set(copy, Builder::set_geo_statistics, chunk.geo_statistics().cloned().map(Box::new));
    copy = set(copy, Builder::set_page_encoding_stats, chunk.page_encoding_stats().cloned());
    set(copy, Builder::set_page_encoding_stats_mask, chunk.page_encoding_stats_mask().copied())
        .build()
}

fn copy_statistics(statistics: &Statistics) -> Statistics {
    let is_deprecated = statistics.is_min_max_deprecated();
    match statistics {
        Statistics::ByteArray(values) => Statistics::ByteArray(copy_bounds(values, is_deprecated)),
        Statistics::FixedLenByteArray(values) => {
            Statistics::FixedLenByteArray(copy_bounds(values, is_deprecated))
        }
        numbers => numbers.clone(),
    }
}

fn copy_bounds<T: AsBytes + From<Vec<u8>>>(
    values: &ValueStatistics<T>,
    is_deprecated: bool,
) -> ValueStatistics<T> {
    let copy = ValueStatistics::new(
        values.min_bytes_opt().map(|bytes| bytes.to_vec().into()),
        values.max_bytes_opt().map(|bytes| bytes.to_vec().into()),
        values.distinct_count(),
        values.null_count_opt(),
        is_deprecated,
    );
    #[cfg(feature = "datafusion-56")]
    let copy = copy.with_nan_count(values.nan_count_opt());
    copy.with_min_is_exact(values.min_is_exact())
        .with_max_is_exact(values.max_is_exact())
        .with_backwards_compatible_min_max(values.is_min_max_backwards_compatible())
}
