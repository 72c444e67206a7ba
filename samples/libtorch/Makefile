# Builds the sample against the torch of a Python environment: make PYTHON=path/to/python

PYTHON ?= python3
OUT ?= train
# With -g, a finding has a file and a line; without it, a function.
CXXFLAGS ?= -g1 -O1

$(OUT): train.cc
	$(CXX) $(CXXFLAGS) $(shell "$(PYTHON)" torch_flags.py --compile) -c $< -o $@.o
	$(CXX) $@.o $(LDFLAGS) $(shell "$(PYTHON)" torch_flags.py --link) -o $@
	$(RM) $@.o
