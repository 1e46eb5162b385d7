//! Calls that never reach a checkpoint. Each wants about as many bytes as it is told.

use std::any::Any;
use std::collections::HashMap;
use std::hint::black_box;
use std::io::{self, BufReader, Read, Write};
use std::sync::LazyLock;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use heapledger::{KIB, MIB};
use serde_json::Value;

/// What a call returns, which holds its memory.
pub type Held = Box<dyn Any + Send>;
pub type Workload = fn(usize) -> Held;

pub const ALL: [(&str, Workload); 6] = [
    ("gzip", gzip),
    ("json", json),
    ("boxes", boxes),
    ("vec", one_vec),
    ("vectors", vectors),
    ("map", map),
];

/// A mebibyte of zeros, as one member of a gzip stream.
pub static GZIP_MEMBER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut encoder: GzEncoder<Vec<u8>> = GzEncoder::new(Vec::new(), Compression::best());
    io::copy(&mut io::repeat(0).take(MIB as u64), &mut encoder).unwrap();
    encoder.flush().unwrap();
    encoder.finish().unwrap()
});

/// Reads as `piece` over and over, so that a large input takes no memory of its own.
fn repeated(piece: &[u8], times: usize) -> impl Read {
    struct Bytes<I>(I);
    impl<I: Iterator<Item = u8>> Read for Bytes<I> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            Ok(buffer.iter_mut().zip(&mut self.0).map(|(place, byte)| *place = byte).count())
        }
    }
    Bytes(piece.iter().copied().cycle().take(piece.len() * times))
}

fn gzip(bytes: usize) -> Held {
    let mut body: Vec<u8> = Vec::new();
    MultiGzDecoder::new(repeated(&GZIP_MEMBER, bytes / MIB)).read_to_end(&mut body).unwrap();
    assert_eq!(body.len(), bytes);
    Box::new(body)
}

fn json(bytes: usize) -> Held {
    let len: usize = bytes / size_of::<Value>();
    let text = b"[".chain(repeated(b"7,", len - 1)).chain(&b"7]"[..]);
    let array: Value = serde_json::from_reader(BufReader::new(text)).unwrap();
    assert_eq!((&array[0], &array[len - 1]), (&7.into(), &7.into()));
    Box::new(array)
}

fn boxes(bytes: usize) -> Held {
    struct Link {
        next: Option<Box<Link>>,
        payload: [usize; 7],
    }
    struct Chain(Option<Box<Link>>, usize);
    impl Drop for Chain {
        fn drop(&mut self) {
            while let Some(link) = self.0.take() {
                (self.0, self.1) = (link.next, self.1 - 1);
                assert_eq!(link.payload, [self.1; 7]);
            }
        }
    }
    let mut chain: Chain = Chain(None, 0);
    for index in 0..bytes / size_of::<Link>() {
        chain.0 = Some(Box::new(Link { next: chain.0.take(), payload: [index; 7] }));
        chain.1 += 1;
    }
    Box::new(chain)
}

fn one_vec(bytes: usize) -> Held {
    Box::new(black_box(vec![7u8; bytes]))
}

/// Every vector starts in memory, and they pass the limit only by growing.
fn vectors(bytes: usize) -> Held {
    const LEN: usize = 2 * KIB / size_of::<usize>();
    let mut vectors: Vec<Vec<usize>> = vec![Vec::new(); bytes / (2 * KIB)];
    for len in (4..=LEN).step_by(4) {
        vectors.iter_mut().for_each(|vector| (len - 4..len).for_each(|item| vector.push(item)));
    }
    assert!(vectors.iter().all(|vector| vector.iter().copied().eq(0..LEN)));
    Box::new(vectors)
}

/// A table doubles when it is 7/8 full, so half of the last one's buckets are enough to reach it.
fn map(bytes: usize) -> Held {
    let len: usize = bytes / size_of::<(usize, [usize; 7])>() / 2;
    let mut map: HashMap<usize, [usize; 7]> = HashMap::new();
    (0..len).for_each(|key| _ = map.insert(key, [key; 7]));
    assert_eq!((map.len(), map[&0], map[&(len - 1)]), (len, [0; 7], [len - 1; 7]));
    Box::new(map)
}
