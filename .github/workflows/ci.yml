name: CI

on:
  push:
    branches: [main]
  pull_request:
  # Dependencies change when this crate does not.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  # The Redis tests need Linux programs, and loom's models are the same everywhere.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: cargo test -p atomic-limiter --all-features --test library --test servers --test clients --test memory
      - run: cargo test -p atomic-limiter --all-features --doc

  newest-dependencies:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS: allow
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/apt redis-server openssl lua5.4 nutcracker
      - run: rustup update stable
      - run: cargo update
      - run: cargo test -p atomic-limiter --all-features
