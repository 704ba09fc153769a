//! Fills two Secrets with certificates for mutual TLS, so that the chart need not generate any.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::Patch;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde_json::json;
use x509_parser::pem::parse_x509_pem;

use super::Connection;
use super::link::with_timeout;

const KEYS: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
const DAY: std::time::Duration = std::time::Duration::from_hours(24);

pub struct CertificateRequest<'a> {
    pub namespace: &'a str,
    pub server_secret: &'a str,
    pub client_secret: &'a str,
    pub host: &'a str,
    pub days: u32,
}

/// The contents of a Secret, by the names in [`KEYS`].
type Files = BTreeMap<&'static str, Vec<u8>>;

impl Connection {
    /// Keeps the certificates in the two Secrets if they share a CA and are still valid, and issues
    /// new ones otherwise. Returns the files of the server's Secret.
    pub async fn ensure_certificates(
        &self,
        request: &CertificateRequest<'_>,
    ) -> anyhow::Result<Files> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), request.namespace);
        let server = read(&secrets, request.server_secret).await?;
        let client = read(&secrets, request.client_secret).await?;

        let share_a_ca = server.get("ca.crt") == client.get("ca.crt");
        if share_a_ca && is_usable(&server) && is_usable(&client) {
            return Ok(server);
        }

        // The CA's key is never stored, so nobody can issue a third certificate.
        let authority = authority(request.days)?;
        let hosts = [request.host, "localhost", "127.0.0.1"];
        let server = issue(
            "davit-server",
            &hosts,
            ExtendedKeyUsagePurpose::ServerAuth,
            request.days,
            &authority,
        )?;
        let client = issue(
            "cluster-autoscaler",
            &[],
            ExtendedKeyUsagePurpose::ClientAuth,
            request.days,
            &authority,
        )?;

        write(&secrets, request.server_secret, &server).await?;
        write(&secrets, request.client_secret, &client).await?;
        Ok(server)
    }
}

async fn read(secrets: &Api<Secret>, name: &str) -> anyhow::Result<Files> {
    let secret = with_timeout(secrets.get(name)).await.with_context(|| {
        format!("cannot read the Secret {name}; create it, and let davit get and patch it")
    })?;
    let mut data = secret.data.unwrap_or_default();

    let mut files = Files::new();
    for key in KEYS {
        if let Some(content) = data.remove(key) {
            files.insert(key, content.0);
        }
    }
    Ok(files)
}

async fn write(secrets: &Api<Secret>, name: &str, files: &Files) -> anyhow::Result<()> {
    let texts: BTreeMap<_, _> = files
        .iter()
        .map(|(key, pem)| (key, String::from_utf8_lossy(pem)))
        .collect();
    let patch = Patch::Merge(json!({"stringData": texts}));

    if let Err(error) = with_timeout(secrets.patch(name, &Default::default(), &patch)).await {
        bail!("cannot write the Secret {name} ({error}); let davit patch it");
    }
    Ok(())
}

fn is_usable(files: &Files) -> bool {
    let is_complete = files.len() == KEYS.len();
    is_complete && expiry(files).is_some_and(|expiry| Timestamp::now().as_second() < expiry)
}

/// When the certificate expires, in seconds since 1970.
fn expiry(files: &Files) -> Option<i64> {
    let (_, block) = parse_x509_pem(files.get("tls.crt")?).ok()?;
    let certificate = block.parse_x509().ok()?;
    Some(certificate.validity().not_after.timestamp())
}

fn authority(days: u32) -> Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error> {
    let mut params = params("davit", &[], days)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
}

fn issue(
    name: &str,
    hosts: &[&str],
    purpose: ExtendedKeyUsagePurpose,
    days: u32,
    authority: &CertifiedIssuer<KeyPair>,
) -> Result<Files, rcgen::Error> {
    let mut params = params(name, hosts, days)?;
    params.extended_key_usages = vec![purpose];
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, authority)?;

    Ok(Files::from([
        ("ca.crt", authority.pem().into_bytes()),
        ("tls.crt", certificate.pem().into_bytes()),
        ("tls.key", key.serialize_pem().into_bytes()),
    ]))
}

fn params(name: &str, hosts: &[&str], days: u32) -> Result<CertificateParams, rcgen::Error> {
    let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);

    // A day's margin allows for a node whose clock is behind.
    let now = std::time::SystemTime::now();
    params.not_before = (now - DAY).into();
    params.not_after = (now + DAY * days).into();
    Ok(params)
}
