//! The pprof format: a gzipped protocol buffer, of which these are the fields that a heap needs.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::io::{self, Write};
use std::mem;
use std::sync::Arc;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::Profile;
use super::symbols::{Call, Frame, Module};
use crate::report::reporting;

impl Profile {
    /// Writes the profile for `go tool pprof`, with the values of Go's heap profiles. `inuse_objects`
    /// and `inuse_space` have the label `tracker`. `alloc_objects` and `alloc_space` are all that has
    /// been allocated since the start, and have no label.
    ///
    /// # Errors
    /// Those of `out`.
    pub fn write_pprof(&self, out: impl Write) -> io::Result<()> {
        reporting(|| self.encode(GzEncoder::new(out, Compression::default())))
    }

    fn encode(&self, mut gzip: GzEncoder<impl Write>) -> io::Result<()> {
        let frames = || {
            let allocated = self.allocated.iter().flat_map(|stack| &*stack.frames);
            self.stacks.iter().flat_map(|stack| &*stack.frames).chain(allocated)
        };
        let mut encoder = Encoder::default();
        let named = frames().filter(|frame| frame.has_symbol).flat_map(|frame| &frame.module);
        named.for_each(|module| _ = encoder.with_symbols.insert(Arc::as_ptr(module)));
        encoder.string(""); // The format reserves the first string.
        // pprof takes the first mapping for the program.
        let mut modules = frames().filter_map(|frame| frame.module.as_ref());
        modules.find(|module| module.is_executable).map(|module| encoder.mapping(module));
        encoder.wire.sample_types = [
            ("alloc_objects", "count"),
            ("alloc_space", "bytes"),
            ("inuse_objects", "count"),
            ("inuse_space", "bytes"),
        ]
        .map(|(kind, unit)| encoder.value_type(kind, unit))
        .into();
        encoder.wire.period_type = Some(encoder.value_type("space", "bytes"));
        encoder.wire.period = self.interval as u64;
        encoder.wire.default_sample_type = encoder.string("inuse_space");
        let time = self.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        encoder.wire.time_nanos = time.as_nanos() as u64;

        let live = self.stacks.iter().map(|stack| {
            (&stack.frames, [0, 0, stack.blocks as u64, stack.bytes as u64], Some(&*stack.tracker))
        });
        let allocated =
            self.allocated.iter().map(|it| (&it.frames, [it.blocks, it.bytes, 0, 0], None));
        // Messages that follow one another are read as one, so the whole is never in memory.
        for (frames, values, tracker) in live.chain(allocated) {
            gzip.write_all(&mem::take(&mut encoder.wire).encode_to_vec())?;
            encoder.sample(frames, values, tracker);
        }
        gzip.write_all(&encoder.wire.encode_to_vec())?;
        gzip.finish().map(drop)
    }
}

#[derive(Default)]
struct Encoder<'p> {
    /// What has yet to be written.
    wire: WireProfile,
    /// pprof looks for the symbols of the other modules itself, by their paths and build ids.
    with_symbols: HashSet<*const Module>,
    strings: HashMap<&'p str, u64>,
    mappings: HashMap<*const Module, u64>,
    functions: HashMap<(u64, u64), u64>,
    /// By mapping, address and number of calls, since an innermost frame has lost some.
    locations: HashMap<(u64, usize, usize), u64>,
}

/// The id of `key`, which counts from 1. The first time, it adds the entry that `new` makes.
fn intern<K: Eq + Hash, T>(
    ids: &mut HashMap<K, u64>,
    entries: &mut Vec<T>,
    key: K,
    new: impl FnOnce(u64) -> T,
) -> u64 {
    let next: u64 = ids.len() as u64 + 1;
    *ids.entry(key).or_insert_with(|| {
        entries.push(new(next));
        next
    })
}

impl<'p> Encoder<'p> {
    fn string(&mut self, text: &'p str) -> u64 {
        intern(&mut self.strings, &mut self.wire.strings, text, |_| text.into()) - 1
    }

    fn value_type(&mut self, kind: &'p str, unit: &'p str) -> Pair {
        Pair { first: self.string(kind), second: self.string(unit) }
    }

    fn sample(&mut self, frames: &'p [Arc<Frame>], values: [u64; 4], tracker: Option<&'p str>) {
        let locations: Vec<u64> = frames.iter().map(|frame| self.location(frame)).collect();
        let label = |path| Pair { first: self.string("tracker"), second: self.string(path) };
        let labels: Vec<Pair> = tracker.map(label).into_iter().collect();
        self.wire.samples.push(Sample { locations, values: values.into(), labels });
    }

    fn location(&mut self, frame: &'p Frame) -> u64 {
        let mapping = frame.module.as_ref().map_or(0, |module| self.mapping(module));
        let key = (mapping, frame.address, frame.calls.len());
        if let Some(&id) = self.locations.get(&key) {
            return id;
        }
        let line = |call| Pair { first: self.function(call), second: call.line.into() };
        let lines = frame.calls.iter().map(line).collect();
        let new = |id| Location { id, mapping, address: frame.address as u64, lines };
        intern(&mut self.locations, &mut self.wire.locations, key, new)
    }

    fn function(&mut self, call: &'p Call) -> u64 {
        let name: u64 = self.string(&call.function);
        let file: u64 = self.string(call.file.as_deref().unwrap_or_default());
        let new = |id| Function { id, name, file };
        intern(&mut self.functions, &mut self.wire.functions, (name, file), new)
    }

    fn mapping(&mut self, module: &'p Arc<Module>) -> u64 {
        let file = self.string(module.path.to_str().unwrap_or_default());
        let build_id = self.string(&module.build_id);
        let has_functions: bool = self.with_symbols.contains(&Arc::as_ptr(module));
        // A mapping of all memory tells pprof that the addresses are already the file's.
        let new = |id| Mapping { id, limit: u64::MAX, file, build_id, has_functions };
        intern(&mut self.mappings, &mut self.wire.mappings, Arc::as_ptr(module), new)
    }
}

#[derive(Message)]
struct WireProfile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<Pair>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

/// A `ValueType` (kind, unit), a `Label` (key, text) or a `Line` (function, number).
#[derive(Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}
