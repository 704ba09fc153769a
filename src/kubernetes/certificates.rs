//! Fills two Secrets with certificates for mutual TLS, so that the chart need not make any.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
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
use super::link::bounded;

const KEYS: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
const DAY: std::time::Duration = std::time::Duration::from_hours(24);

pub struct CertificateRequest<'a> {
    pub namespace: &'a str,
    pub server_secret: &'a str,
    pub client_secret: &'a str,
    pub host: &'a str,
    pub days: u32,
}

/// By the names in [`KEYS`].
type Files = BTreeMap<&'static str, Vec<u8>>;

impl Connection {
    /// Keeps what the Secrets hold if the two belong together and are still valid. Returns davit's.
    pub async fn keep_certificates(
        &self,
        request: &CertificateRequest<'_>,
    ) -> anyhow::Result<Files> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), request.namespace);
        let server = read(&secrets, request.server_secret).await?;
        let client = read(&secrets, request.client_secret).await?;
        if is_usable(&server) && is_usable(&client) && server.get("ca.crt") == client.get("ca.crt")
        {
            return Ok(server);
        }

        // The authority's key is thrown away, so that no third certificate can exist.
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
    let secret = bounded(async { Ok(secrets.get(name).await?) }).await;
    let secret = secret.with_context(|| {
        format!("cannot read the Secret {name}; create it, and let davit get and patch it")
    })?;

    let mut data = secret.data.unwrap_or_default();
    Ok(KEYS
        .into_iter()
        .filter_map(|key| Some((key, data.remove(key)?.0)))
        .collect())
}

async fn write(secrets: &Api<Secret>, name: &str, files: &Files) -> anyhow::Result<()> {
    let texts = BTreeMap::from_iter(
        files
            .iter()
            .map(|(key, pem)| (key, String::from_utf8_lossy(pem))),
    );
    let patch = Patch::Merge(json!({"stringData": texts}));

    let patched = bounded(async { Ok(secrets.patch(name, &Default::default(), &patch).await?) });
    let refusal =
        |failure| anyhow!("cannot write the Secret {name} ({failure}); let davit patch it");
    patched.await.map(drop).map_err(refusal)
}

fn is_usable(files: &Files) -> bool {
    let block = files
        .get("tls.crt")
        .and_then(|pem| parse_x509_pem(pem).ok());
    let expiry = block
        .and_then(|(_, block)| Some(block.parse_x509().ok()?.validity().not_after.timestamp()));
    files.len() == KEYS.len()
        && expiry.is_some_and(|seconds| Timestamp::now().as_second() < seconds)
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

    let texts = [authority.pem(), certificate.pem(), key.serialize_pem()];
    Ok(KEYS
        .into_iter()
        .zip(texts.map(String::into_bytes))
        .collect())
}

fn params(name: &str, hosts: &[&str], days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(ToString::to_string)))?;
    params.distinguished_name.push(DnType::CommonName, name);

    // A day's margin allows for a node whose clock is behind.
    let now = std::time::SystemTime::now();
    params.not_before = (now - DAY).into();
    params.not_after = (now + DAY * days).into();
    Ok(params)
}
