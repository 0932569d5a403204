name: test
on: [push, pull_request]

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The step `released` reads the last release from the history.
          fetch-depth: 0
      - run: rustup update stable
      - run: .ci/run lint packages debug released harnesses luajit
      - run: .ci/consume
    env:
      TEST_WITHOUT_ROOT: 1

  # The integration tests use Linux's own calls, so these run the unit tests, the examples in the
  # docs and the main job.
  portable:
    strategy:
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo test --workspace --exclude stackspy-lua --exclude stackspy-tests --lib
      - run: cargo test --workspace --exclude stackspy-lua --exclude stackspy-tests --doc
      - run: cargo run --example parse
        env:
          STACKSPY: alloc
