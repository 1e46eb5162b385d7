//! The TPC-H tables as Parquet files with zstd, and a session that reads them.

use std::fs::{self, File};
use std::path::Path;

use datafusion::arrow::array::RecordBatchReader;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, ZstdLevel};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use tpchgen::generators::*;
use tpchgen_arrow::*;

/// The number of partitions in a plan, and of files in a table.
pub const PARTITIONS: usize = 4;

const TABLES: [&str; 8] =
    ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"];

fn generate(table: &str, scale: f64, part: i32) -> Option<Box<dyn RecordBatchReader>> {
    let parts = PARTITIONS as i32;
    Some(match table {
        "customer" => Box::new(CustomerArrow::new(CustomerGenerator::new(scale, part, parts))),
        "lineitem" => Box::new(LineItemArrow::new(LineItemGenerator::new(scale, part, parts))),
        "orders" => Box::new(OrderArrow::new(OrderGenerator::new(scale, part, parts))),
        "part" => Box::new(PartArrow::new(PartGenerator::new(scale, part, parts))),
        "partsupp" => Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, part, parts))),
        "supplier" => Box::new(SupplierArrow::new(SupplierGenerator::new(scale, part, parts))),
        "nation" if part == 1 => Box::new(NationArrow::new(NationGenerator::default())),
        "region" if part == 1 => Box::new(RegionArrow::new(RegionGenerator::default())),
        _ => return None,
    })
}

/// Writes a folder of files for each table.
pub fn write(folder: &Path, scale: f64) -> Result<()> {
    let zstd = Compression::ZSTD(ZstdLevel::default());
    let properties = WriterProperties::builder().set_compression(zstd).build();
    for table in TABLES {
        fs::create_dir_all(folder.join(table))?;
        for part in 1..=PARTITIONS as i32 {
            let Some(batches) = generate(table, scale, part) else { continue };
            let file = File::create(folder.join(format!("{table}/{part}.parquet")))?;
            let mut writer =
                ArrowWriter::try_new(file, batches.schema(), Some(properties.clone()))?;
            for batch in batches {
                writer.write(&batch?)?;
            }
            writer.close()?;
        }
    }
    Ok(())
}

/// DataFusion's defaults, with the same plans on any number of cores.
pub fn config() -> SessionConfig {
    SessionConfig::new().with_target_partitions(PARTITIONS)
}

/// Registers the tables that [`write`] put in `folder`.
pub async fn register(session: &SessionContext, folder: &Path) -> Result<()> {
    for table in TABLES {
        let files = format!("{}/{table}/", folder.display());
        session.register_parquet(table, &files, ParquetReadOptions::default()).await?;
    }
    Ok(())
}
