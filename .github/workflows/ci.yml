name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # The tests' builds do not belong in the job's summary.
      - run: env -u GITHUB_STEP_SUMMARY .ci/run

  # The next two jobs use the action as a project would: one job per target.
  targets:
    runs-on: ubuntu-latest
    outputs:
      targets: ${{ steps.convtool.outputs.targets }}
    steps:
      - uses: actions/checkout@v5
      - id: convtool
        uses: ./
        with:
          path: samples/convtool.toml
          list: true

  samples:
    needs: targets
    name: sample ${{ matrix.name }}
    runs-on: ${{ matrix.runner || 'ubuntu-latest' }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.targets.outputs.targets) }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./
        with:
          path: samples/convtool.toml
          only: ${{ matrix.name }}
          args: --report report.json --junit junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.name }}
          path: |
            ${{ matrix.output }}
            ${{ matrix.output }}.json
            report.json
            junit.xml
