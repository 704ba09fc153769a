#!/bin/bash
# Runs in a guest. A request is a number and a command in base64; the reply adds the exit status.
stty -F /dev/ttyS1 raw -echo
exec 3<> /dev/ttyS1
while read -r -u 3 number command; do
  output=$(bash -eo pipefail -c "$(base64 -d <<< "$command")" 2>&1 < /dev/null)
  status=$?
  echo "$number $status $(printf %s "$output" | base64 -w 0)" >&3
done
