PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt
SMALL := packages/accelerator/pyproject.toml
EXTRAS ?=
SIDE_BY_SIDE ?= -n 2 --dist loadgroup --no-loadscope-reorder
# Images often set it. Each process of a test would then compile whatever no installer has.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run setup lint docs test newest-venv test-newest test-floors test-slow test-kernels test-clusters test-gpu gpu-wheels gpu-check bench

run: setup
	@$(BIN)/joinbench run $(ARGS)

setup: .venv/installed
	@$(if $(EXTRAS),$(INSTALL) -e '.[$(EXTRAS)]')

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e . --group dev
	@$(BIN)/python -m compileall -q src flows tasks
	@echo "Compiling the radix join's kernels"
	@$(BIN)/python -c 'import joinbench_accelerator.kernels.cpu.device'
	@touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry src flows tasks
	$(BIN)/deptry src/joinbench_accelerator --config $(SMALL)

docs: setup
	$(BIN)/python -m docs.generate
	$(BIN)/sphinx-build --fail-on-warning --quiet docs build/site
	@echo "Open build/site/index.html"

QUICK := $(SIDE_BY_SIDE) -m 'not slow and not clusters and not gpu and not kernels'

test: setup
	$(BIN)/pytest $(QUICK) $(ARGS)

NEWEST := .venv/newest
# What a newer library is most likely to break: its private names, the answers that the accelerator
# must match, a whole run, the store's migrations, and the readers of files.
FRAGILE := tests/internals tests/accelerator/internals tests/accelerator/dask/test_expressions.py \
	tests/accelerator/dask/test_as_dask.py tests/accelerator/radix/test_against_pandas.py \
	tests/accelerator/dask/test_on_workers.py::test_later_uses_of_a_merge_of_persisted_tables_get_dasks_answer \
	tests/flows/test_pipeline.py \
	tests/store/test_store.py::test_the_migrations_make_the_tables_that_the_code_expects \
	tests/releases/test_data.py::test_every_stored_value_survives_the_migrations \
	tests/workloads/files/test_parquet.py tests/workloads/files/test_csv.py

# What pip gives today, so it is resolved anew each time. Each Numba would discard the other's
# kernels from beside their source, so this one keeps them in its environment.
newest-venv test-newest: export NUMBA_CACHE_DIR := $(CURDIR)/$(NEWEST)/numba-cache
newest-venv: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(NEWEST)
	$(BIN)/uv pip install --quiet --python $(NEWEST)/bin/python --upgrade -e . --group dev
	@$(NEWEST)/bin/python -c 'import joinbench_accelerator.kernels.cpu.device'

test-newest: newest-venv
	$(NEWEST)/bin/pytest $(QUICK) $(FRAGILE) $(ARGS)

FLOORS := .venv/floors

# The oldest libraries that the accelerator admits, and none of the benchmark's.
$(FLOORS)/installed: $(SMALL) | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --resolution lowest-direct -r $(SMALL)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python pytest pytest-timeout
	@touch $@

# --confcutdir leaves out tests/conftest.py, which needs the benchmark's libraries.
test-floors: $(FLOORS)/installed
	PYTHONPATH=src $(FLOORS)/bin/pytest --confcutdir tests/accelerator \
		-m 'not slow and not gpu and not kernels' \
		$(addprefix tests/accelerator/, internals dask/test_expressions.py dask/test_habits.py \
		dask/test_as_dask.py::test_a_function_of_the_users_finds_a_keys_rows_together) $(ARGS)

test-slow: setup
	$(BIN)/pytest $(SIDE_BY_SIDE) -m 'slow and not gpu' $(ARGS)

test-slow: .venv/dask-cuda/installed .venv/bokeh/installed .venv/ucx/installed .venv/writers/installed

STANDIN := $(CURDIR)/tests/gpu/standin

# In processes of its own, because Dask never forgets a library that it has been taught.
test-kernels: setup .venv/cupy/installed .venv/rapids-source/installed
	PYTHONPATH=$(STANDIN) $(BIN)/pytest $(SIDE_BY_SIDE) -m 'gpu or kernels' \
		tests/gpu tests/internals tests/accelerator $(ARGS)

# The real CuPy, installed as a user installs it.
.venv/cupy/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python -c constraints.txt \
		-e '.[cupy-cu12]' --group real-cupy
	@touch $@

APART := dask-cuda bokeh ucx rapids-source writers
$(APART:%=.venv/%/installed): pyproject.toml | $(BIN)/uv
	$(INSTALL) --no-deps --target $(@D) --group $(notdir $(@D))
	@touch $@

# Neither uses .venv: PYTHON is the one that has CuPy.
gpu-wheels:
	@$(PYTHON) -m tests.gpu.gather_wheels $(ARGS)

gpu-check:
	@$(PYTHON) -m tests.gpu.check $(ARGS)

CUDA ?= 12

