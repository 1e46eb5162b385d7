//! What is run. Commands run in the folder that `run` prepares.

pub struct Program {
    pub name: &'static str,
    /// Its words are parted by spaces. For a Rust workload, the argument of each allocator's program.
    pub command: &'static str,
    /// Whether it counts towards the mean and the worst case. A loop that only allocates does not.
    pub is_real: bool,
}

const fn real(name: &'static str, command: &'static str) -> Program {
    Program { name, command, is_real: true }
}

const fn synthetic(name: &'static str, command: &'static str) -> Program {
    Program { name, command, is_real: false }
}

pub const RUST: &[Program] = &[
    real("serde_json, trees kept", "json"),
    real("BTreeMap index", "index"),
    real("rhai interpreter", "rhai"),
    real("internment interner", "interner"),
    real("pulldown-cmark", "markdown"),
    real("regex-syntax", "regex"),
    real("csv, on two threads", "csv"),
    synthetic("16-byte boxes", "boxes"),
];

pub const NATIVE: &[Program] = &[
    real("sqlite3", "sqlite3 -init workload.sql :memory: .quit"),
    real("python3, on malloc", "PYTHONMALLOC=malloc /usr/bin/python3 workload.py"),
    real("g++", "./cc1plus -quiet -fpreprocessed -O1 -o - workload.ii"),
    real("jq", "jq -s group_by(.customer)|map(map(.items[].cents)|add)|max orders.json"),
    real("perl", "PERL_HASH_SEED=1 perl pairs.pl text.md"),
    real("lua", "lua5.4 trees.lua"),
    real("gawk", "gawk -f customers.awk orders.csv"),
    real("xmllint", "xmllint --xpath count(//item[@cents>5000]) orders.xml"),
    synthetic("unordered_map<int, int>", "./unordered_map"),
];

pub const PATTERNS: &[Program] = &[
    synthetic("only malloc and free", "./pairs"),
    synthetic("only calloc", "./patterns calloc"),
    synthetic("only aligned_alloc", "./patterns aligned_alloc"),
    synthetic("only realloc", "./patterns realloc"),
    synthetic("only buffers", "./patterns buffers"),
    synthetic("only 15 to 128 KiB", "./patterns large"),
    synthetic("producer and consumer", "./patterns handover"),
    synthetic("only threads", "./patterns threads"),
];
