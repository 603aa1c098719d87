PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# uv, if you have it, installs the development packages in a quarter of pip's time.
PIP_DEV := $(if $(shell command -v uv),uv pip install --quiet --python $(BIN)/python,$(PIP) --no-compile)
SCANNER := $(wildcard megascale/_native/*.c megascale/_native/*.h)
FUZZ_SECONDS ?= 600
# `make bench KEEP=FOLDER` leaves its inputs there, about 4 GB, and reuses them the next time.
KEEPING := $(if $(KEEP),--keep "$(KEEP)")

.PHONY: demo test pytest lint bench bench-all fuzz

demo: .venv/.installed
	$(BIN)/megascale analyze sample_profiles/slow_link --out demo
	$(BIN)/megascale report sample_profiles/slow_link -o demo/report.html
	$(BIN)/haltdecode sample_logs/failed_job || test $$? = 1

# The linters use one core, so they run beside the tests.
test: .venv/.installed-dev
	$(MAKE) --jobs 2 --no-print-directory lint pytest

pytest: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal --durations=15

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# Speed beside XProf, xprof-rs and grep, and each command's growth. All run, even if one fails.
bench:
	$(MAKE) --keep-going --no-print-directory bench-speed bench-host_events bench-log-speed bench-growth

bench-speed: .venv/.installed-dev $(BIN)/xprof-rs
	$(BIN)/python -m benchmarks.profiles long-one-host long-12-hosts small query driver $(KEEPING)

$(BIN)/xprof-rs: | .venv/.installed-dev
	$(PIP) xprof-rs

bench-growth: .venv/.installed-dev
	$(BIN)/python -m benchmarks.growth $(KEEPING)

bench-log-speed: .venv/.installed-dev
	$(BIN)/python -m benchmarks.logs --only plain

# This takes hours. op_counts.py is left out, as it needs JAX and the dumps to check.
# The other three only serve other benchmarks.
NOT_RUN := $(patsubst %,benchmarks/%.py,op_counts slow_job driver kept)
BENCHMARKS := $(filter-out $(NOT_RUN),$(wildcard benchmarks/*.py))
bench-all:
	$(MAKE) --keep-going $(patsubst benchmarks/%.py,bench-%,$(BENCHMARKS))

bench-profiles: bench-speed
	$(BIN)/python -m benchmarks.profiles actions 12-hosts 256-hosts start-up $(KEEPING)

bench-%: .venv/.installed-dev
	$(BIN)/python -m benchmarks.$*

bench-estimates: .venv/.installed-dev
ifneq ($(wildcard ../shared/maxtext),)
	$(BIN)/python -m benchmarks.estimates
	$(BIN)/python -m benchmarks.estimates --speed
else
	@echo "benchmarks/estimates.py is skipped: it needs the dumps in ../shared/maxtext."
endif

bench-failures: .venv/.installed-dev build/broken_jobs/.made
	$(BIN)/python -m benchmarks.failures build/broken_jobs

# Real JAX jobs on this machine's CPUs, each with one worker broken. This takes most of an hour.
build/broken_jobs/.made: tools/break_a_job.py build/jax/.made
	rm -rf $(@D)
	build/jax/bin/python tools/break_a_job.py random $(@D) --jobs 100 --seed 1
	touch $@

bench-host_faults: .venv/.installed-dev build/jax/.made
	$(BIN)/python -m benchmarks.host_faults --python build/jax/bin/python

build/jax/.made:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet jax
	touch $@

# Needs clang with its sanitizers' runtime. An input that fails is left in build/.
# CFLAGS=-DMEGASCALE_NO_AVX2 fuzzes the scanner's loop as other CPUs run it.
fuzz:
	mkdir -p build/corpus
	for file in tests/released/megascale/shrunk_1/*.gz; do gzip -dc $$file > build/corpus/$${file##*/}; done
	echo '{"ph":"X","ts":1.5,"name":"a\"b","args":{"k":[1,{}],"l":"v"}}, {}]' > build/corpus/json
	printf '\42\130\10\0\20\5\30\7\42\4\10\1\30\5\42\4\10\2\30\7\42\104\10\11\52\100%064d' 0 > build/corpus/event
	clang $(CFLAGS) -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -o build/fuzz \
		fuzz/scanner_fuzz.c $(filter-out %_module.c,$(wildcard megascale/_native/*.c))
	build/fuzz -max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=5 -artifact_prefix=build/ build/corpus

.venv/.installed: pyproject.toml setup.py $(SCANNER)
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	$(BIN)/python -m compileall -q megascale haltdecode
	touch $@

# The development packages are large, and the tests import little of them. Python compiles that
# little on first use, which is much faster than having pip compile it all.
unexport PYTHONDONTWRITEBYTECODE
.venv/.installed-dev: pyproject.toml setup.py $(SCANNER)
	$(PYTHON) -m venv .venv
	$(PIP_DEV) -e '.[dev]'
	$(BIN)/python -m compileall -q megascale haltdecode
	touch $@ .venv/.installed
