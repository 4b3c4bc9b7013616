//! `md5`, `sha1`, `sha2` and `crc32`.

use arrow::array::ArrayRef;
use headrace_plan::{DataType, Result};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::text::encodings::{LOWER_HEX, write_hex};
use crate::text::views::Bytes;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("md5", 1, 1, |call| digest(call, &MD5, DataType::String)),
        Function::scalar("sha1 sha", 1, 1, |call| digest(call, &SHA1, DataType::String)),
        Function::scalar("sha2", 2, 2, |mut call| {
            call.cast_arg(1, &DataType::Int)?;
            digest(call, &SHA2, DataType::String)
        }),
        Function::scalar("crc32", 1, 1, |call| digest(call, &CRC32, DataType::Long)),
    ],
    kernels: &[&MD5, &SHA1, &SHA2, &CRC32],
};

fn digest(mut call: Call, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    Bytes::cast(&mut call, 0)?;
    call.run(kernel, result)
}

fn write_digest<D: Digest>(bytes: &[u8], out: &mut String) -> bool {
    write_hex(&D::digest(bytes), LOWER_HEX, out);
    true
}

fn digests<D: Digest>(args: &Args) -> Result<ArrayRef> {
    let bytes = Bytes::new(args, 0)?;
    args.write_strings(|row, out| Ok(write_digest::<D>(bytes.value(row), out)))
}

static MD5: Kernel = Kernel::new("md5", digests::<Md5>).strict();
static SHA1: Kernel = Kernel::new("sha1", digests::<Sha1>).strict();

static SHA2: Kernel = Kernel::new("sha2", |args| {
    let (bytes, bits) = (Bytes::new(args, 0)?, args.column::<i32>(1)?);
    args.write_strings(|row, out| {
        Ok(match bits.value(row) {
            224 => write_digest::<Sha224>(bytes.value(row), out),
            0 | 256 => write_digest::<Sha256>(bytes.value(row), out),
            384 => write_digest::<Sha384>(bytes.value(row), out),
            512 => write_digest::<Sha512>(bytes.value(row), out),
            _ => false,
        })
    })
});

static CRC32: Kernel = Kernel::new("crc32", |args| {
    let (bytes, start) = (Bytes::new(args, 0)?, crc32fast::Hasher::new());
    args.map_rows(|row| {
        let mut hasher = start.clone();
        hasher.update(bytes.value(row));
        Ok(Some(i64::from(hasher.finalize())))
    })
})
.strict();
