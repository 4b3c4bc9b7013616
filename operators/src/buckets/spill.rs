//! Bytes that may lie in memory or in a file of the work folder.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::buffer::Buffer;
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::execution::spill_file::{SpillFile, SpillWriter};

#[derive(Clone)]
pub(crate) enum Extent {
    Memory(Buffer),
    Disk { file: Arc<Spilled>, start: u64, length: usize },
}

pub(crate) struct Spilled {
    reader: File,
    /// Deletes the file when dropped.
    _file: Arc<dyn SpillFile>,
}

impl Extent {
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(buffer) => buffer.len(),
            Self::Disk { length, .. } => *length,
        }
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        match self {
            Self::Memory(buffer) => Self::Memory(buffer.slice_with_length(range.start, range.len())),
            Self::Disk { file, start, .. } => {
                Self::Disk { file: Arc::clone(file), start: start + range.start as u64, length: range.len() }
            }
        }
    }

    pub fn load(&self) -> Result<Buffer> {
        match self {
            Self::Memory(buffer) => Ok(buffer.clone()),
            Self::Disk { file, start, length } => {
                let mut bytes = vec![0u8; *length];
                file.reader.read_exact_at(&mut bytes, *start)?;
                Ok(Buffer::from_vec(bytes))
            }
        }
    }
}

/// A file that is being written. Its extents can be read once it is finished.
pub(crate) struct Spill {
    writer: Box<dyn SpillWriter>,
    file: Arc<Spilled>,
    written: u64,
}

impl Spill {
    pub fn create(context: &TaskContext) -> Result<Self> {
        let file = context.runtime_env().disk_manager.create_tmp_file("spilling buckets")?;
        let Some(path) = file.path() else { return not_impl_err!("Buckets spill only to local files") };
        let (writer, reader) = (file.open_writer()?, File::open(path)?);
        Ok(Self { writer, file: Arc::new(Spilled { reader, _file: file }), written: 0 })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<Extent> {
        self.writer.write_all(bytes)?;
        let extent = Extent::Disk { file: Arc::clone(&self.file), start: self.written, length: bytes.len() };
        self.written += bytes.len() as u64;
        Ok(extent)
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.flush()?;
        self.writer.finish()?;
        Ok(())
    }
}
