#!/usr/bin/env bash
# For `make test-reference`: installs the reference stack if need be, and runs pytest on it.
set -euo pipefail
cd "$(dirname "$0")/../.."

python=$(scripts/python-env.sh tests/reference/requirements.txt)
# Later releases of tokenizers lose the end of long contexts, but transformers needs one. So the
# release that is the reference for windows lies apart.
export BALLAST_OLD_TOKENIZERS=$python/old-tokenizers
[[ -d $BALLAST_OLD_TOKENIZERS ]] ||
    "$python/bin/pip" install --quiet --no-deps --target "$BALLAST_OLD_TOKENIZERS" tokenizers==0.22.2
export OPENBLAS_NUM_THREADS=1 BALLAST_THREADS=${BALLAST_THREADS:-1} # the models are tiny
PATH=$python/bin:$PATH exec python -m pytest -q -rs -p no:cacheprovider tests/reference "$@"
