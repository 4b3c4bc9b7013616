//! `md5`, `sha1`, `sha2`, `crc32` and `hmac`.

use arrow::array::ArrayRef;
use headrace_plan::{DataType, Error, Result};
use md5::Md5;
use sha1::Sha1;
use sha2::digest::common::BlockSizeUser;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::text::encodings::{LOWER_HEX, write_hex};
use crate::text::prepared::Prepared;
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
        Function::scalar("hmac", 2, 3, |mut call| {
            call.default_arg(2, Typed::string("SHA-256"));
            Bytes::cast(&mut call, 1)?;
            call.cast_arg(2, &DataType::String)?;
            digest(call, &HMAC, DataType::Binary)
        })
        .showing_defaults(&["SHA-256"]),
    ],
    kernels: &[&MD5, &SHA1, &SHA2, &CRC32, &HMAC],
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

static HMAC: Kernel = Kernel::new("hmac", |args| {
    let (keys, messages) = (Bytes::new(args, 0)?, Bytes::new(args, 1)?);
    let mut algorithms = Prepared::new(args, 2, |name| {
        Ok(match name.to_uppercase().replacen("SHA-", "SHA", 1).as_str() {
            "MD5" => hmac::<Md5>,
            "SHA1" => hmac::<Sha1>,
            "SHA224" => hmac::<Sha224>,
            "SHA256" => hmac::<Sha256>,
            "SHA384" => hmac::<Sha384>,
            "SHA512" => hmac::<Sha512>,
            _ => return Err(invalid("The algorithm of `hmac` is MD5, SHA-1, SHA-224, SHA-256, SHA-384 or SHA-512.")),
        })
    })?;
    args.write_bytes(|row, out| {
        if keys.value(row).is_empty() {
            return Err(invalid("The key of `hmac` must not be empty."));
        }
        algorithms.get(row)?(keys.value(row), messages.value(row), out);
        Ok(true)
    })
})
.strict();

pub(super) fn invalid(message: &str) -> Error {
    Error::runtime("INVALID_PARAMETER_VALUE", message)
}

/// RFC 2104, with the empty `out` holding the key meanwhile.
fn hmac<D: Digest + BlockSizeUser>(key: &[u8], message: &[u8], out: &mut Vec<u8>) {
    if key.len() > D::block_size() {
        out.extend(D::digest(key))
    } else {
        out.extend(key)
    }
    out.resize(D::block_size(), 0);
    let mut keyed = |pad: u8| {
        out.iter_mut().for_each(|byte| *byte ^= pad);
        D::new_with_prefix(&*out)
    };
    let inner = keyed(0x36).chain_update(message).finalize();
    let outer = keyed(0x36 ^ 0x5c).chain_update(inner).finalize();
    out.clear();
    out.extend(outer);
}
