# The library itself is built by CMake, pip or cargo. This file is for trying and testing it.

BINDGEN_VERSION := 0.73.2
RDMA_CORE_NEW := 65.0
RDMA_CORE_OLD := 28.9
RELEASE_1_0 := 675990082206bd408ab1c29d9139333e00603eaf

# Tools that are slow to get are shared by all checkouts.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/flatverbs
BINDGEN_HOME := $(CACHE)/bindgen-$(BINDGEN_VERSION)
export FLATVERBS_RDMA_CORE_NEW := $(CACHE)/rdma-core-$(RDMA_CORE_NEW)
export FLATVERBS_RDMA_CORE_OLD := $(CACHE)/rdma-core-$(RDMA_CORE_OLD)
export FLATVERBS_ASYNC_RDMA_PEER := $(CACHE)/peers/debug/async-rdma-peer
export FLATVERBS_RELEASE_1_0 := $(CACHE)/release-$(RELEASE_1_0)

# The name of the demo's file is text, which neither make nor a shell may expand.
unexport FILE
demo: export DEMO_FILE := $(value FILE)

# Each target is a stage, which is timed and logged. Work that only computes yields to the tests.
stage = @PATH="$$PWD/build/venv/bin:$(BINDGEN_HOME)/bin:$$PATH" scripts/stage $@
compute = $(stage) nice

LINTS := lint-c lint-python lint-rust lint-shell
# The guest takes longest, so what it needs is built first, and the rest runs beside it.
FIRST := venv rdma-core build-peers tools build-c build-python build-rust build-release
SUITES := test-guest test-c test-python test-rust test-cards test-asan test-tsan test-fuzz test-install test-models test-frozen test-docs lint
COUNTS_LINES := 1
ifneq ($(filter-out soft0,$(FLATVERBS_DEVICE)),)
SUITES := test-device
COUNTS_LINES :=
endif

.PHONY: help demo test coverage bench lint format clean $(SUITES) $(LINTS) test-device test-install-all freeze \
	test-compatibility test-tsan-all system-packages venv tools bindgen rdma-core build-c build-asan build-tsan build-python build-rust \
	build-peers build-release build-demo build-bench docs test-quick

help: ## this list
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 20

demo: ## passes FILE=path through the examples in all three languages; needs no root
	@scripts/demo "$$DEMO_FILE"

docs: ## the manual and its reference, as a site in build/site
	$(compute) scripts/docs

test-quick: build-c build-python build-rust ## the core tests of all three languages on soft0, in about two minutes
	$(stage) scripts/suite quick

system-packages: ## installs the missing Debian packages of the tests, or of LIST=file, through sudo
	$(stage) scripts/setup packages $(or $(LIST),scripts/debian-packages.txt)

test: ## system-packages, and then everything below; with FLATVERBS_DEVICE=card, test-device alone
	@rm -rf build/stages build/coverage
	@start=$$(date +%s); \
	export COVERAGE=$(COUNTS_LINES); options='--no-print-directory --keep-going --jobs=2 --output-sync=target'; \
	$(MAKE) --no-print-directory system-packages && \
	$(MAKE) $$options $(FIRST) && $(MAKE) $$options $(FIRST:%=--old-file=%) $(SUITES); \
	status=$$?; \
	[ -z "$(COUNTS_LINES)" ] || $(MAKE) --no-print-directory coverage || status=1; \
	for name in $$(awk '$$2 == "FAILED" {print $$1}' build/stages/times); do \
		printf '\n==== %s FAILED; build/stages/%s.log ends:\n' $$name $$name; tail -n 90 build/stages/$$name.log; \
	done; \
	echo; cat build/stages/times; \
	printf '%-27s %4d s\n' 'all, two at a time' $$(($$(date +%s) - start)); \
	exit $$status

test-c: build-c rdma-core ## ctest on soft0
	$(stage) scripts/suite c build/dev -LE guest

test-python: need-programs tools build-c build-python build-rust build-peers build-release build-demo rdma-core ## pytest on soft0
	$(stage) scripts/suite python --numprocesses=2 --dist=loadgroup

test-rust: build-c build-rust ## cargo test on soft0
	$(stage) scripts/suite rust native

test-asan: build-asan build-python rdma-core ## ctest and the Hypothesis machine under ASan and UBSan
	$(stage) scripts/suite asan

test-tsan: build-tsan ## the threaded C tests under TSan
	$(stage) scripts/suite c build/tsan -L threads

test-fuzz: need-fuzz venv ## a short seeded run of each libFuzzer target
	$(compute) scripts/fuzz

test-install: need-install venv ## installs by pip, cargo and CMake, and runs a transfer with each
	$(compute) scripts/suite python tests/install -m 'not matrix'

test-models: tools build-python ## examples/models, on a small model with random weights
	$(compute) scripts/model-examples

