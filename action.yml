name: talforge review
description: Validates a talforge project, and shows what a pull request does to each node
inputs:
  directory:
    description: The project's folder
    default: .
  base:
    description: The git revision to compare with. By default the pull request's base; outside one, nothing is compared
    default: ""
  strict:
    description: Whether warnings fail too, true or false
    default: "false"
  recursive:
    description: Whether to review every project under the folder, true or false
    default: "false"
  version:
    description: The release of talforge, such as 0.1.0. By default that of the action itself
    default: ""
runs:
  using: composite
  steps:
    - name: Install talforge
      shell: bash
      env:
        REPOSITORY: ${{ github.action_repository || github.repository }}
        VERSION: ${{ inputs.version }}
      run: |
        # Not the action's ref, which may be a commit.
        version=${VERSION:-$(sed -n 's/^version = "\(.*\)"$/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml")}
        if [[ ! $version =~ ^v?[0-9][0-9A-Za-z.+-]*$ ]]; then
          echo '::error::The input "version" must name a release, such as 0.1.0'
          exit 1
        fi
        export TALFORGE_RELEASE_URL=$GITHUB_SERVER_URL/$REPOSITORY/releases/download/v${version#v}
        export TALFORGE_INSTALL_DIR=$RUNNER_TEMP/talforge
        PATH=$PATH:$TALFORGE_INSTALL_DIR sh "$GITHUB_ACTION_PATH/release/install.sh"
        echo "$TALFORGE_INSTALL_DIR" >> "$GITHUB_PATH"
    - name: Validate and compare
      shell: bash
      env:
        DIRECTORY: ${{ inputs.directory }}
        BASE: ${{ inputs.base }}
        STRICT: ${{ inputs.strict }}
        RECURSIVE: ${{ inputs.recursive }}
      run: |
        if [[ ! $STRICT =~ ^(true|false)$ || ! $RECURSIVE =~ ^(true|false)$ ]]; then
          echo '::error::The inputs "strict" and "recursive" must be true or false'
          exit 1
        fi
        validate=(validate --format github) diff=(diff --markdown)
        if [[ $STRICT == true ]]; then validate+=(--strict); fi
        if [[ $RECURSIVE == true ]]; then validate+=(--recursive) diff+=(--recursive); fi
        talforge -C="$DIRECTORY" "${validate[@]}"
        base=${BASE:-${GITHUB_BASE_REF:+origin/$GITHUB_BASE_REF}}
        if [[ -n $base ]]; then
          talforge -C="$DIRECTORY" "${diff[@]}" -- "$base" >> "$GITHUB_STEP_SUMMARY"
        fi
