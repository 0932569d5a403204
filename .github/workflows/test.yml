name: test
on: [push, pull_request]

permissions:
  contents: read

jobs:
  # The README's two commands.
  readme:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: STACKSPY=alloc cargo run --example parse
      - run: cargo test --workspace

  checks:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          # The step `released` reads the last release from the history.
          fetch-depth: 0
      - run: rustup update stable
      - run: .ci/run lint packages released harnesses luajit
      - run: .ci/consume
    env:
      TEST_WITHOUT_ROOT: 1
