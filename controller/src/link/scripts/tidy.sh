# shellcheck shell=sh
# Gives up the claims of node $2 on all helpers but $1, and deletes those that nobody claims. So go broken-off uploads.

folder=${1%/*}
pushed "$1" || exit 0
private "$folder" || exit 0

claimed() {
    [ -e "$1" ]
}

for file in "$folder"/gpuyard-helper-*; do
    [ "$file" = "$1" ] && continue
    pushed "$file" || continue
    rm -f "$file.used-by-$2"
    claimed "$file".used-by-* || rm -f "$file"
done
find "$folder" -name "upload-*" -mtime +0 -exec rm -f {} +
