# A real clangd reads compile_commands.json. It needs the headers in clang's package.
.toolchains/clangd:
	micromamba create -q -y -p $(abspath $@) -c conda-forge clang-tools=22 clang=22

test-toolchains: .toolchains/clangd
