//! Reading the kernel's text files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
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
        Self::new(path, io::Error::new(ErrorKind::InvalidData, fault.into()))
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `InvalidData` if the file is malformed, or else why it could not be read.
    pub fn kind(&self) -> ErrorKind {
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

/// Reads files, and keeps each open, so that it can still be read when the process has run out of
/// descriptors. A flood of clients tends to exhaust those and memory together.
#[derive(Debug, Default)]
pub struct Files(BTreeMap<PathBuf, File>);

impl Files {
    /// Opens a file anew, since its path may lead elsewhere by now, as `/proc/self` does after `fork`.
    pub fn open(&mut self, path: &Path) -> io::Result<&File> {
        match File::open(path) {
            Ok(file) => _ = self.0.insert(path.to_owned(), file),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                // The kernel looks for a descriptor first, so this error hides a missing file.
                path.metadata()?;
                self.0.get(path).ok_or(error)?.rewind()?;
            }
            Err(error) => return Err(error),
        }
        Ok(&self.0[path])
    }

    pub fn read(&mut self, path: &Path) -> Result<Vec<u8>, ReadError> {
        // The kernel reports no length, and most of its files fit this in one call.
        let mut bytes = Vec::with_capacity(2048);
        self.open(path)
            .and_then(|file| file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| ReadError::new(path, cause))?;
        if bytes.len() > MAX_FILE {
            return Err(ReadError::malformed(path, "it is longer than 32 MiB"));
        }
        Ok(bytes)
    }

    pub fn fields(&mut self, path: PathBuf) -> Result<Fields, ReadError> {
        // A process's name may be any bytes.
        let text = String::from_utf8_lossy(&self.read(&path)?).into_owned();
        Ok(Fields { path, text })
    }

    /// Closes the files in a folder and beneath it.
    pub fn close(&mut self, folder: &Path) {
        self.0.retain(|path, _| !path.starts_with(folder));
    }
}

/// Gives `None` for a file that this system does not have.
pub fn optional<T>(outcome: Result<T, ReadError>) -> Result<Option<T>, ReadError> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn exists(path: &Path) -> Result<bool, ReadError> {
    path.try_exists().map_err(|cause| ReadError::new(path, cause))
}

/// A file of one value, or of lines that each hold a key and a value.
pub struct Fields {
    path: PathBuf,
    text: String,
}

impl Fields {
    pub fn malformed(&self, fault: impl Into<String>) -> ReadError {
        ReadError::malformed(&self.path, fault)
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

    /// The whole file as one number.
    pub fn only_number(&self) -> Result<usize, ReadError> {
        self.number("its content", self.text.trim_ascii(), "")
    }

    /// One of the numbers in a file that has no keys.
    pub fn column(&self, index: usize) -> Result<usize, ReadError> {
        let text = self.text.split_ascii_whitespace().nth(index).unwrap_or_default();
        self.number(&format!("column {}", index + 1), text, "")
    }

    /// A field in bytes. Keys with a colon, as in `MemTotal: 16 kB`, have values in KiB.
    pub fn bytes(&self, key: &str) -> Result<usize, ReadError> {
        let (unit, scale) = if key.ends_with(':') { (" kB", 1024) } else { ("", 1) };
        Ok(self.number(key, self.value(key)?, unit)?.saturating_mul(scale))
    }

    /// The sum in bytes of those of `keys` that this kernel lists.
    pub fn sum(&self, keys: &[&str]) -> Result<usize, ReadError> {
        let mut listed = keys.iter().filter(|key| self.has(key));
        listed.try_fold(0, |sum, key| Ok(self.bytes(key)?.saturating_add(sum)))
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
