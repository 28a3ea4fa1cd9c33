name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - name: Fetch CoDiPack, outside the project
        run: git clone --quiet --depth 1 --branch v3.1.1 https://github.com/SciCompKL/CoDiPack.git "$RUNNER_TEMP/codipack"
      - run: bash .ci/run
        env:
          CODIPACK_INCLUDE: ${{ runner.temp }}/codipack/include
