//! Writes the programs' input files, the same on every run.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use fastrand::Rng;

/// A word of 2 to 11 letters. As in a language, a few are common and most are rare.
fn word(random: &mut Rng) -> String {
    let mut letters: Rng = Rng::with_seed(100_000_f64.powf(random.f64()) as u64);
    (0..letters.usize(2..12)).map(|_| letters.lowercase()).collect()
}

/// From 1 to `most` words.
fn words(random: &mut Rng, most: usize) -> String {
    (0..random.usize(1..=most)).map(|_| word(random)).collect::<Vec<String>>().join(" ")
}

fn json(random: &mut Rng, id: usize) -> String {
    let item = |random: &mut Rng| {
        let (name, cents) = (words(random, 3), random.u32(..10_000));
        format!(r#"{{"name":"{name}","cents":{cents},"tags":["{}"]}}"#, word(random))
    };
    let items: Vec<String> = (0..random.usize(1..5)).map(|_| item(random)).collect();
    let (customer, note, items) = (words(random, 2), words(random, 12), items.join(","));
    format!(r#"{{"id":{id},"customer":"{customer}","note":"{note}","items":[{items}]}}"#)
}

fn xml(random: &mut Rng, id: usize) -> String {
    let (customer, note, cents) = (words(random, 2), words(random, 12), random.u32(..10_000));
    format!(r#"<order id="{id}"><by>{customer}</by><item cents="{cents}">{note}</item></order>"#)
}

fn csv(random: &mut Rng, id: usize) -> String {
    let (customer, item, note) = (word(random), words(random, 3), words(random, 12));
    format!("{id},{customer},{item},{},{note}", random.u32(..10_000))
}

fn markdown(random: &mut Rng, _: usize) -> String {
    let (first, second, third) = (words(random, 8), words(random, 3), words(random, 8));
    match random.u8(..20) {
        0 => format!("\n# {second}"),
        1..4 => format!("- {first} `{second}`"),
        4..6 => format!("{first} [{second}](/{}) {third}", word(random)),
        6..9 => format!("{first} *{second}* {third}\n"),
        _ => format!("{first} {third}"),
    }
}

fn pattern(random: &mut Rng, _: usize) -> String {
    let (path, choices) = (word(random), words(random, 5).replace(' ', "|"));
    format!(r"^/{path}/({choices})/[a-z0-9_-]{{1,{}}}(\.[a-z]+)?$", random.u8(2..40))
}

/// Writes `count` lines between the two `ends`.
fn write(
    name: &str,
    count: usize,
    line: fn(&mut Rng, usize) -> String,
    ends: [&str; 2],
) -> io::Result<()> {
    let (mut file, mut random) = (BufWriter::new(File::create(name)?), Rng::with_seed(1));
    file.write_all(ends[0].as_bytes())?;
    (0..count).try_for_each(|id| writeln!(file, "{}", line(&mut random, id)))?;
    file.write_all(ends[1].as_bytes())?;
    file.flush()
}

/// Writes every file into the current folder.
pub fn write_all() -> io::Result<()> {
    write("orders.json", 25_000, json, ["", ""])?;
    write("orders.xml", 60_000, xml, ["<orders>", "</orders>"])?;
    write("orders.csv", 200_000, csv, ["id,customer,item,cents,note\n", ""])?;
    write("text.md", 100_000, markdown, ["", ""])?;
    write("patterns.txt", 15_000, pattern, ["", ""])
}
