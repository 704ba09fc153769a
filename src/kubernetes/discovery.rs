//! The hashes by which a joining machine knows the cluster's CA.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::Kubeconfig;
use ring::digest::{SHA256, digest};
use x509_parser::pem::Pem;

/// One for each authority in the kubeconfig of `cluster-info`, which has two during a rotation.
pub fn ca_cert_hashes(kubeconfig: &str) -> Vec<String> {
    let clusters = Kubeconfig::from_yaml(kubeconfig).map(|file| file.clusters);
    let bundles = clusters.into_iter().flatten().filter_map(|named| {
        let data = named.cluster?.certificate_authority_data?;
        BASE64_STANDARD.decode(data.trim()).ok()
    });
    let hashes = |bundle: Vec<u8>| -> Vec<String> {
        let blocks = Pem::iter_from_buffer(&bundle).map_while(Result::ok);
        blocks.filter_map(|block| hash(&block)).collect()
    };
    bundles.flat_map(hashes).collect()
}

/// kubeadm pins the public key, not the certificate.
fn hash(block: &Pem) -> Option<String> {
    let key = digest(&SHA256, block.parse_x509().ok()?.public_key().raw);
    Some(format!("sha256:{}", hex::encode(key)))
}

/// What k3s and RKE2 pin: the file itself if it has one certificate, or else the first one's root.
pub fn bundle_hash(bundle: &str) -> Option<String> {
    let blocks = Vec::from_iter(Pem::iter_from_buffer(bundle.as_bytes()).map_while(Result::ok));
    if blocks.is_empty() {
        return None;
    }

    let pinned = root_of_first(&blocks).map_or(bundle.as_bytes(), |root| &root.contents);
    Some(format!("sha256:{}", hex::encode(digest(&SHA256, pinned))))
}

/// Follows the issuers of the first certificate through the others.
fn root_of_first(blocks: &[Pem]) -> Option<&Pem> {
    let (first, others) = blocks.split_first()?;
    let mut issuer = first.parse_x509().ok()?.issuer().as_raw().to_vec();

    for _ in others {
        let (block, certificate) = others.iter().find_map(|block| {
            let certificate = block.parse_x509().ok()?;
            (certificate.subject().as_raw() == issuer).then_some((block, certificate))
        })?;
        if certificate.issuer() == certificate.subject() {
            return Some(block);
        }
        issuer = certificate.issuer().as_raw().to_vec();
    }
    None
}
