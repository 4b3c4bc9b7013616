//! `aes_encrypt` and `aes_decrypt`. The output of CBC and GCM starts with the initialisation vector.

use aes_gcm::AesGcm;
use aes_gcm::aead::consts::{U12, U16};
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, BlockSizeUser, KeyInit};
use aes_gcm::aes::{Aes128, Aes192, Aes256};
use arrow::array::ArrayRef;
use headrace_plan::{DataType, Error, Result};
use rand::RngCore;

use super::digests::invalid;
use crate::text::views::Bytes;
use crate::{Args, Call, Family, Function, Kernel, Typed};

const BLOCK: usize = 16;
const NONCE: usize = 12;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("aes_encrypt", 2, 6, |call| build(call, 6, &ENCRYPT))
            .showing_defaults(&["GCM", "DEFAULT", "", ""]),
        Function::scalar("aes_decrypt", 2, 5, |call| build(call, 5, &DECRYPT))
            .showing_defaults(&["GCM", "DEFAULT", ""]),
        Function::scalar("try_aes_decrypt", 2, 5, |call| build(call, 5, &TRY_DECRYPT))
            .showing_defaults(&["GCM", "DEFAULT", ""]),
    ],
    kernels: &[&ENCRYPT, &DECRYPT, &TRY_DECRYPT],
};

fn build(mut call: Call, count: usize, kernel: &'static Kernel) -> Result<Typed> {
    call.default_arg(2, Typed::string("GCM"));
    call.default_arg(3, Typed::string("DEFAULT"));
    call.args.resize(count, Typed::string(""));
    for index in 0..count {
        if matches!(index, 2 | 3) { call.cast_arg(index, &DataType::String) } else { Bytes::cast(&mut call, index) }?;
    }
    call.run(kernel, DataType::Binary)
}

static ENCRYPT: Kernel = Kernel::new("aes_encrypt", |args| run(args, true, false)).strict().volatile();
static DECRYPT: Kernel = Kernel::new("aes_decrypt", |args| run(args, false, false)).strict().raising();
static TRY_DECRYPT: Kernel = Kernel::new("try_aes_decrypt", |args| run(args, false, true));

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Ecb,
    Cbc,
    Gcm,
}

struct Request<'a> {
    encrypts: bool,
    mode: Mode,
    input: &'a [u8],
    key: &'a [u8],
    /// Empty for a random one.
    vector: &'a [u8],
    associated: &'a [u8],
}

fn run(args: &Args, encrypts: bool, is_try: bool) -> Result<ArrayRef> {
    let columns = (0..args.count()).map(|index| Bytes::new(args, index)).collect::<Result<Vec<_>>>()?;
    args.write_bytes(|row, out| {
        let value = |index: usize| columns[index].value(row);
        let done = mode(value(2), value(3)).and_then(|mode| {
            let (vector, associated) = if encrypts { (value(4), value(5)) } else { (&[][..], value(4)) };
            Request { encrypts, mode, input: value(0), key: value(1), vector, associated }.run(out)
        });
        if is_try { Ok(done.is_ok()) } else { done.map(|()| true) }
    })
}

fn mode(name: &[u8], padding: &[u8]) -> Result<Mode> {
    let modes = [("ECB", "PKCS", Mode::Ecb), ("CBC", "PKCS", Mode::Cbc), ("GCM", "NONE", Mode::Gcm)];
    let is = |given: &[u8], known: &str| given.eq_ignore_ascii_case(known.as_bytes());
    let found = modes.iter().find(|(known, own, _)| is(name, known) && (is(padding, own) || is(padding, "DEFAULT")));
    found
        .map(|(.., mode)| *mode)
        .ok_or_else(|| unsupported("AES takes the mode ECB or CBC with the padding PKCS, or GCM with NONE."))
}

fn unsupported(message: &str) -> Error {
    Error::runtime("UNSUPPORTED_FEATURE", message)
}

