//! The Rust workloads. Each reads its input from the current folder, and returns a count that must
//! be the same under every allocator.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::sync::mpsc;
use std::{env, thread};

pub use heapledger_aging::OWNERS;
use internment::Intern;
use pulldown_cmark::{Event, Parser};

/// Ages the heap if the runner asks for that, and then runs the workload that the argument names.
///
/// `in_scope` runs work as the owner of that number. The workload is the owner [`OWNERS`].
pub fn main(in_scope: heapledger_aging::InScope<'_>) {
    let workload: fn() -> usize = match env::args().nth(1).unwrap_or_default().as_str() {
        "json" => json,
        "index" => index,
        "rhai" => rhai,
        "interner" => interner,
        "markdown" => markdown,
        "regex" => regex,
        "csv" => csv,
        "boxes" => boxes,
        other => panic!("there is no workload named {other:?}"),
    };
    heapledger_aging::age_if_asked(in_scope);
    in_scope(OWNERS, &mut || println!("{}", workload()));
}

fn lines(file: &str) -> impl Iterator<Item = String> {
    BufReader::new(File::open(file).unwrap()).lines().map(Result::unwrap)
}

/// Parses documents, and keeps their trees.
fn json() -> usize {
    let orders: Vec<serde_json::Value> =
        lines("orders.json").map(|line| serde_json::from_str(&line).unwrap()).collect();
    orders.iter().map(|order| order["items"].as_array().unwrap().len()).sum()
}

/// Maps each pair of words to the lines that have it.
fn index() -> usize {
    let mut index: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for (line, number) in lines("text.md").take(30_000).zip(0..) {
        let words: Vec<&str> = line.split(' ').collect();
        words.windows(2).for_each(|pair| index.entry(pair.join(" ")).or_default().push(number));
    }
    index.range("m".to_owned()..).map(|(_, lines)| lines.len()).sum()
}

fn rhai() -> usize {
    rhai::Engine::new().eval_file::<i64>("orders.rhai".into()).unwrap() as usize
}

/// Interns each word, and each line's first words as a name.
fn interner() -> usize {
    let mut symbols: Vec<Intern<String>> = Vec::new();
    for line in lines("text.md") {
        let words: Vec<&str> = line.split(' ').collect();
        symbols.extend(words.chunks(3).map(|path| Intern::new(path.join("::"))));
    }
    black_box(symbols);
    Intern::<String>::num_objects_interned()
}

/// Keeps each section's events, and renders them.
fn markdown() -> usize {
    let text: String = fs::read_to_string("text.md").unwrap();
    let sections: Vec<Vec<Event<'static>>> = text
        .split("\n# ")
        .map(|section| Parser::new(section).map(Event::into_static).collect())
        .collect();
    let render = |events: &Vec<Event<'static>>| {
        let mut html: String = String::new();
        pulldown_cmark::html::push_html(&mut html, events.iter().cloned());
        html.len()
    };
    sections.iter().map(render).sum()
}

/// Parses and translates patterns, and keeps the results.
fn regex() -> usize {
    let patterns: Vec<regex_syntax::hir::Hir> =
        lines("patterns.txt").map(|line| regex_syntax::parse(&line).unwrap()).collect();
    patterns.iter().filter_map(|pattern| pattern.properties().minimum_len()).sum()
}

/// One thread reads rows, and another groups them and frees most of each.
fn csv() -> usize {
    let (sender, receiver) = mpsc::sync_channel::<Vec<Vec<String>>>(4);
    let grouper = thread::spawn(move || {
        let mut notes: HashMap<String, Vec<String>> = HashMap::new();
        for mut row in receiver.into_iter().flatten() {
            let note: String = row.pop().unwrap();
            notes.entry(row.swap_remove(1)).or_default().push(note);
        }
        notes.len()
    });
    let mut rows = csv::Reader::from_path("orders.csv").unwrap().into_deserialize().peekable();
    while rows.peek().is_some() {
        sender.send(rows.by_ref().take(1024).map(Result::unwrap).collect()).unwrap();
    }
    drop(sender);
    grouper.join().unwrap()
}

/// A linked list of 16-byte boxes, which exactly fill a size class.
fn boxes() -> usize {
    struct Node(usize, Option<Box<Node>>);
    let mut list: Option<Box<Node>> = None;
    for value in 0..3_000_000 {
        list = Some(Box::new(Node(value, list)));
    }
    let mut sum: usize = 0;
    while let Some(node) = black_box(list) {
        (sum, list) = (sum + node.0, node.1);
    }
    sum
}
