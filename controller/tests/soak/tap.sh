# shellcheck shell=sh
# Passes a helper's lines on. When ~/mischief appears, it is run once in place of a sample.

IFS= read -r marker && printf '%s\n' "$marker"
while IFS= read -r sample; do
    if [ -e "$HOME/mischief" ]; then
        mv "$HOME/mischief" "$HOME/mischief.taken"
        sh "$HOME/mischief.taken" </dev/null
    else
        printf '%s\n' "$sample"
    fi
done
