//! Generates the gRPC code with protox, so that no `protoc` is needed.

use std::error::Error;
use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["externalgrpc.proto"], ["proto"])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        // Sorted maps make a template node the same bytes on every call.
        .btree_map(".")
        .codec_path("crate::grpc::codec::Codec")
        .include_file("packages.rs")
        .compile_fds(descriptors)?;
    Ok(())
}
