"""What takes the place of a function body that narrowing expects nothing to call."""

# An object file that refers to a symbol with this word in it uses such a function.
TRAP = "gpubuild_left_out"
# The attribute refuses a call sooner, while compiling. clang checks only calls that cannot throw.
TRAP_DECLARATION = f'\nvoid {TRAP}() noexcept __attribute__((noreturn, error("left out")));'
TRAP_CALL = f"::{TRAP}();"
TRAP_TAG = f'__attribute__((abi_tag("{TRAP}"))) '