test-gpu: setup
	$(INSTALL) -e '.[gpu-cu$(CUDA)]'
	$(BIN)/pytest -m gpu $(ARGS)

.PHONY: environments testbeds test-kubernetes kubernetes-venv test-batch test-sge test-s3 test-network test-yarn

KUBE_VENV := .venv/kubernetes
KUBE_INSTALL := $(BIN)/uv pip install --quiet --python $(KUBE_VENV)/bin/python
FOR_CLUSTERS := dask-cuda ucx old-dask minio yarn kubernetes

# Each target installs what it needs. With these two, .ci/run does so early, beside other work.
environments: $(patsubst %,.venv/%/installed,floors cupy $(APART) $(FOR_CLUSTERS))

testbeds:
	tests/testbeds/kubernetes/with_kubernetes.sh
	tests/testbeds/slurm/install.sh
	tests/testbeds/yarn/install.sh

# Each has a network of its own, and spends much of its time waiting, so two run at once, the longest
# first. The network's tests judge what held a join back, so nothing runs beside them.
test-clusters: setup $(FOR_CLUSTERS:%=.venv/%/installed)
	$(MAKE) --jobs 2 --output-sync $(addprefix in-turn-,kubernetes batch yarn sge s3)
	$(MAKE) test-network

# Without prerequisites, so that make starts them in the order given.
in-turn-%:
	$(MAKE) --jobs 1 test-$*

test-kubernetes: kubernetes-venv
	tests/testbeds/kubernetes/with_kubernetes.sh $(KUBE_VENV) env STARTS=$(STARTS) \
		pytest tests/testbeds/kubernetes -m clusters --junitxml=build/clusters/kubernetes.xml $(ARGS)

kubernetes-venv: $(KUBE_VENV)/installed
	PYTHONPATH=$(STANDIN) $(KUBE_VENV)/bin/python -c 'import joinbench_accelerator.kernels.gpu.device'
	cp -r tests/gpu/standin/. $(KUBE_VENV)/cuda

# With the Python of the testbed's images, which is Debian 12's.
$(KUBE_VENV)/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python /usr/bin/python3.11 $(@D)
	$(KUBE_INSTALL) -c constraints.txt -e '.[kubernetes,postgres]' prefect-kubernetes pytest pytest-timeout
	$(KUBE_INSTALL) --compile-bytecode --no-deps --target $(@D)/cuda --group dask-cuda
	$(KUBE_INSTALL) --compile-bytecode --no-deps --target $(@D)/old-dask \
		dask==2026.7.0 distributed==2026.7.0
	@touch $@

test-batch: setup .venv/dask-cuda/installed .venv/old-dask/installed .venv/ucx/installed
	tests/testbeds/slurm/install.sh
	tests/testbeds/slurm/with_slurm.sh $(BIN)/pytest tests/testbeds/slurm -m clusters \
		--junitxml=build/clusters/batch.xml $(ARGS)

# For workers whose Dask is not the client's.
.venv/old-dask/installed: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --no-deps \
		--target $(@D) dask==2026.7.0 distributed==2026.7.0
	@touch $@

test-sge: setup .venv/dask-cuda/installed .venv/minio/installed
	tests/testbeds/sge/with_sge.sh $(BIN)/pytest tests/testbeds/sge -m clusters \
		--junitxml=build/clusters/sge.xml $(ARGS)

test-s3: setup .venv/minio/installed
	unshare --net sh -ec 'ip link set lo up; exec "$$@"' sh $(BIN)/pytest tests/testbeds/s3 \
		-m clusters --junitxml=build/clusters/s3.xml $(ARGS)

.venv/minio/installed: | $(BIN)/uv
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge \
		minio-server=2025.01.20.14.49.07
	@touch $@

test-network: setup .venv/ucx/installed
	TESTBED_NETWORK=$$(readlink /proc/self/ns/mnt) PYTHONPATH=$(CURDIR)/.venv/ucx \
		unshare --net --mount $(BIN)/pytest tests/testbeds/network -m clusters \
		--junitxml=build/clusters/network.xml $(ARGS)

test-yarn: setup .venv/dask-cuda/installed .venv/yarn/installed
	tests/testbeds/yarn/install.sh
	PYTHONPATH=$(CURDIR)/.venv/yarn tests/testbeds/yarn/with_yarn.sh $(BIN)/pytest tests/testbeds/yarn \
		-m clusters --junitxml=build/clusters/yarn.xml $(ARGS)

# Apart from the environment, so that a container can be started without it.
.venv/yarn/installed: tests/testbeds/yarn/requirements.txt | $(BIN)/uv
	$(INSTALL) --no-deps --target $(@D) -r $<
	@touch $@

bench: setup
	$(BIN)/python -m $(if $(filter gpu,$(ARGS)),benchmarks.gpu $(filter-out gpu,$(ARGS)),benchmarks.joins $(ARGS))
