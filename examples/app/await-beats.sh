# Ends once three more heartbeats have come back.
goal=$(($(wc -l </tmp/beats) + 3))
until [ "$(wc -l </tmp/beats)" -ge $goal ]; do sleep 0.1; done
