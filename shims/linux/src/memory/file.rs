//! Reading the kernel's text files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{error, fmt};

/// The longest file that is read. Only a table of mounts comes near it.
const MAX_FILE: usize = 32 << 20;

/// A file that could not be read or understood.
#[derive(Debug)]
pub struct ReadError {
    path: PathBuf,
    cause: io::Error,
}

impl ReadError {
    pub(super) fn new(path: &Path, cause: io::Error) -> Self {
        Self { path: path.to_owned(), cause }
    }

    pub(super) fn malformed(path: &Path, fault: impl Into<String>) -> Self {
        Self::new(path, io::Error::new(io::ErrorKind::InvalidData, fault.into()))
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `InvalidData` if the file is malformed, or else why it could not be read.
    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read {:?}: {}", self.path, self.cause)
    }
}

impl error::Error for ReadError {}

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        Self::new(error.kind(), error)
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>, ReadError> {
    // The kernel reports no length, and most of its files fit this in one call.
    let mut bytes = Vec::with_capacity(2048);
    File::open(path)
        .and_then(|file| file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| ReadError::new(path, cause))?;
    if bytes.len() > MAX_FILE {
        return Err(ReadError::malformed(path, "it is longer than 32 MiB"));
    }
    Ok(bytes)
}

/// A file of one value, or of lines that each hold a key and a value.
pub struct Fields {
    path: PathBuf,
    text: String,
}

impl Fields {
    pub fn read(path: PathBuf) -> Result<Self, ReadError> {
        // A process's name may be any bytes.
        let text = String::from_utf8_lossy(&read(&path)?).into_owned();
        Ok(Self { path, text })
    }

    pub fn malformed(&self, fault: impl Into<String>) -> ReadError {
        ReadError::malformed(&self.path, fault)
    }

    pub fn lists(&self, word: &str) -> bool {
        self.text.split_ascii_whitespace().any(|listed| listed == word)
    }

    pub fn has(&self, key: &str) -> bool {
        self.values(key).next().is_some()
    }

    /// The whole file as a limit in bytes.
    pub fn limit(&self) -> Result<usize, ReadError> {
        match self.text.trim_ascii() {
            "max" => Ok(usize::MAX),
            text => self.number("the limit", text, ""),
        }
    }

    pub fn bytes(&self, key: &str) -> Result<usize, ReadError> {
        self.number(key, self.value(key)?, "")
    }

    /// The sum of several fields in bytes.
    pub fn sum(&self, keys: &[&str]) -> Result<usize, ReadError> {
        keys.iter().try_fold(0, |sum, key| Ok(self.bytes(key)?.saturating_add(sum)))
    }

    /// A field such as `MemTotal: 16 kB`, in bytes.
    pub fn kibibytes(&self, key: &str) -> Result<usize, ReadError> {
        Ok(self.number(key, self.value(key)?, " kB")?.saturating_mul(1024))
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        let rests = self.text.lines().filter_map(move |line| line.strip_prefix(key));
        rests.filter(|rest| rest.starts_with([' ', '\t'])).map(str::trim_ascii)
    }

    fn value(&self, key: &str) -> Result<&str, ReadError> {
        let (name, mut values) = (key.trim_end_matches(':'), self.values(key));
        match (values.next(), values.next()) {
            (Some(value), None) => Ok(value),
            (None, _) => Err(self.malformed(format!("it has no {name}"))),
            _ => Err(self.malformed(format!("it has {name} twice"))),
        }
    }

    fn number(&self, key: &str, text: &str, unit: &str) -> Result<usize, ReadError> {
        let number = text.strip_suffix(unit).and_then(|digits| digits.parse::<u64>().ok());
        // A 32-bit process can run on a machine with more memory than it can count.
        number.map(|number| usize::try_from(number).unwrap_or(usize::MAX)).ok_or_else(|| {
            let (name, start) = (key.trim_end_matches(':'), text.chars().take(40));
            let start: String = start.collect();
            self.malformed(format!("{name} is {start:?}, where \"<digits>{unit}\" was expected"))
        })
    }
}
