name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    # The test bed boots Debian's kernel. --init reaps the processes that tests orphan.
    # Rust is pinned because each release brings new lints.
    container:
      image: rust:1.95-bookworm
      options: --init --shm-size=2g --ulimit memlock=-1
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-install-all]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests of compatibility build release 1.0 from its commit
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup component add clippy rustfmt
      - if: matrix.target == 'test-install-all'
        run: make system-packages && make system-packages LIST=tests/install/debian-packages.txt
      - run: make ${{ matrix.target }}
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: logs-${{ matrix.target }}
          path: build/stages

  wheels:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: github.ref_type == 'tag'
        name: The tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(cat VERSION)"
      - run: pipx run build --sdist
      # Its settings are in pyproject.toml.
      - run: pipx run cibuildwheel==4.4.0 --output-dir dist
      - uses: actions/upload-artifact@v6
        with:
          name: dist-${{ runner.arch }}
          path: dist
          if-no-files-found: error
