# Compilers that do not fit each other, for the tests of discovery and of error messages.
.toolchains/cuda-12.0:
	micromamba create -q -y -p $(abspath $@) -c conda-forge \
		cuda-nvcc-impl=12.0 cuda-nvcc-tools=12.0 cuda-cudart-dev cuda-version=12.0

.toolchains/gcc-13:
	micromamba create -q -y -p $(abspath $@) -c conda-forge gxx_impl_linux-64=13

.toolchains/glibc-2.41/.ready:
	make/unpack-debs.sh $(@D) trixie libc6-dev linux-libc-dev
	touch $@

test-toolchains: $(addprefix .toolchains/,cuda-12.0 gcc-13 glibc-2.41/.ready llvm/.ready)
