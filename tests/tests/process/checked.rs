//! `checked`, around real parsers and decompressors.

use std::io::{self, BufRead, Cursor, Read, Seek, SeekFrom, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use heapledger::{Error, KIB, MIB, checked};

use crate::tracker;

fn cause(error: io::Error) -> Error {
    error.downcast().unwrap()
}

fn gzipped_zeros(len: usize) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&vec![0; len]).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_decompressor_stops_near_the_limit_as_a_reader_and_as_a_writer() {
    let bomb = gzipped_zeros(16 * MIB);
    let query = tracker(MIB);
    let read = query.scope(|| checked(GzDecoder::new(&bomb[..])).read_to_end(&mut Vec::new()));
    assert!(matches!(cause(read.unwrap_err()), Error::OverLimit { .. }));
    let written =
        query.scope(|| flate2::write::GzDecoder::new(checked(Vec::new())).write_all(&bomb));
    assert!(matches!(cause(written.unwrap_err()), Error::OverLimit { .. }));
    assert!(query.peak() < 3 * MIB, "{}", query.peak());
    assert_eq!(query.used_exact(), 0);
}

#[test]
fn a_parser_stops_near_the_limit() {
    let json = format!("[{}0]", "0,".repeat(MIB));
    let query = tracker(MIB);
    let parse = || serde_json::from_reader::<_, serde_json::Value>(checked(json.as_bytes()));
    let error = query.scope(parse).unwrap_err();
    assert!(matches!(cause(error.into()), Error::OverLimit { .. }));
    assert!(query.peak() < 3 * MIB, "{}", query.peak());
}

#[test]
fn one_endless_line_in_a_slice_is_stopped() {
    let line = vec![b'x'; 16 * MIB];
    let query = tracker(MIB);
    let read = query.scope(|| checked(&line[..]).read_until(b'\n', &mut Vec::new()));
    assert!(matches!(cause(read.unwrap_err()), Error::OverLimit { .. }));
    assert!(query.peak() < 3 * MIB, "{}", query.peak());
}

#[test]
fn work_within_its_limit_sees_every_byte_and_item() {
    let text = "a line\n".repeat(10 * KIB);
    tracker(MIB).scope(|| {
        let mut copy = checked(Cursor::new(Vec::new()));
        io::copy(&mut checked(text.as_bytes()), &mut copy).unwrap();
        copy.seek(SeekFrom::Start(2)).unwrap();
        let lines: Vec<_> = copy.lines().map(Result::unwrap).collect();
        assert_eq!(lines, text[2..].lines().collect::<Vec<_>>());
        assert_eq!(checked(0..4).collect::<Result<Vec<_>, _>>(), Ok(vec![0, 1, 2, 3]));
    });
}

#[test]
fn a_failed_checkpoint_loses_nothing() {
    let query = tracker(MIB);
    query.cancel();
    let (mut reader, mut writer, mut items) = (checked(&b"abc"[..]), checked(vec![]), checked(0..));
    query.scope(|| {
        assert!(matches!(cause(reader.read(&mut [0]).unwrap_err()), Error::Cancelled { .. }));
        assert!(matches!(cause(writer.write(b"abc").unwrap_err()), Error::Cancelled { .. }));
        writer.flush().unwrap();
        assert!(matches!(items.next(), Some(Err(Error::Cancelled { .. }))));
        assert_eq!(items.next(), None);
    });
    assert_eq!((reader.into_inner(), writer.into_inner()), (&b"abc"[..], vec![]));
    assert_eq!(items.into_inner().next(), Some(0));
}
