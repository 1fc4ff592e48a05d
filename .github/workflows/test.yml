name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  RUST: "1.95"

jobs:
  # The README's two commands, on each system.
  host:
    name: ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2025]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUST" --profile minimal && rustup default "$RUST"
      - run: cargo run --locked --features cli -- run examples/hello.clif
      # With CI set, a test whose tool is missing would fail rather than show as ignored.
      - run: env -u CI cargo test --locked --all-features --no-fail-fast

  # It has the abort model only, so the examples and most tests do not apply.
  windows-on-arm:
    runs-on: windows-11-arm
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUST" --profile minimal && rustup default "$RUST"
      - run: cargo run --locked --features cli -- run --model abort tests/files/abort/throws.clif
      - run: env -u CI cargo test --locked --all-features --test files -- "abort::" "lower::"

  # Every check, with every tool: emulators, Wine, Valgrind and the later Cranelifts.
  everything:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run
