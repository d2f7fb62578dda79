#!/usr/bin/env bash
# nightly.sh INDEX FOLDER [OPTION...]: apply one night's changes. After a failure, run it again.
#
# FOLDER may hold:
#   parts/         files of vectors. It may grow, or be emptied and refilled; only new files are added.
#   vectors.*      or else one night's vectors, in a FOLDER of their own
#   items.*        a row for every vector in either; needless if they are Parquet files with an id column
#   delete.*       ids to delete
#   delete-where   filters, one per line. The rows that pass any are deleted.
# Options such as --scheduler go to every command. These variables change what it does:
#   SYNC=1         drop the rows of files that have left parts/ or been rewritten, up to MAX_DROP (0.5) of all
#   RETRAIN=1      train a new model if the index reports drift
#   MIN_DELETED    rewrite a shard once this share of it is deleted (0.1)
#   KEEP           how long replaced versions stay readable (7d)
set -euo pipefail
shopt -s nullglob
index=${1:?usage: nightly.sh INDEX FOLDER [OPTION...]}
night=$(cd "${2:?usage: nightly.sh INDEX FOLDER [OPTION...]}" && pwd)
shift 2

fact() { distimvh info "$index" --json | python3 -c "import json, sys; sys.exit(not json.load(sys.stdin)['$1'])"; }

items=()
if fact columns; then items=(--upsert); fi
for table in "$night"/items.*; do items=(--items "$table" --upsert); done
if [[ -d $night/parts ]]; then
  distimvh add "$index" "$night/parts" "${items[@]}" ${SYNC:+--sync --max-drop "${MAX_DROP:-0.5}"} "$@"
fi
for vectors in "$night"/vectors.*; do
  # The key keeps a rerun from adding again the rows that the next steps delete.
  distimvh add "$index" "$vectors" "${items[@]}" --batch "$vectors" "$@"
done
for ids in "$night"/delete.*; do
  distimvh delete "$index" --ids "$ids" --missing-ok "$@"
done
if [[ -f $night/delete-where ]]; then
  while IFS=$'\r' read -r condition || [[ $condition ]]; do
    if [[ $condition ]]; then distimvh delete "$index" --where "$condition" "$@"; fi
  done <"$night/delete-where"
fi
if [[ ${RETRAIN:-} ]] && fact drift; then
  distimvh retrain "$index" "$@"
fi
distimvh compact "$index" --min-deleted "${MIN_DELETED:-0.1}" "$@"
distimvh vacuum "$index" --older-than "${KEEP:-7d}" "$@"
distimvh verify "$index" "$@"
