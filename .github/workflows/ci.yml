name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # .ci/check-api builds the released commit
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install stable --profile minimal --component clippy,rustfmt
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run
