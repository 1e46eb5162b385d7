//! The TPC-H tables as Arrow files, and a session that reads them.

use std::fs::{self, File};
use std::path::Path;

use datafusion::arrow::array::RecordBatchReader;
use datafusion::arrow::ipc::writer::FileWriter;
use datafusion::error::Result;
use datafusion::execution::options::ArrowReadOptions;
use datafusion::prelude::{SessionConfig, SessionContext};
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
    for table in TABLES {
        fs::create_dir_all(folder.join(table))?;
        for part in 1..=PARTITIONS as i32 {
            let Some(batches) = generate(table, scale, part) else { continue };
            let file = File::create(folder.join(format!("{table}/{part}.arrow")))?;
            let mut writer = FileWriter::try_new_buffered(file, &batches.schema())?;
            for batch in batches {
                writer.write(&batch?)?;
            }
            writer.finish()?;
        }
    }
    Ok(())
}

/// Files are not split, since DataFusion reads a part of an Arrow file into memory all at once.
pub fn config() -> SessionConfig {
    SessionConfig::new().with_target_partitions(PARTITIONS).with_repartition_file_scans(false)
}

/// Registers the tables that [`write`] put in `folder`.
pub async fn register(session: &SessionContext, folder: &Path) -> Result<()> {
    for table in TABLES {
        let files = format!("{}/{table}/", folder.display());
        session.register_arrow(table, &files, ArrowReadOptions::default()).await?;
    }
    Ok(())
}
