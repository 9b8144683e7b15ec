# shellcheck shell=bash
# Sourced by the other scripts, which then run at the top of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

die() {
    printf '%s: %s\n' "$(basename "$0")" "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Reports tests that cannot run on this machine, which CI does not accept.
skip() {
    [ "${CI:-}" != true ] || die "$*; a skip is a failure when CI=true"
    printf 'SKIPPED: %s\n' "$*"
}

# Runs every command, each given as one string, and fails afterwards if any did.
all_of() {
    local command status=0
    for command in "$@"; do
        eval "$command" || status=1
    done
    return $status
}
