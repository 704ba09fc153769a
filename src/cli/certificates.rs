//! `davit certificates`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Context;

use super::cluster::ClusterFlags;
use crate::kubernetes::CertificateRequest;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace of the two Secrets, which have to exist
    #[arg(long, short, value_parser = super::priorities::namespace)]
    namespace: String,
    /// The Secret for davit's certificate
    #[arg(long, value_name = "NAME")]
    server_secret: String,
    /// The Secret for the autoscaler's
    #[arg(long, value_name = "NAME")]
    client_secret: String,
    /// The name at which the autoscaler calls davit
    #[arg(long, value_name = "NAME")]
    host: String,
    /// The lifetime of new certificates
    #[arg(long, default_value_t = 3650, value_parser = clap::value_parser!(u32).range(1..=36_500))]
    days: u32,
    /// Where to write davit's tls.crt, tls.key and ca.crt
    #[arg(long, value_name = "DIRECTORY")]
    output: PathBuf,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let connection = args.cluster.connect().await?;
    let connection =
        connection.context("there is no cluster; run this in a pod, or give --kubeconfig")?;

    let request = CertificateRequest {
        namespace: &args.namespace,
        server_secret: &args.server_secret,
        client_secret: &args.client_secret,
        host: &args.host,
        days: args.days,
    };
    for (name, content) in connection.keep_certificates(&request).await? {
        let path = args.output.join(name);
        let mut options = fs::File::options();
        let file = options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&path);
        let written = file.and_then(|mut file| file.write_all(&content));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
