# Serves one connection from rsh. Its first line has an ID and a command in base64, whose input and
# output then follow. A line with only the ID asks for that command's exit status.

read -r id command
status=/run/bareib/${id##*/}.status
if [ -n "$command" ]; then
    cd && sh -c "$(echo "$command" | busybox base64 -d)" 2>&1
    echo $? >"$status"
else
    cat "$status" && rm "$status"
fi
