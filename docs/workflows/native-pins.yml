# Fails a change to an app's lock file if a native package that it pins lacks a fix, or cannot run the app's models.
# The fixes and waivers are those of modelcut.toml; without one, every fix decides.
# Copy it to .github/workflows/, and set two variables of the repository: MODELCUT_GIT, the URL of modelcut's own
# repository, and MODELCUT_REV, the commit of it to use.
name: Native pins
on:
  pull_request:
    paths: ["**/package.json", "**/*lock*", "models/**", modelcut.toml]
  schedule:
    - cron: "0 6 * * 1" # waivers expire, and a release's files can be replaced
permissions:
  contents: read
  security-events: write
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
          options=()
          if [ -d models ]; then options+=(--model models); fi
          "$RUNNER_TEMP/bin/modelcut" verify . "${options[@]}" --format sarif > "$RUNNER_TEMP/pins.sarif" || true
          "$RUNNER_TEMP/bin/modelcut" verify . "${options[@]}" --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
      # Remove this step, and its permission, if the repository has no code scanning.
      - name: Mark the pins
        if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: ${{ runner.temp }}/pins.sarif
