# The verbs of ./pagoda, for people who use just.

set positional-arguments

pagoda := quote(justfile_directory() / "pagoda")

_list:
    @{{ quote(just_executable()) }} --list --unsorted --justfile {{ quote(justfile()) }}

# Run a program in a guest, or else an interactive shell
[no-cd, no-exit-message]
run *arguments:
    @{{ pagoda }} run "$@"

# Measure each mechanism on against off
[no-cd, no-exit-message]
bench *arguments:
    @{{ pagoda }} bench "$@"

# Run a program, and model what its address translation would cost
[no-cd, no-exit-message]
simulate *arguments:
    @{{ pagoda }} simulate "$@"

# Run the linters and every test
[no-cd, no-exit-message]
test *arguments:
    @{{ pagoda }} test "$@"

# Run a mixed, self-checking load for a long time, or boot many times in a row
[no-cd, no-exit-message]
soak *arguments:
    @{{ pagoda }} soak "$@"

# Start, check and solve the labs
[no-cd, no-exit-message]
lab *arguments:
    @{{ pagoda }} lab "$@"

# Write an image that boots a real machine
[no-cd, no-exit-message]
image *arguments:
    @{{ pagoda }} image "$@"

# Turn an image's serial log into the usual report
[no-cd, no-exit-message]
report *arguments:
    @{{ pagoda }} report "$@"

# Make the page of a saved trace
[no-cd, no-exit-message]
trace *arguments:
    @{{ pagoda }} trace "$@"

# Put two saved runs side by side
[no-cd, no-exit-message]
compare *arguments:
    @{{ pagoda }} compare "$@"

# Pack the command with finished kernels
[no-cd, no-exit-message]
package *arguments:
    @{{ pagoda }} package "$@"

# Install everything ahead of time
[no-cd, no-exit-message]
setup *arguments:
    @{{ pagoda }} setup "$@"

# Say what is usable on this host
[no-cd, no-exit-message]
doctor *arguments:
    @{{ pagoda }} doctor "$@"
