name: convtool
description: Builds checked TensorRT engines from a convtool.toml or from one model, on Linux.

inputs:
  path:
    description: A convtool.toml, or a model.
    default: convtool.toml
  only:
    description: The one target to build. By default all are built.
    default: ""
  args:
    description: Further flags of `convtool build`. Quote them as in a shell; nothing is expanded.
    default: ""
  list:
    description: If true, set the `targets` output and build nothing.
    default: "false"
  runtime:
    description: rtx, which builds with no GPU, or tensorrt. This decides what is installed.
    default: rtx
  cache:
    description: If true, keep the build cache from run to run.
    default: "true"
  python-version:
    description: The Python that convtool runs on.
    default: "3.12"

outputs:
  targets:
    description: With `list`, the targets as JSON, ready for a matrix's `include`.
    value: ${{ steps.list.outputs.targets }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install convtool
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRA: ${{ inputs.runtime == 'tensorrt' && '[tensorrt]' || '' }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/convtool"
        "$RUNNER_TEMP/convtool/bin/pip" install --quiet "$GITHUB_ACTION_PATH$EXTRA"

    - id: list
      name: List the targets
      if: inputs.list == 'true'
      shell: bash
      env:
        SOURCE: ${{ inputs.path }}
      run: |
        targets=$("$RUNNER_TEMP/convtool/bin/convtool" build --list -- "$SOURCE")
        echo "targets=$targets" >> "$GITHUB_OUTPUT"

    # convtool keys its entries itself, so any earlier cache will do and each run saves a new one.
    - id: restore
      if: inputs.list != 'true' && inputs.cache == 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/convtool-cache
        key: convtool-${{ github.job }}-${{ inputs.only }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: convtool-${{ github.job }}-${{ inputs.only }}-

    - name: Build
      if: inputs.list != 'true'
      shell: bash
      env:
        SOURCE: ${{ inputs.path }}
        ONLY: ${{ inputs.only }}
        ARGS: ${{ inputs.args }}
        XDG_CACHE_HOME: ${{ runner.temp }}/convtool-cache
      run: |
        xargs -r printf '%s\0' <<< "$ARGS" > "$RUNNER_TEMP/convtool-args"
        mapfile -d '' flags < "$RUNNER_TEMP/convtool-args"
        exec "$RUNNER_TEMP/convtool/bin/convtool" build ${ONLY:+"--only=$ONLY"} "${flags[@]}" -- "$SOURCE"

    - if: ${{ !cancelled() && steps.restore.outcome == 'success' }}
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/convtool-cache
        key: ${{ steps.restore.outputs.cache-primary-key }}
