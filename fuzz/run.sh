#!/usr/bin/env bash
# Fuzzes davit's own parsers for SECONDS (default 300). It needs a C++ compiler, and stable Rust.
set -euo pipefail

# Cargo calls this script as the compiler of this package alone, so dependencies are not rebuilt.
if [[ ${1:-} == *rustc ]]; then
  if [[ " $* " == *" --crate-name davit "* || " $* " == *" --crate-name fuzz "* ]]; then
    exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table,trace-compares}
  fi
  exec "$@"
fi

cd "$(dirname "${BASH_SOURCE[0]}")/.."
RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/run.sh cargo build --locked --example fuzz --features fuzz

work=target/fuzz
mkdir -p "$work/corpus"
cp fuzz/seeds/* src/migrate/tests/fixtures/* sim/simulation/files/cloud-config "$work/corpus"
for config in examples/*/config.yaml; do
  cp "$config" "$work/corpus/$(basename "$(dirname "$config")")"
done
target/debug/examples/fuzz "$work/corpus" -artifact_prefix="$work/" -max_total_time="${1:-300}" \
  -timeout=20 -rss_limit_mb=1024 -max_len=8192 -verbosity=0 -print_final_stats=1 </dev/null
