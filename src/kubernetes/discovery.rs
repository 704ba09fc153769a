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
