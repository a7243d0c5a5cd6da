#!/usr/bin/env bash
# Converts ImageNet's training and validation splits. Kept to what bash 3.2, macOS's, understands.
set -euo pipefail

usage() {
    cat <<'END'
Usage: [IMAGENET_DIR=...] [WRITE_DIR=data] bash write_dataset.sh MAX_RESOLUTION JPEG_PROBABILITY JPEG_QUALITY [OPTION...]
       [IMAGENET_DIR=...] [WRITE_DIR=data] bash write_dataset.sh lossless [OPTION...]

  lossless          keeps the JPEGs as they are, in train_lossless.ffcv and val_lossless.ffcv. With --max-resolution N
                    or --max-short-side N, only larger images are shrunk and encoded again
  MAX_RESOLUTION    images with a longer side are shrunk to this many pixels
  JPEG_PROBABILITY  the chance that an image is stored as JPEG rather than raw, from 0 to 1
  JPEG_QUALITY      from 1 to 100
  OPTION            goes to `ffcv-pipeline write`: --workers N, --seed S, --classes FILE, --limit N, --skip-bad, --force,
                    --shard I/N, which writes train_500_0.5_90-0000I-of-0000N.ffcv and the like

Example: IMAGENET_DIR=/datasets/imagenet bash write_dataset.sh 500 0.5 90
writes data/train_500_0.5_90.ffcv and data/val_500_0.5_90.ffcv: about 340 GB, or about 70 GB with 500 1 90.
WRITE_DIR may be a URL, such as s3://bucket/imagenet. Without IMAGENET_DIR it converts a small generated sample.
END
}

refuse() {
    { echo "error: $1"; echo; usage; } >&2
    exit 2
}

# The folder that this script really lies in, which is a checkout or an environment's bin/.
script_folder() {
    local path=${BASH_SOURCE[0]} target
    while [[ -L $path ]]; do
        target=$(readlink "$path")
        if [[ $target == /* ]]; then path=$target; else path=$(dirname "$path")/$target; fi
    done
    CDPATH='' cd -- "$(dirname "$path")" && pwd
}

# Whether the package is installed for this interpreter. -P hides the current folder, which may be a bare checkout.
has_package() {
    "$1" -P -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' \
        ffcv_pipeline cv2 typer xxhash >/dev/null 2>&1
}

# Sets the array `program` to what runs ffcv-pipeline.
find_program() {
    local here python
    here=$(script_folder)
    if [[ -x $here/ffcv-pipeline ]]; then
        program=("$here/ffcv-pipeline")
        return
    elif command -v ffcv-pipeline >/dev/null; then
        program=(ffcv-pipeline)
        return
    fi
    for python in python3 python "$here/.venv/bin/python"; do
        if has_package "$python"; then
            program=("$python" -P -m ffcv_pipeline)
            return
        fi
    done
    if [[ ! -f $here/Makefile || ! -d $here/ffcv_pipeline ]]; then
        echo "error: ffcv-pipeline is not installed. Activate its environment, or run this script from a checkout." >&2
        exit 1
    fi
    echo "ffcv-pipeline is not installed, so it is being set up in $here/.venv. This happens once."
    make -C "$here" install
    program=("$here/.venv/bin/python" -P -m ffcv_pipeline)
}

part='' previous=''
for argument in "$@"; do
    if [[ $previous == --shard || $argument == --shard=* ]]; then
        [[ ${argument#--shard=} =~ ^([0-9]{1,9})/([0-9]{1,9})$ ]] && ((10#${BASH_REMATCH[1]} < 10#${BASH_REMATCH[2]})) ||
            refuse "--shard is '${argument#--shard=}'. Give I/N with I from 0 to N - 1, such as 0/16."
        part=$(printf -- '-%05d-of-%05d' "$((10#${BASH_REMATCH[1]}))" "$((10#${BASH_REMATCH[2]}))")
    fi
    previous=$argument
    case $argument in
        -h | --help) usage && exit 0 ;;
        --split | --split=*) refuse "this script writes both splits. For one, use ffcv-pipeline write." ;;
        --lossless) refuse "give lossless in place of the three numbers: bash write_dataset.sh lossless" ;;
        --max-resolution* | --compress-probability* | --jpeg-quality*)
            [[ $1 == lossless ]] ||
                refuse "${argument%%=*} would make the files' names untrue. Give it as one of the three numbers." ;;
    esac
done
if [[ ${1:-} == lossless ]]; then
    name=lossless settings=(--lossless)
    shift
else
    (($# >= 3)) || refuse "three numbers are needed, such as 500 0.5 90, or the word lossless."
    resolution=$1 probability=$2 quality=$3
    shift 3
    if [[ ! $resolution =~ ^[0-9]{1,5}$ ]] || ((10#$resolution < 1 || 10#$resolution > 65500)); then
        refuse "MAX_RESOLUTION is '$resolution'. Give a whole number of pixels from 1 to 65500, such as 500."
    fi
    [[ $probability =~ ^(0\.?|0?\.[0-9]+|1(\.0*)?)$ ]] ||
        refuse "JPEG_PROBABILITY is '$probability'. Give a number from 0 to 1, such as 0.5."
    [[ $quality =~ ^(0*[1-9][0-9]?|100)$ ]] ||
        refuse "JPEG_QUALITY is '$quality'. Give a whole number from 1 to 100, such as 90."
    name=${resolution}_${probability}_${quality}
    settings=(--max-resolution "$resolution" --compress-probability "$probability" --jpeg-quality "$quality")
fi

write_dir=${WRITE_DIR:-data}
write_dir=${write_dir%/}
if [[ -n ${IMAGENET_DIR:-} ]]; then
    if [[ ! -d $IMAGENET_DIR ]]; then
        echo "error: IMAGENET_DIR is '$IMAGENET_DIR', which is not a folder. Set it to the one that holds ImageNet." >&2
        exit 1
    fi
    source=$IMAGENET_DIR
    generate=()
else
    write_dir=$write_dir/sample
    source=$write_dir/images
    [[ $write_dir != *://* ]] || source=data/sample/images
    generate=(--generate-sample)
    cat <<END
================================================================================
IMAGENET_DIR is not set, so this converts a small GENERATED SAMPLE, not ImageNet.
The files go to $write_dir. For the real thing:
    IMAGENET_DIR=/path/to/imagenet bash $0 ${name//_/ }
================================================================================
END
fi

find_program
for split in train val; do
    "${program[@]}" write --split "$split" --need-splits --if-needed ${generate[@]+"${generate[@]}"} \
        "${settings[@]}" "$@" \
        -- "$source" "$write_dir/${split}_${name}${part}.ffcv"
done
