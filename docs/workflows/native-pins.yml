# Fails a change to an app's lock file if a native package that it pins lacks a fix, or cannot run the app's models.
# Copy it to .github/workflows/, name your own fixes, and set two variables of the repository: MODELCUT_GIT, the URL of
# modelcut's own repository, and MODELCUT_REV, the commit of it to use.
name: Native pins
on:
  pull_request:
    paths: [package-lock.json, "models/**", waivers.toml]
  schedule:
    - cron: "0 6 * * 1" # waivers expire, and a release's files can be replaced
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  gate:
    runs-on: ubuntu-24.04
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
      # Any status but 0 fails the job, so a package that cannot be judged does not pass.
      - name: Gate
        run: |
          shopt -s globstar nullglob
          options=(--require executorch-22147 --require android-16k-pages)
          for model in models/**/*.pte; do options+=(--model "$model"); done
          if [ -f waivers.toml ]; then options+=(--waivers waivers.toml); fi
          "$RUNNER_TEMP/bin/modelcut" verify . "${options[@]}" --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
