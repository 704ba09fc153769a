//! `davit import`: an in-tree autoscaler's manifest in, a config or Helm values out.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use jiff::SignedDuration;

use super::draft::{Draft, Provider};
use super::flags::Flags;
use super::hetzner::TOKEN;
use super::manifest::Manifest;
use super::pod::Pod;
use super::translate::{Environment, Settings, translate};
use super::{Warnings, helm, parse_cluster};
use crate::model::names::is_dns_subdomain;
use crate::settings::yaml;
use crate::settings::{Fault, Inputs};

/// A shorter value is a placeholder, and could occur in any text by chance.
const MIN_TOKEN_CHARS: usize = 32;

// The doc comments of the fields are the text of `--help`.
#[derive(Clone, Debug, clap::Args)]
pub struct ImportArgs {
    /// The autoscaler's Deployment and the ConfigMaps and Secrets that it reads, as YAML or JSON.
    /// `-` is standard input
    #[arg(value_name = "MANIFEST", required = true)]
    manifests: Vec<PathBuf>,
    /// A name that no other cluster in the cloud project uses
    #[arg(long, value_name = "NAME", default_value = "default")]
    #[arg(value_parser = parse_cluster)]
    cluster: String,
    /// The Deployment to read, when the input has several autoscalers
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    /// What to print
    #[arg(long, value_enum, default_value = "config")]
    format: Format,
    /// With --format config: write user data to files here, and leave it out of the config
    #[arg(long, value_name = "DIR", conflicts_with = "secret_file")]
    user_data_dir: Option<String>,
    /// With --format helm: where to write the Secret manifest with user data and inline tokens
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// The name of that Secret [default: davit-imported, with the Deployment's name after it when
    /// the input has several autoscalers]
    #[arg(long, value_name = "NAME")]
    #[arg(requires = "secret_file", value_parser = parse_secret_name)]
    secret_name: Option<String>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A config file
    Config,
    /// Values for davit's Helm chart
    Helm,
}

pub struct Imported {
    pub text: String,
    /// Paths and contents. They hold secrets.
    pub files: Vec<(PathBuf, String)>,
    pub warnings: Vec<Fault>,
}

pub fn import(args: &ImportArgs) -> Result<()> {
    let imported = args.convert(&args.read()?)?;
    args.write(&imported.files)?;
    for warning in &imported.warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let mut stdout = io::stdout();
    (stdout.write_all(imported.text.as_bytes()))
        .and_then(|()| stdout.flush())
        .context("cannot write the result")
}

/// Converts a manifest to both formats, and writes nothing.
#[cfg(feature = "fuzz")]
pub fn import_bytes(bytes: &[u8]) -> Result<()> {
    let mut manifest = Manifest::default();
    manifest.add("input", bytes)?;
    let args = |format| ImportArgs {
        manifests: Vec::new(),
        cluster: "default".to_owned(),
        deployment: None,
        format,
        user_data_dir: None,
        secret_file: (format == Format::Helm).then(PathBuf::new),
        secret_name: None,
        force: false,
    };
    let helm = args(Format::Helm).convert(&manifest);
    args(Format::Config).convert(&manifest).and(helm).map(drop)
}

impl ImportArgs {
    fn read(&self) -> Result<Manifest> {
        let mut manifest = Manifest::default();
        for path in &self.manifests {
            let (name, bytes) = Inputs::default().read_argument(path);
            manifest.add(&name, &bytes.map_err(|problem| anyhow!(problem))?)?;
        }
        Ok(manifest)
    }

    pub(super) fn convert(&self, manifest: &Manifest) -> Result<Imported> {
        let mut warnings = Warnings::default();
        let workload = manifest.autoscaler(self.deployment.as_deref())?;
        let pod = Pod::new(manifest, workload, &mut warnings)?;
        let words = workload.words().map(|word| pod.expand(word));
        let flags = Flags::parse(&words.collect::<Result<Vec<_>>>()?, &mut warnings)?;
        let draft = self.draft(&pod, &flags, &mut warnings)?;
        let (text, files) = match self.format {
            Format::Config => self.as_config(draft, &pod, &mut warnings)?,
            Format::Helm => self.as_values(draft, &pod, &flags, &mut warnings)?,
        };
        let token = pod.variable(TOKEN).unwrap_or_default();
        if token.len() >= MIN_TOKEN_CHARS && text.contains(&token) {
            bail!(
                "the result would show the value of {TOKEN}; if the user data holds it, keep that \
                 apart with --user-data-dir or --format helm, and remove any other copy"
            );
        }
        Ok(Imported {
            text,
            files,
            warnings: warnings.0,
        })
    }

