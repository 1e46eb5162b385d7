//! The 22 TPC-H queries, and their answers in a form that can be compared.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

/// What fills `:1`, `:2` and so on in each of `tpchgen`'s templates.
const PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY,0.0001",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

/// The text of a query, from 1 to 22.
pub fn text(number: usize) -> String {
    let template = tpchgen::q_and_a::queries::query(number as i32).expect("there are 22 queries");
    // DataFusion takes no precision on an interval.
    let mut sql = template.replace("day (3)", "day").replace("revenue:s", "revenue");
    let values: Vec<&str> = PARAMETERS[number - 1].split(',').collect();
    for (index, value) in values.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    // Query 15 creates a view and drops it. As one statement, it leaves nothing when it fails.
    match sql.split(';').collect::<Vec<_>>()[..] {
        [view, select, _drop, _] => {
            format!("{}) {select}", view.replace("create view", "with").replace(") as", ") as ("))
        }
        _ => sql,
    }
}

pub async fn collect(session: &SessionContext, sql: &str) -> Result<Vec<RecordBatch>> {
    session.sql(sql).await?.collect().await
}

/// The rows as sorted lines, since rows that tie may come in any order.
pub fn lines(batches: &[RecordBatch]) -> Result<Vec<String>> {
    let mut lines: Vec<_> =
        pretty_format_batches(batches)?.to_string().lines().map(String::from).collect();
    lines.sort();
    Ok(lines)
}
