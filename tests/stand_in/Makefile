# A GPU runtime on CPU threads, with the ABI of the real one:
#
#   make -C tests/stand_in OUT=/some/folder [hip] [cuda] [driver] [cray]
#   mpicxx -g -Itests/stand_in/include app.cpp -L/some/folder -Wl,-rpath,/some/folder -lamdhip64
OUT ?= ../../build/stand-in
# -Bsymbolic keeps a library's calls of its own functions from a preloaded wrapper.
BUILD = $(CXX) -std=c++17 -Wall -Wextra -Werror -shared -fPIC -pthread -Iinclude $< -o $@ \
	-Wl,-Bsymbolic,-soname,$(@F),-rpath,'$$ORIGIN' -L$(OUT)
SOURCES = Makefile $(wildcard *.h runtime/* include/*.h include/*/*.h)

.PHONY: all hip cuda driver cray
all: hip cuda
hip: $(OUT)/libamdhip64.so $(OUT)/libhipblaslt.so $(OUT)/librccl.so
cuda: $(OUT)/libcudart.so $(OUT)/libcublasLt.so $(OUT)/libnccl.so
driver: $(OUT)/libcuda.so.1
cray: $(OUT)/libcrayacc_amdgpu.so

$(OUT)/libamdhip64.so: runtime.cpp $(SOURCES) | $(OUT)
	$(BUILD) -ldl
$(OUT)/libhipblaslt.so: blaslt.cpp $(OUT)/libamdhip64.so
	$(BUILD) -lamdhip64
$(OUT)/librccl.so: rccl.cpp $(OUT)/libamdhip64.so
	$(BUILD) -lamdhip64
$(OUT)/libcrayacc_amdgpu.so: cray.cpp $(OUT)/libamdhip64.so
	$(BUILD) -D__HIP__ -lamdhip64

$(OUT)/libcudart.so: runtime.cpp $(SOURCES) | $(OUT)
	$(BUILD) -DSTAND_IN_CUDA -ldl
$(OUT)/libcublasLt.so: blaslt.cpp $(OUT)/libcudart.so
	$(BUILD) -DSTAND_IN_CUDA -lcudart
$(OUT)/libnccl.so: rccl.cpp $(OUT)/libcudart.so
	$(BUILD) -DSTAND_IN_CUDA -lcudart

$(OUT)/libcuda.so.1: driver.cpp driver.exports runtime.cpp $(SOURCES) | $(OUT)
	$(BUILD) -DSTAND_IN_CUDA -Wl,--version-script=driver.exports -ldl

$(OUT):
	mkdir -p $@