    fn draft(&self, pod: &Pod<'_>, flags: &Flags, warnings: &mut Warnings) -> Result<Draft> {
        let provider = match flags.last("cloud-provider") {
            None => None,
            Some("hetzner") => Some(Provider::Hetzner),
            Some("cloudstack") => Some(Provider::CloudStack),
            Some(other) => bail!(
                "--cloud-provider is {other:?}; davit replaces only hetzner and cloudstack, so \
                 pass the Deployment of one of those"
            ),
        };
        if flags.last("node-group-auto-discovery").is_some() {
            let message = "ignored, as this provider reads only --nodes";
            warnings.add("--node-group-auto-discovery", message);
        }
        let duration = |text: &str| text.parse::<SignedDuration>().ok()?.try_into().ok();
        let settings = Settings {
            cluster: &self.cluster,
            provider,
            nodes: flags.all("nodes"),
            cloud_config: flags.last("cloud-config"),
            provision_time: flags.last("max-node-provision-time").and_then(duration),
            environment: pod,
        };
        let mut draft =
            translate(&settings, warnings).map_err(|error| match pod.unseen.last() {
                Some(store) => anyhow!("{error:#}\n`envFrom` may set it, but {}", pod.lack(*store)),
                None => error,
            })?;
        draft.check(warnings)?;
        if self.cluster == "default" {
            let message = "unset, so machines are marked `default`, which cannot be changed later; \
                           give a name that no other cluster in the cloud project uses";
            warnings.add("--cluster", message);
        }
        if pod.has_siblings() {
            let message = "import each autoscaler under another name, or merge their nodeGroups \
                           into one config; otherwise each davit takes the other's machines for \
                           leftovers, which `davit purge` would delete";
            warnings.add("--cluster", message);
        }
        Ok(draft)
    }

    fn as_config(
        &self,
        mut draft: Draft,
        pod: &Pod<'_>,
        warnings: &mut Warnings,
    ) -> Result<(String, Vec<(PathBuf, String)>)> {
        if self.secret_file.is_some() {
            bail!("--secret-file is for Helm values; add --format helm, or use --user-data-dir");
        }
        let mut header = String::new();
        let mut files = Vec::new();
        if draft.provider == Provider::Hetzner {
            header = format!("# davit reads the token from the variable {TOKEN}.\n");
            match pod.get(TOKEN).map(|token| &token.source) {
                Some(Some(key)) => {
                    header += &format!("# It is the key {:?} of {}.\n", key.name, key.store);
                }
                Some(None) => warnings.add(TOKEN, "its value is not copied; set it for davit too"),
                None => warnings.add(TOKEN, "the Deployment does not set it; set it for davit"),
            }
            match &self.user_data_dir {
                // A config's relative paths start at its own folder, which is not known here.
                Some(directory) => {
                    let directory = std::path::absolute(directory).context("--user-data-dir")?;
                    files = draft.take_user_data(&directory);
                }
                None => warnings.add(
                    "",
                    "the config holds the user data, and with it any join token; keep it out of \
                     Git, or use --user-data-dir",
                ),
            }
        }
        Ok((header + &yaml::to_string(&draft.to_value()), files))
    }

    fn as_values(
        &self,
        draft: Draft,
        pod: &Pod<'_>,
        flags: &Flags,
        warnings: &mut Warnings,
    ) -> Result<(String, Vec<(PathBuf, String)>)> {
        if self.user_data_dir.is_some() {
            bail!("--user-data-dir is for a config; with --format helm, use --secret-file");
        }
        let secret_name = self
            .secret_name
            .clone()
            .unwrap_or(match pod.has_siblings() {
                true => format!("davit-imported-{}", pod.workload.name()),
                false => "davit-imported".to_owned(),
            });
        let release = helm::release(draft, pod, flags, &secret_name, warnings)?;
        let files = match (release.secret, &self.secret_file) {
            (Some(_), Some(path)) if path == Path::new("-") => {
                bail!("--secret-file: secrets are never printed; name a file")
            }
            (Some(secret), Some(path)) => vec![(path.clone(), secret)],
            (Some(_), None) => bail!(
                "user data and inline tokens go into a Secret, apart from the values; add \
                 --secret-file with a path for its manifest"
            ),
            (None, Some(_)) => {
                warnings.add("--secret-file", "not written, as no new Secret is needed");
                Vec::new()
            }
            (None, None) => Vec::new(),
        };
        Ok((release.values, files))
    }

    pub(super) fn write(&self, files: &[(PathBuf, String)]) -> Result<()> {
        for (path, _) in files {
            let name = path.display();
            match fs::symlink_metadata(path) {
                Ok(it) if !it.is_file() => {
                    bail!("{name} is not a regular file; choose another path")
                }
                Ok(_) if !self.force => bail!("{name} exists; choose another path, or add --force"),
                _ => {}
            }
        }
        for (path, contents) in files {
            write_private(path, contents, self.force)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

fn write_private(path: &Path, contents: &str, replace: bool) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    // An old file would keep its mode.
    if replace && path.exists() {
        fs::remove_file(path)?;
    }
    let mut options = OpenOptions::new();
    options.write(true).create_new(true).mode(0o600);
    options.open(path)?.write_all(contents.as_bytes())
}

fn parse_secret_name(text: &str) -> Result<String, String> {
    match is_dns_subdomain(text) {
        true => Ok(text.to_owned()),
        false => Err("use lower-case letters and digits, with `-` or `.` between".to_owned()),
    }
}
