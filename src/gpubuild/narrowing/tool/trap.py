"""The trap: what replaces a function body that the narrower expects nothing to call.

The trap is a function that is declared and never defined. If an emptied function is used after
all, the compile fails or the object file refers to the trap, and the build tries again.
"""

# An object file that needs a symbol with this word in it uses an emptied function.
TRAP = "gpubuild_left_out"
# The `error` attribute makes the compiler itself refuse a call. The function is `noexcept` because
# clang checks that attribute only on calls that cannot throw.
TRAP_DECLARATION = f'\nvoid {TRAP}() noexcept __attribute__((noreturn, error("left out")));'
TRAP_CALL = f"::{TRAP}();"
# This puts the word into the symbol of a function that loses its definition altogether.
TRAP_TAG = f'__attribute__((abi_tag("{TRAP}"))) '
