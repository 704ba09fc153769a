//! `davit certificates` keeps the certificates for mutual TLS in two Secrets, and writes davit's own
//! to a directory.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::cluster::{ClusterFlags, parse_namespace};
use crate::kubernetes::CertificateRequest;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace of the two Secrets. Both must already exist
    #[arg(long, short, value_parser = parse_namespace)]
    namespace: String,
    /// The Secret that holds davit's server certificate
    #[arg(long, value_name = "NAME")]
    server_secret: String,
    /// The Secret that holds the autoscaler's client certificate
    #[arg(long, value_name = "NAME")]
    client_secret: String,
    /// The host name at which the autoscaler calls davit
    #[arg(long, value_name = "NAME")]
    host: String,
    /// How many days a new certificate is valid
    #[arg(long, default_value_t = 3650, value_parser = clap::value_parser!(u32).range(1..=36_500))]
    days: u32,
    /// The directory to write davit's tls.crt, tls.key and ca.crt to
    #[arg(long, value_name = "DIRECTORY")]
    output: PathBuf,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let connection =
        args.cluster.connect().await?.context(
            "there is no cluster to connect to; run this in a pod, or pass --kubeconfig",
        )?;

    let request = CertificateRequest {
        namespace: &args.namespace,
        server_secret: &args.server_secret,
        client_secret: &args.client_secret,
        host: &args.host,
        days: args.days,
    };
    let files = connection.ensure_certificates(&request).await?;

    for (name, content) in files {
        let path = args.output.join(name);
        write_private_file(&path, &content)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn write_private_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = fs::File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(content)
}
