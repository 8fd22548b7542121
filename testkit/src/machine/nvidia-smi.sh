#!/bin/sh
# A stand-in nvidia-smi, which answers from the table beside it.
PATH=/usr/bin:/bin
folder=${0%/*}/../nvidia
echo "$*" >> "$folder/calls"
while [ -e "$folder/hang" ]; do sleep 0.2; done
ARGUMENTS="$*" exec awk -F '\t' -f "$folder/nvidia-smi.awk" "$folder/table"