test-frozen: need-frozen build-c build-python ## whether the ABI and the APIs are still those that were released
	$(compute) scripts/suite frozen

test-docs: docs venv ## whether the site has every public name
	$(compute) scripts/suite python tests/site

test-guest: need-guest need-programs build-c build-python build-rust build-peers build-release rdma-core ## all languages on Soft-RoCE and Soft-iWARP, in QEMU
	$(stage) scripts/suite guest

test-compatibility: need-guest build-c build-python build-release ## only the tests against release 1.0, which test-python and test-guest include
	$(stage) scripts/suite compatibility

test-device: need-programs build-c build-python build-rust build-peers build-release ## all languages on the card that FLATVERBS_DEVICE names
	$(stage) scripts/suite device any

.PHONY: test-iwarp test-ray test-real-model test-long

test-cards: need-cards build-c build-python build-rust rdma-core ## the vendors' providers, and level 2 on mlx5's
	$(stage) scripts/suite cards $(or $(CARDS),roce:new ib:old)

test-iwarp: need-guest build-c build-python build-rust build-release ## only Soft-iWARP, which test-guest includes
	$(stage) env SOFTROCE_PAIR=1 tests/testbed/softroce tests/testbed/with-siw scripts/suite iwarp

test-ray: tools build-python ## not in `make test`: the example of tensors between Ray's actors
	$(stage) scripts/ray-example

test-real-model: tools build-python ## not in `make test`: examples/models on distilgpt2, from Hugging Face
	$(stage) scripts/model-examples distilbert/distilgpt2

.PHONY: test-slow-cm lint-c-paths
lint-c-paths: build-c build-python ## not in `make test`: clang-tidy with its static analyser
	$(compute) scripts/lint c-paths

test-slow-cm: build-c ## not in `make test`: the case of soft0's rdma_cm that takes over a minute
	$(stage) env SLOW_CM_CASE=1 scripts/suite python tests/python/soft -k cases_of_rdma_cm

test-long: ## what is too slow for `make test`: test-cards with the other links and the system's rdma-core, test-ray, test-real-model, test-slow-cm, test-tsan-all, test-install-all and lint-c-paths
	@$(MAKE) --no-print-directory --keep-going CARDS='roce:old ib:new roce:system' \
		test-cards test-ray test-real-model test-slow-cm test-tsan-all test-install-all lint-c-paths

coverage: ## the lines that the last `make test` ran; fails under 90% of csrc/ or of python/
	$(stage) python tests/coverage/report.py build/coverage

bench: build-bench ## speed beside the peers; BENCH=--help lists the choices
	@build/venv/bin/python -m bench $(BENCH)

lint: $(LINTS) ## formatters, linters, the type checker, and whether the Rust bindings are current

lint-c: build-c build-python
lint-rust: need-rust bindgen
lint-shell: need-shell
$(LINTS): venv
	$(compute) scripts/lint $(@:lint-%=%)

format: venv ## rewrites the sources as the formatters want them
	$(compute) scripts/lint --fix

test-tsan-all: build-c build-tsan build-python ## not in `make test`: C, Rust and Python's threaded tests under TSan
	$(stage) scripts/suite tsan "$(CACHE)"

test-install-all: need-install venv ## not in `make test`: every way to install, on old and new toolchains
	@scripts/setup need tests/install/debian-packages.txt
	$(compute) scripts/suite python tests/install --timeout=1800

freeze: need-frozen build-c build-python ## records additions to the API; with FREEZE=--reset, breaks too
	$(compute) python tests/frozen/freeze.py $(or $(FREEZE),--accept)

clean: ## removes all that was built, but not the tools in ~/.cache/flatverbs
	rm -rf build target

# Names the system packages of one group that are missing, and installs none.
need-%:
	@scripts/setup need scripts/debian-packages.txt $*

venv:
	$(stage) scripts/setup venv build/venv scripts/requirements.txt

tools: venv
	$(stage) scripts/setup tools

bindgen: need-bindgen
	$(compute) scripts/setup bindgen "$(BINDGEN_HOME)" $(BINDGEN_VERSION)

rdma-core:
	$(stage) scripts/setup rdma-core "$(CACHE)" $(RDMA_CORE_NEW) $(RDMA_CORE_OLD)

build-c: need-c venv rdma-core
	$(compute) scripts/build c build/dev

build-asan: need-c venv rdma-core
	$(compute) scripts/build c build/asan address,undefined

build-tsan: need-c venv rdma-core
	$(compute) scripts/build c build/tsan thread

build-rust: need-rust
build-python build-rust: venv
	$(compute) scripts/build $(@:build-%=%)

build-peers: need-rust
	$(compute) scripts/build peers "$(CACHE)/peers"

build-release: venv
	$(compute) scripts/build release "$(FLATVERBS_RELEASE_1_0)" $(RELEASE_1_0)

build-demo:
	$(compute) scripts/demo

build-bench:
	$(compute) scripts/build-bench
