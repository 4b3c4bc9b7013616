//! A text file's bytes, decompressed and in UTF-8.

use std::io::{self, BufReader, Cursor, Read};
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};

use crate::input::Input;
use crate::location::Location;

pub(super) type Source = Box<dyn Read + Send>;

const BUFFER: usize = 64 << 10;
const LARGEST_HADOOP_BLOCK: usize = 256 << 20;

/// As in Hadoop, a file's extension names its compression.
#[derive(Debug, Clone, Copy)]
pub(super) enum Compression {
    Gzip,
    Deflate,
    Bzip2,
    Zstd,
    Snappy,
    Lz4,
}

impl Compression {
    pub fn of(location: &Location) -> Option<Self> {
        Some(match location.path().extension()? {
            "gz" | "gzip" => Self::Gzip,
            "deflate" => Self::Deflate,
            "bz2" => Self::Bzip2,
            "zst" | "zstd" => Self::Zstd,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            _ => return None,
        })
    }

    fn decompress(self, source: Source) -> io::Result<Source> {
        let source = BufReader::with_capacity(BUFFER, source);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(source)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(source)?),
            Self::Snappy => hadoop_blocks(source, |piece, out| {
                snap::raw::Decoder::new().decompress(piece, out).map_err(io::Error::other)
            }),
            Self::Lz4 => {
                hadoop_blocks(source, |piece, out| lz4_flex::decompress_into(piece, out).map_err(io::Error::other))
            }
        })
    }
}

/// The option `encoding`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Charset {
    /// UTF-8, in which a bad byte most likely means that the option was forgotten.
    Unstated,
    /// Unlike the web's encoding of that name, it is not Windows-1252.
    Latin1,
    Named(&'static Encoding),
}

impl Charset {
    pub fn of(options: &Options) -> Result<Self> {
        let Some(name) = options.get("encoding").or(options.get("charset")) else { return Ok(Self::Unstated) };
        match name.to_lowercase().replace(['-', '_'], "").as_str() {
            "iso88591" | "latin1" => Ok(Self::Latin1),
            "utf16" => Ok(Self::Named(UTF_16BE)),
            _ => Encoding::for_label_no_replacement(name.as_bytes()).map(Self::Named).ok_or_else(|| {
                Error::unsupported(format!(
                    "Headrace does not know the encoding `{name}`. Try UTF-8, UTF-16 or windows-1252."
                ))
            }),
        }
    }

    pub fn is_utf8(self) -> bool {
        self == Self::Unstated || self == Self::Named(UTF_8)
    }

    fn transcode(self, mut source: Source) -> Source {
        let mut decoder = match self {
            _ if self.is_utf8() => return source,
            Self::Named(encoding) => Some(encoding.new_decoder()),
            _ => None,
        };
        let mut is_done = false;
        chunks(move || {
            let mut bytes = Vec::with_capacity(BUFFER);
            if is_done {
                return Ok(None);
            }
            is_done = source.by_ref().take(BUFFER as u64).read_to_end(&mut bytes)? == 0;
            let Some(decoder) = &mut decoder else {
                return Ok(Some(encoding_rs::mem::decode_latin1(&bytes).into_owned().into()));
            };
            let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
            let _ = decoder.decode_to_string(&bytes, &mut text, is_done);
            Ok(Some(text.into()))
        })
    }
}

/// The text from the start of `range`, which is 0 unless the file is plain UTF-8.
pub(super) fn open(input: &Input, range: Range<u64>, charset: Charset) -> io::Result<Source> {
    let bytes = input.sequential(range);
    Ok(charset.transcode(match Compression::of(&input.location) {
        Some(compression) => compression.decompress(bytes)?,
        None => bytes,
    }))
}

/// Hadoop's framing: a block's plain size, then pieces that each follow their own compressed size.
fn hadoop_blocks(
    mut source: impl io::BufRead + Send + 'static,
    decompress: fn(&[u8], &mut [u8]) -> io::Result<usize>,
) -> Source {
    fn size(source: &mut impl Read) -> io::Result<usize> {
        let mut bytes = [0; 4];
        source.read_exact(&mut bytes)?;
        let size = u32::from_be_bytes(bytes) as usize;
        if size > LARGEST_HADOOP_BLOCK { Err(io::Error::other("it is not in Hadoop's block format")) } else { Ok(size) }
    }
    chunks(move || {
        if source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (mut block, mut filled) = (vec![0; size(&mut source)?], 0);
        while filled < block.len() {
            let mut piece = vec![0; size(&mut source)?];
            source.read_exact(&mut piece)?;
            filled += decompress(&piece, &mut block[filled..])?;
        }
        Ok(Some(block))
    })
}

/// Reads what `next` gives, until it gives `None`.
fn chunks(next: impl FnMut() -> io::Result<Option<Vec<u8>>> + Send + 'static) -> Source {
    struct Chunks<F>(F, Cursor<Vec<u8>>);

    impl<F: FnMut() -> io::Result<Option<Vec<u8>>>> Read for Chunks<F> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            while self.1.position() == self.1.get_ref().len() as u64 {
                let Some(chunk) = self.0()? else { return Ok(0) };
                self.1 = Cursor::new(chunk);
            }
            self.1.read(buffer)
        }
    }
    Box::new(Chunks(next, Cursor::default()))
}
