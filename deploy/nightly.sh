#!/usr/bin/env bash
# nightly.sh INDEX FOLDER [OPTION...]: apply one night's changes. After a failure, run it again.
# FOLDER may hold vectors.*, items.* and delete.*. Options such as --scheduler go to every command.
set -euo pipefail
shopt -s nullglob
index=${1:?usage: nightly.sh INDEX FOLDER [OPTION...]}
night=$(cd "${2:?usage: nightly.sh INDEX FOLDER [OPTION...]}" && pwd)
shift 2

items=()
for table in "$night"/items.*; do items=(--items "$table" --upsert); done
for vectors in "$night"/vectors.*; do
  # The key keeps a rerun from adding again the rows that the next step deletes.
  distimvh add "$index" "$vectors" "${items[@]}" --batch "$vectors" "$@"
done
for ids in "$night"/delete.*; do
  distimvh delete "$index" --ids "$ids" --missing-ok "$@"
done
distimvh compact "$index" "$@"
distimvh vacuum "$index" --older-than "${KEEP:-7d}" "$@"
distimvh verify "$index" "$@"
