//! Encodes user data for `deployVirtualMachine`, within the cloud's limit on its size.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;

/// The first characters of cloud-init's formats. Only cloud-init is known to accept gzip.
const CLOUD_INIT_STARTS: [&str; 6] = [
    "#cloud-",
    "#!",
    "#include",
    "## template:",
    "content-type:",
    "mime-version:",
];
const TALOS_START: &str = "#!talos";

#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    #[error("cannot gzip the user data: {0}")]
    Gzip(#[from] std::io::Error),
    #[error(
        "the user data takes {length} characters in base64{}, and CloudStack allows {limit}; \
         shorten it, or raise `userDataLimit` to the cloud's `vm.userdata.max.length`",
        if *is_gzipped { " even after gzip" } else { "" }
    )]
    TooLong {
        length: usize,
        limit: usize,
        is_gzipped: bool,
    },
}

/// Encodes in base64, after gzip if the result would otherwise exceed `limit` characters.
pub fn encode(bytes: &[u8], limit: usize) -> Result<String, EncodeError> {
    let mut encoded = BASE64_STANDARD.encode(bytes);

    let is_gzipped = encoded.len() > limit && is_for_cloud_init(bytes);
    if is_gzipped {
        encoded = BASE64_STANDARD.encode(gzip(bytes)?);
    }

    if encoded.len() > limit {
        return Err(EncodeError::TooLong {
            length: encoded.len(),
            limit,
            is_gzipped,
        });
    }
    Ok(encoded)
}

fn is_for_cloud_init(bytes: &[u8]) -> bool {
    let starts_with = |start: &str| {
        let head = bytes.trim_ascii_start().get(..start.len());
        head.is_some_and(|head| head.eq_ignore_ascii_case(start.as_bytes()))
    };
    CLOUD_INIT_STARTS.into_iter().any(starts_with) && !starts_with(TALOS_START)
}

fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes)?;
    encoder.finish()
}
