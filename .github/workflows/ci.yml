name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
      - uses: Swatinem/rust-cache@v2
      - name: Install the programs that the tests run
        run: sudo apt-get update -q && sudo apt-get install -qy bubblewrap git-lfs postgresql
      - name: Let the fault suite and bubblewrap make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Lint, and then tests/run
        run: .ci/run
        env:
          # Other people's files are not in this repository, so the tests that read them are skipped here.
          WITHOUT_SHARED_FILES: "1"

  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: packaging/archive
      - run: target/dist/crewbus demo
      - uses: actions/upload-artifact@v4
        with:
          name: crewbus-${{ matrix.os }}
          path: target/dist/*.tar.gz*
