name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: The tag is the crate's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

  test:
    needs: version
    uses: ./.github/workflows/test.yml

  binaries:
    needs: version
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends musl-tools
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
          CC=musl-gcc cargo build --release --locked --no-default-features --target "$TARGET"
      - name: Pack with shell completions
        run: |
          name=davit-$GITHUB_REF_NAME-$TARGET
          mkdir -p "$name/completions"
          cp "target/$TARGET/release/davit" LICENSE README.md "$name"
          "$name/davit" completions bash > "$name/completions/davit.bash"
          "$name/davit" completions fish > "$name/completions/davit.fish"
          "$name/davit" completions zsh > "$name/completions/_davit"
          ln --symbolic davit "$name/kubectl-davit"
          tar --create --gzip --file "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: davit-*.tar.gz
          if-no-files-found: error

  publish:
    needs: [test, binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # cosign signs as this workflow, with no key to keep.
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v3
      - name: Sign in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
      - name: Push the image
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --push \
            --sbom=true --provenance=mode=max --metadata-file "$RUNNER_TEMP/image.json" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --tag "$IMAGE:${GITHUB_REF_NAME#v}" .
          digest=$(jq --exit-status --raw-output '."containerimage.digest"' "$RUNNER_TEMP/image.json")
          cosign sign --yes "$IMAGE@$digest"
      - name: Push the chart, pointing at that image
        run: |
          home=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          sed --in-place -e "s|^  repository: davit\$|  repository: $IMAGE|" \
            -e "s|^    manualUrl: .*|    manualUrl: $home/blob/$GITHUB_REF_NAME|" charts/davit/values.yaml
          grep --fixed-strings "repository: $IMAGE" charts/davit/values.yaml
          printf 'home: %s\nsources: [%s]\n' "$home" "$home" >> charts/davit/Chart.yaml
          helm package charts/davit --destination dist
          charts=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts
          helm push dist/davit-*.tgz "oci://$charts"
          cosign sign --yes "$charts/davit:${GITHUB_REF_NAME#v}"
      - uses: actions/download-artifact@v4
        with:
          pattern: "*-linux-musl"
          path: dist
          merge-multiple: true
      - name: Create the release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum davit-* > SHA256SUMS
          cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes davit-* SHA256SUMS*
