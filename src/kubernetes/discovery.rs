//! Computes the hashes by which a joining machine verifies the cluster's CA.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{Kubeconfig, NamedCluster};
use ring::digest::{SHA256, digest};
use x509_parser::pem::Pem;

/// The hashes that kubeadm pins: one for each CA in the kubeconfig of `cluster-info`. There are two
/// during a rotation.
pub fn ca_cert_hashes(kubeconfig: &str) -> Vec<String> {
    let Ok(kubeconfig) = Kubeconfig::from_yaml(kubeconfig) else {
        return Vec::new();
    };

    let mut hashes = Vec::new();
    for bundle in kubeconfig.clusters.into_iter().filter_map(ca_bundle) {
        for block in pem_blocks(&bundle) {
            // kubeadm pins the public key, and not the certificate.
            if let Ok(certificate) = block.parse_x509() {
                hashes.push(sha256(certificate.public_key().raw));
            }
        }
    }
    hashes
}

/// The hash that k3s and RKE2 pin. It is that of the whole file if the file has one certificate, and
/// otherwise that of the first certificate's root.
pub fn bundle_hash(bundle: &str) -> Option<String> {
    let blocks = pem_blocks(bundle.as_bytes());
    if blocks.is_empty() {
        return None;
    }

    match root_of_first(&blocks) {
        Some(root) => Some(sha256(&root.contents)),
        None => Some(sha256(bundle.as_bytes())),
    }
}

fn ca_bundle(named: NamedCluster) -> Option<Vec<u8>> {
    let encoded = named.cluster?.certificate_authority_data?;
    BASE64_STANDARD.decode(encoded.trim()).ok()
}

fn pem_blocks(bundle: &[u8]) -> Vec<Pem> {
    Pem::iter_from_buffer(bundle)
        .map_while(Result::ok)
        .collect()
}

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

/// Follows the issuers of the first certificate through the others, up to a self-signed one.
fn root_of_first(blocks: &[Pem]) -> Option<&Pem> {
    let (first, others) = blocks.split_first()?;
    let mut issuer = first.parse_x509().ok()?.issuer().as_raw().to_vec();

    // No chain has more links than there are certificates, so a cycle ends here too.
    for _ in others {
        let (block, certificate) = others.iter().find_map(|block| {
            let certificate = block.parse_x509().ok()?;
            let is_issuer = certificate.subject().as_raw() == issuer;
            is_issuer.then_some((block, certificate))
        })?;

        if certificate.issuer() == certificate.subject() {
            return Some(block);
        }
        issuer = certificate.issuer().as_raw().to_vec();
    }
    None
}
