//! `headrace certs`: a CA of the cluster's own, and the certificate that its nodes share.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chrono::{Datelike, Days, Utc};
use clap::Args;
use headrace_plan::{Error, Result};
use headrace_proto::tls::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, NODE_NAME, Tls};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use crate::console::print;

const CA_KEY_FILE: &str = "ca.key";
const CA_DAYS: u16 = 7300;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

#[derive(Args)]
pub struct CertsArgs {
    /// The folder to fill. A CA that this command made there is kept, so clients need no new ca.crt
    dir: PathBuf,
    /// A name or address by which clients and executors reach a scheduler. Loopback is always included
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',', value_parser = name)]
    host: Vec<String>,
    /// How long the nodes' certificate lasts
    #[arg(long, default_value_t = 825, value_parser = clap::value_parser!(u16).range(1..=i64::from(CA_DAYS)))]
    days: u16,
}

pub fn run(CertsArgs { dir, host, days }: CertsArgs) -> Result<()> {
    let authority = authority(&dir)?;
    let names: Vec<_> = host.into_iter().chain(LOOPBACK.into_iter().chain([NODE_NAME]).map(str::to_owned)).collect();
    let mut node = parameters(NODE_NAME, names.clone(), days)?;
    node.is_ca = IsCa::ExplicitNoCa;
    node.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    node.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    node.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().map_err(Error::failed)?;
    let certificate = node.signed_by(&key, &authority).map_err(Error::failed)?;

    // Tried apart first, so that a CA from elsewhere leaves the folder's working files as they are.
    let trial = tempfile::tempdir_in(&dir).map_err(|error| unwritable(&dir, &error))?;
    std::fs::copy(dir.join(CA_FILE), trial.path().join(CA_FILE)).map_err(|error| unwritable(&dir, &error))?;
    for folder in [trial.path(), &dir] {
        write(folder, KEY_FILE, &key.serialize_pem(), PRIVATE)?;
        write(folder, CERTIFICATE_FILE, &certificate.pem(), PUBLIC)?;
        Tls::node(folder).map_err(|_| foreign_authority(&dir))?;
    }
    let summary = format!(
        "Made a certificate for {}, valid for {days} days, in {}.\n\
         Give nodes {CA_FILE}, {CERTIFICATE_FILE} and {KEY_FILE}, and clients only {CA_FILE}. \
         {CA_KEY_FILE} is needed only to run this again.\n",
        names.join(", "),
        dir.display()
    );
    print(summary.as_bytes())
}

/// The folder's CA, which is made if there is none.
fn authority(dir: &Path) -> Result<Issuer<'static, KeyPair>> {
    let mut ca = parameters("Headrace cluster CA", Vec::new(), CA_DAYS)?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    if dir.join(CA_FILE).exists() {
        let key = std::fs::read_to_string(dir.join(CA_KEY_FILE)).ok().and_then(|pem| KeyPair::from_pem(&pem).ok());
        return Ok(Issuer::new(ca, key.ok_or_else(|| foreign_authority(dir))?));
    }
    let key = KeyPair::generate().map_err(Error::failed)?;
    write(dir, CA_KEY_FILE, &key.serialize_pem(), PRIVATE)?;
    write(dir, CA_FILE, &ca.self_signed(&key).map_err(Error::failed)?.pem(), PUBLIC)?;
    Ok(Issuer::new(ca, key))
}

fn parameters(common_name: &str, names: Vec<String>, days: u16) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names).map_err(Error::invalid)?;
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    let today = Utc::now().date_naive();
    // From yesterday, since other machines' clocks may lag.
    [parameters.not_before, parameters.not_after] = [today - Days::new(1), today + Days::new(u64::from(days) + 1)]
        .map(|day| rcgen::date_time_ymd(day.year(), day.month() as u8, day.day() as u8));
    Ok(parameters)
}

fn write(folder: &Path, name: &str, pem: &str, mode: u32) -> Result<()> {
    let written = std::fs::create_dir_all(folder).and_then(|()| {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(pem.as_bytes())?;
        file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
        file.persist(folder.join(name)).map(drop).map_err(|failure| failure.error)
    });
    written.map_err(|error| unwritable(folder, &error))
}

fn unwritable(folder: &Path, error: &std::io::Error) -> Error {
    Error::failed(format!("Cannot write certificates to {}: {error}.", folder.display()))
}

fn foreign_authority(dir: &Path) -> Error {
    Error::invalid(format!(
        "{} holds a {CA_FILE} without the {CA_KEY_FILE} that this command made for it. Choose an empty folder.",
        dir.display()
    ))
}

/// A host, or `*.` before one.
fn name(text: &str) -> Result<String, &'static str> {
    match text.strip_prefix("*.") {
        Some(domain) => crate::access::host(domain).map(|_| text.to_owned()),
        None => crate::access::host(text),
    }
}
