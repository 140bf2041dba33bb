# Builds a release in shares and merges them into one tag. Copy it to .github/workflows/, beside a committed
# modelcut.toml and modelcut.lock, and set two variables of the repository: MODELCUT_GIT, the URL of modelcut's own
# repository, and MODELCUT_REV, the commit of it to use. The secret MODELCUT_SIGNING_KEY holds the private key.
# GitHub keeps a tag's caches for that tag alone, so they serve its reruns.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  TAG: ${{ github.ref_name }}
defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
      - id: program
        uses: actions/cache@v4
        with:
          path: ${{ runner.temp }}/bin/modelcut
          key: modelcut-${{ runner.os }}-${{ runner.arch }}-${{ vars.MODELCUT_REV }}
      - name: Install modelcut
        if: steps.program.outputs.cache-hit != 'true'
        env:
          URL: ${{ vars.MODELCUT_GIT }}
          REV: ${{ vars.MODELCUT_REV }}
        run: cargo install --locked --git "$URL" --rev "$REV" --root "$RUNNER_TEMP" modelcut
      - id: plan
        name: Plan
        # An assignment of its own, so that a refusal fails the step.
        run: |
          matrix=$("$RUNNER_TEMP/bin/modelcut" plan --locked --tag "$TAG" --matrix --shares 8)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
      # Every job then runs the very same program.
      - uses: actions/upload-artifact@v4
        with:
          name: modelcut
          path: ${{ runner.temp }}/bin/modelcut
          overwrite: true

  share:
    name: ${{ matrix.variants }}
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: modelcut
          path: ${{ runner.temp }}/bin
      - uses: actions/cache@v4
        with:
          path: ~/.cache/modelcut
          key: steps-${{ matrix.name }}-${{ vars.MODELCUT_REV }}-${{ hashFiles('modelcut.lock') }}
          restore-keys: steps-${{ matrix.name }}-
      - name: Export and test
        env:
          SHARE: ${{ matrix.share }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # only for private and gated models
        run: |
          chmod +x "$RUNNER_TEMP/bin/modelcut"
          "$RUNNER_TEMP/bin/modelcut" release --locked --tag "$TAG" --share "$SHARE" --out "$RUNNER_TEMP/shares"
          "$RUNNER_TEMP/bin/modelcut" cache prune --max-mb 2000
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: ${{ runner.temp }}/shares
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 3

  merge:
    needs: share
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: modelcut
          path: ${{ runner.temp }}/bin
      - uses: actions/download-artifact@v4
        with:
          pattern: share-*
          path: ${{ runner.temp }}/shares
      # A step of its own keeps the key out of the environment of npm, pip and CMake.
      # To release unsigned, remove this step and --key.
      - name: Save the signing key
        env:
          KEY: ${{ secrets.MODELCUT_SIGNING_KEY }}
        run: |
          umask 077
          printf '%s\n' "${KEY:?set the secret MODELCUT_SIGNING_KEY}" > "$RUNNER_TEMP/key.pem"
      - name: Merge and sign
        run: |
          chmod +x "$RUNNER_TEMP/bin/modelcut"
          "$RUNNER_TEMP/bin/modelcut" merge --locked --tag "$TAG" --shares "$RUNNER_TEMP/shares" --key "$RUNNER_TEMP/key.pem"
      - uses: actions/upload-artifact@v4
        with:
          name: bundle
          path: dist/${{ env.TAG }}.zip
          if-no-files-found: error
          compression-level: 0
