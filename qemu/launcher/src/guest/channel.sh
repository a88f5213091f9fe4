# Runs the scripts that the launcher sends on descriptor 3, one at a time.
#
# A request is one line: a mark, a space, and a script in printf's escapes. The reply is the script's
# output, the mark, a space and the exit status.

# The relay lives as long as anything that the step started. What comes after the mark is from a
# background process, and goes to the console so that it cannot pass for a later step's output.
relay='
    ended { print >"/dev/stderr"; fflush("/dev/stderr"); next }
    { print; fflush() }
    index($0, mark) { ended = 1 }
'
while read -r mark script <&3; do
    # The shell's errors quote this path, so it must not hold the mark.
    count=$((count + 1))
    step=/run/bareib/$1$count
    printf %b "$script" >"$step"
    mkfifo "$step.out"
    busybox awk -v mark="$mark" "$relay" <"$step.out" >&3 &
    {
        busybox setsid sh "$step" 2>&1 3>&- 4>&-
        echo "$mark $?"
    } >"$step.out"
done
