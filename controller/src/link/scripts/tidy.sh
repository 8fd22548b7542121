# shellcheck shell=sh
# Gives up the claims of node $2 on all helpers but $1, and deletes those that nobody claims. So go broken-off uploads.

folder=${1%/*}
case $folder in */gpuyard | */gpuyard-[0-9]* | */helpers) ;; *) exit 0 ;; esac
private "$folder" || exit 0

claimed() {
    [ -e "$1" ]
}

for file in "$folder"/gpuyard-helper-*; do
    case $file in "$1" | *.used-by-*) continue ;; esac
    rm -f "$file.used-by-$2"
    claimed "$file".used-by-* || rm -f "$file"
done
find "$folder" -name "upload-*" -mtime +0 -exec rm -f {} +