impl Request<'_> {
    fn run(&self, out: &mut Vec<u8>) -> Result<()> {
        if !self.associated.is_empty() && self.mode != Mode::Gcm {
            return Err(unsupported("Only the AES mode GCM takes additional authenticated data."));
        }
        match (self.mode, self.vector.len()) {
            (_, 0) | (Mode::Cbc, BLOCK) | (Mode::Gcm, NONCE) => {}
            (Mode::Ecb, _) => return Err(unsupported("The AES mode ECB takes no initialisation vector.")),
            _ => return Err(invalid("An initialisation vector has 16 bytes for CBC, and 12 for GCM.")),
        }
        let done = match self.key.len() {
            16 => self.run_with::<Aes128>(out),
            24 => self.run_with::<Aes192>(out),
            32 => self.run_with::<Aes256>(out),
            _ => return Err(invalid("An AES key has 16, 24 or 32 bytes.")),
        };
        done.ok_or_else(|| invalid("The value was not encrypted with this key and mode."))
    }

    fn run_with<C>(&self, out: &mut Vec<u8>) -> Option<()>
    where
        C: KeyInit + BlockCipherEncrypt + BlockCipherDecrypt + BlockSizeUser<BlockSize = U16>,
    {
        let cipher = C::new_from_slice(self.key).ok()?;
        let length = match self.mode {
            Mode::Ecb => 0,
            Mode::Cbc => BLOCK,
            Mode::Gcm => NONCE,
        };
        let (mut vector, mut input) = ([0; BLOCK], self.input);
        if !self.encrypts {
            vector[..length].copy_from_slice(input.split_off(..length)?);
        } else if self.vector.is_empty() {
            rand::rng().fill_bytes(&mut vector[..length]);
        } else {
            vector[..length].copy_from_slice(self.vector);
        }
        out.extend(&vector[..if self.encrypts { length } else { 0 }]);

        if self.mode == Mode::Gcm {
            let (gcm, nonce) = (AesGcm::<C, U12>::from(cipher), vector[..NONCE].try_into().ok()?);
            let payload = Payload { msg: input, aad: self.associated };
            out.extend(if self.encrypts { gcm.encrypt(nonce, payload) } else { gcm.decrypt(nonce, payload) }.ok()?);
        } else if self.encrypts {
            self.encrypt_blocks(&cipher, vector, input, out);
        } else if !input.is_empty() {
            self.decrypt_blocks(&cipher, vector, input, out)?;
        }
        Some(())
    }

    fn encrypt_blocks(
        &self,
        cipher: &impl BlockCipherEncrypt<BlockSize = U16>,
        mut chain: [u8; BLOCK],
        input: &[u8],
        out: &mut Vec<u8>,
    ) {
        let (blocks, tail) = input.as_chunks::<BLOCK>();
        let padded = std::array::from_fn(|index| tail.get(index).copied().unwrap_or((BLOCK - tail.len()) as u8));
        for block in blocks.iter().chain([&padded]) {
            let mut block = xor(*block, chain).into();
            cipher.encrypt_block(&mut block);
            out.extend(block);
            chain = if self.mode == Mode::Cbc { block.into() } else { chain };
        }
    }

    fn decrypt_blocks(
        &self,
        cipher: &impl BlockCipherDecrypt<BlockSize = U16>,
        mut chain: [u8; BLOCK],
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let (blocks, []) = input.as_chunks::<BLOCK>() else { return None };
        for encrypted in blocks {
            let mut block = (*encrypted).into();
            cipher.decrypt_block(&mut block);
            out.extend(xor(block.into(), chain));
            chain = if self.mode == Mode::Cbc { *encrypted } else { chain };
        }
        let padding = out.last().copied().filter(|padding| (1..=BLOCK).contains(&usize::from(*padding)))?;
        out.drain(out.len() - usize::from(padding)..).all(|byte| byte == padding).then_some(())
    }
}

fn xor(left: [u8; BLOCK], right: [u8; BLOCK]) -> [u8; BLOCK] {
    std::array::from_fn(|index| left[index] ^ right[index])
}
