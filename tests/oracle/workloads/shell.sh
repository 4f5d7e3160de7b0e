#!/bin/bash
# Expansions, arithmetic and arrays with no child process, until killed.
declare -A seen
label() { printf -v name 'item-%d' "$(($1 * 7919 % 1009))"; }
for ((n = 0; ; n++)); do
    label "$n"
    seen[${name/item/key}]=$((n % 97))
    [[ $name == *7 && ${#seen[@]} -gt 500 ]] && seen=()
done
