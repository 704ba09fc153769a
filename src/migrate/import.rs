//! `davit import`, which turns the manifest of an in-tree autoscaler into a config or Helm values.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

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
use crate::settings::{ConfigError, Inputs};

/// A shorter token is a placeholder, and could occur in any text by chance.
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

/// Files to write, each as its path and its contents. They hold secrets.
type Files = Vec<(PathBuf, String)>;

pub struct Imported {
    pub text: String,
    pub files: Files,
    pub warnings: Vec<ConfigError>,
}

pub fn import(args: &ImportArgs) -> Result<()> {
    let manifest = args.read()?;
    let imported = args.convert(&manifest)?;
    args.write(&imported.files)?;

    for warning in &imported.warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }

    let mut stdout = io::stdout();
    stdout
        .write_all(imported.text.as_bytes())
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
            let bytes = bytes.map_err(|problem| anyhow!(problem))?;
            manifest.add(&name, &bytes)?;
        }
        Ok(manifest)
    }

    pub(super) fn convert(&self, manifest: &Manifest) -> Result<Imported> {
        let mut warnings = Warnings::default();
        let workload = manifest.autoscaler(self.deployment.as_deref())?;
        let pod = Pod::new(manifest, workload, &mut warnings)?;

        let words = workload.command_line().map(|word| pod.expand(word));
        let words: Vec<String> = words.collect::<Result<_, _>>()?;
        let flags = Flags::parse(&words, &mut warnings)?;

        let draft = self.draft(&pod, &flags, &mut warnings)?;
        let (text, files) = match self.format {
            Format::Config => self.as_config(draft, &pod, &mut warnings)?,
            Format::Helm => self.as_values(draft, &pod, &flags, &mut warnings)?,
        };

        let token = pod.variable(TOKEN).unwrap_or_default();
        if token.len() >= MIN_TOKEN_CHARS && text.contains(&token) {
            bail!(
                "the result would show the value of {TOKEN}; if the user data holds it, move the user \
                 data to a file with --user-data-dir or --format helm, and remove any other copy"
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
            let message = "ignored, because this provider reads only --nodes";
            warnings.add("--node-group-auto-discovery", message);
        }

        let settings = Settings {
            cluster: &self.cluster,
            provider,
            nodes: flags.all("nodes"),
            cloud_config: flags.last("cloud-config"),
            provision_time: flags
                .last("max-node-provision-time")
                .and_then(parse_duration),
            environment: pod,
        };
        let mut draft = translate(&settings, warnings).map_err(|error| {
            let Some(store) = pod.missing_env_from.last() else {
                return error;
            };
            anyhow!(
                "{error:#}\n`envFrom` may set it, but {}",
                pod.why_missing(*store)
            )
        })?;
        draft.check(warnings)?;

        self.warn_of_cluster_name(pod, warnings);
        Ok(draft)
    }

    fn warn_of_cluster_name(&self, pod: &Pod<'_>, warnings: &mut Warnings) {
        if self.cluster == "default" {
            let message = "not set, so machines get the cluster name `default`, which cannot be \
                           changed later; give a name that no other cluster in the cloud project uses";
            warnings.add("--cluster", message);
        }

        if pod.has_siblings() {
            let message = "import each autoscaler under another name, or merge their nodeGroups \
                           into one config; otherwise each davit takes the other's machines for \
                           leftovers, which `davit purge` would delete";
            warnings.add("--cluster", message);
        }
    }

    fn as_config(
        &self,
        mut draft: Draft,
        pod: &Pod<'_>,
        warnings: &mut Warnings,
    ) -> Result<(String, Files)> {
        if self.secret_file.is_some() {
            bail!("--secret-file is for Helm values; add --format helm, or use --user-data-dir");
        }
        if draft.provider != Provider::Hetzner {
            return Ok((yaml::to_string(&draft.to_value()), Files::new()));
        }

        let mut header = format!("# davit reads the token from the variable {TOKEN}.\n");
        match pod.get(TOKEN).map(|token| &token.source) {
            Some(Some(key)) => {
                header += &format!("# It is the key {:?} of {}.\n", key.name, key.store);
            }
            Some(None) => warnings.add(TOKEN, "its value is not copied; set it for davit too"),
            None => warnings.add(TOKEN, "the Deployment does not set it; set it for davit"),
        }

        let mut files = Files::new();
        if let Some(directory) = &self.user_data_dir {
            // A relative path in a config starts at the config's own folder, which is not known here.
            let directory = std::path::absolute(directory).context("--user-data-dir")?;
            files = draft.take_user_data(&directory);
        } else {
            let message = "the config holds the user data, and with it any join token; keep it out \
                           of Git, or use --user-data-dir";
            warnings.add("", message);
        }

        Ok((header + &yaml::to_string(&draft.to_value()), files))
    }

    fn as_values(
        &self,
        draft: Draft,
        pod: &Pod<'_>,
        flags: &Flags,
        warnings: &mut Warnings,
    ) -> Result<(String, Files)> {
        if self.user_data_dir.is_some() {
            bail!("--user-data-dir is for a config; with --format helm, use --secret-file");
        }

        let secret_name = match &self.secret_name {
            Some(name) => name.clone(),
            None if pod.has_siblings() => format!("davit-imported-{}", pod.workload.name()),
            None => "davit-imported".to_owned(),
        };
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
                warnings.add(
                    "--secret-file",
                    "not written, because no new Secret is needed",
                );
                Vec::new()
            }
            (None, None) => Vec::new(),
        };
        Ok((release.values, files))
    }

    /// Checks all paths first, so that a refusal leaves all files as they were.
    pub(super) fn write(&self, files: &[(PathBuf, String)]) -> Result<()> {
        for (path, _) in files {
            let name = path.display();
            match fs::symlink_metadata(path) {
                Ok(metadata) if !metadata.is_file() => {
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

    // An existing file would keep its mode, so it is removed instead of overwritten.
    if replace && path.exists() {
        fs::remove_file(path)?;
    }

    let mut options = OpenOptions::new();
    options.write(true).create_new(true).mode(0o600);
    options.open(path)?.write_all(contents.as_bytes())
}

fn parse_secret_name(text: &str) -> Result<String, String> {
    if !is_dns_subdomain(text) {
        return Err("use lower-case letters and digits, with `-` or `.` between them".to_owned());
    }
    Ok(text.to_owned())
}

/// Parses a duration as Go writes it, such as `15m0s`.
fn parse_duration(text: &str) -> Option<Duration> {
    let duration: SignedDuration = text.parse().ok()?;
    duration.try_into().ok()
}
