#!/bin/sh
# The demo's stand-in for an agent. It is a script, not a model: it reads its brief and makes a fixed edit.
set -eu
crewbus=$1
brief=$(cat)

# mentions TEXT: succeeds if the brief contains the text.
mentions() { case $brief in *"$1"*) true ;; *) false ;; esac; }

# add_test NAME COMMAND OUTPUT: writes tests/NAME.sh, which fails unless the command prints that output.
add_test() { printf '[ "$(%s)" = "%s" ] || { echo "%s gave $(%s), not %s"; exit 1; }\n' "$2" "$3" "$2" "$2" "$3" >"tests/$1.sh"; }

case $CREWBUS_TASK_TITLE in
"Add goodbye"*)
    echo 'goodbye() { echo "Goodbye, $1"; }' >>greet.sh
    add_test goodbye 'goodbye Sam' 'Goodbye, Sam'
    # Stay on the task until the other worker has run into our lease.
    until "$crewbus" log --json --kind task_waits_for_files | grep -q .; do sleep 0.1; done
    ;;
"Add welcome"*)
    echo 'welcome() { echo "Welcome, $1"; }' >>greet.sh
    add_test welcome 'welcome Sam' 'Welcome, Sam'
    ;;
"Add multiply"*)
    if ! mentions 'Earlier attempts'; then
        echo 'multiply() { echo $(($1 * $2)); }' >>math.sh
        git commit -qam 'Add multiply'
        "$crewbus" send bus-delegation 'multiply is committed; its test is next' --task "$CREWBUS_TASK_ID"
        # The demo kills this first attempt here.
        sleep 60
    fi
    add_test multiply 'multiply 6 7' 42
    ;;
"Add subtract"*)
    if mentions 'subtract 5 3 gave 8'; then
        grep -v '^subtract' math.sh >math.new && mv math.new math.sh
        echo 'subtract() { echo $(($1 - $2)); }' >>math.sh
    else
        # The first attempt is wrong on purpose, so that the check fails.
        echo 'subtract() { echo $(($1 + $2)); }' >>math.sh
        add_test subtract 'subtract 5 3' 2
    fi
    ;;
"Add divide"*)
    if mentions 'Decision: down'; then
        echo 'divide() { echo $(($1 / $2)); }' >>math.sh
        add_test divide 'divide 7 2' 3
    elif mentions 'Decision: nearest'; then
        echo 'divide() { echo $((($1 + $2 / 2) / $2)); }' >>math.sh
        add_test divide 'divide 7 2' 4
    else
        "$crewbus" escalate --task "$CREWBUS_TASK_ID" --summary 'How should divide round?' \
            --impact 'Callers will rely on it, so it is hard to change later.' \
            --option 'down: 7 / 2 is 3 | as the shell does it' \
            --option 'nearest: 7 / 2 is 4 | as people expect' \
            --recommendation 'down, since it matches the shell'
    fi
    ;;
esac
