#!/usr/bin/env bash
# Fetches models from the Hugging Face hub, and SQuAD from its authors, as plain files to copy
# elsewhere. A run needs none of this: it downloads what its config names.
set -euo pipefail

readonly HUB=${HF_ENDPOINT:-https://huggingface.co}
readonly SQUAD=${BALLAST_SQUAD_URL:-https://rajpurkar.github.io/SQuAD-explorer/dataset}
readonly NAME='[A-Za-z0-9_][A-Za-z0-9._-]*'
readonly TOKENIZER_FILES=(tokenizer.json tokenizer_config.json special_tokens_map.json
    added_tokens.json vocab.txt vocab.json merges.txt spiece.model sentencepiece.bpe.model
    spm.model)

partial=
trap 'rm -f "$partial"' EXIT

usage() {
    cat <<END
Usage: $0 WHAT...

  MODEL      such as bert-base-uncased or google/flan-t5-small, into models/<its last part>/
  squad      SQuAD 1.1, into datasets/squad/
  squad_v2   SQuAD 2.0, likewise

Files that are already there are kept. HF_ENDPOINT names another hub; HF_TOKEN opens private models.
END
}

die() {
    echo "$0: $*" >&2
    exit 1
}

# download URL FILE [TOKEN]: false if the server has no such file; any other failure is fatal.
# The token reaches curl on its standard input, and curl withholds it from other hosts.
download() {
    local url=$1 file=$2 token=${3-} status progress=--silent
    [[ -f $file ]] && return
    [[ -t 2 && ($file == *.safetensors || $file == *.bin) ]] && progress=--progress-bar
    mkdir -p "${file%/*}" || die "cannot create ${file%/*}"
    partial=$file.$$.part
    status=$(curl --location --retry 3 --connect-timeout 30 "$progress" --show-error \
        --header @- --output "$partial" --write-out '%{http_code}' "$url" \
        <<<"${token:+Authorization: Bearer $token}") || die "cannot fetch $url"
    case $status in
    200) ;;
    404) rm -f "$partial" && return 1 ;;
    401 | 403) die "$url: access denied; check the name, and set HF_TOKEN if it is private" ;;
    *) die "$url: the server answered $status" ;;
    esac
    mv "$partial" "$file" || die "cannot write $file"
    echo "fetched $file" >&2
}

from_hub() {
    download "${HUB%/}/$1/resolve/main/$2" "models/${1##*/}/$2" "${HF_TOKEN-}"
}

# The early models are known by bare names, which not every mirror of the hub resolves.
with_owner() {
    case $1 in
    */*) echo "$1" ;;
    bert-*) echo "google-bert/$1" ;;
    t5-*) echo "google-t5/$1" ;;
    distilbert-* | distilroberta-*) echo "distilbert/$1" ;;
    roberta-* | xlm-roberta-*) echo "FacebookAI/$1" ;;
    *) echo "$1" ;;
    esac
}

# fetch_weights MODEL FILE: false if the model has neither that file nor its shards.
fetch_weights() {
    local model=$1 file=$2 index=models/${1##*/}/$2.index.json shard
    [[ ! -f $index ]] && from_hub "$model" "$file" && return
    from_hub "$model" "${index##*/}" || return 1
    while read -r shard; do
        [[ $shard =~ ^$NAME$ ]] || die "$index: a shard's name must be a plain file name"
        from_hub "$model" "$shard" || die "$model lacks its shard $shard"
    done < <(grep -o "\"[^\"]*\\.${file##*.}\"" "$index" | tr -d '"' | sort -u)
}

fetch_model() {
    [[ $1 =~ ^($NAME/)?$NAME$ ]] || die "'$1' is not a model's name, such as google/flan-t5-small"
    local model file
    model=$(with_owner "$1")
    from_hub "$model" config.json || die "$HUB has no model $model"
    for file in "${TOKENIZER_FILES[@]}" generation_config.json; do
        from_hub "$model" "$file" || true # no model has them all
    done
    fetch_weights "$model" model.safetensors || fetch_weights "$model" pytorch_model.bin ||
        die "$model has neither model.safetensors nor pytorch_model.bin"
    echo "models/${model##*/}"
}

fetch_squad() {
    local file
    for file in "train-$1.json" "dev-$1.json"; do
        download "$SQUAD/$file" "datasets/squad/$file" || die "$SQUAD has no $file"
        echo "datasets/squad/$file"
    done
}

(($#)) || { usage >&2 && exit 2; }
command -v curl >/dev/null || die "curl is needed; install it"
for what; do
    case $what in
    -h | --help) usage ;;
    squad) fetch_squad v1.1 ;;
    squad_v2) fetch_squad v2.0 ;;
    *) fetch_model "$what" ;;
    esac
done
