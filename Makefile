BIN := .venv/bin
XDIST_OPTIONS := --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Packages are installed without bytecode, so without its cache every process would compile its imports.
unexport PYTHONDONTWRITEBYTECODE

# Restrict ROS discovery to localhost, so that the demo and the tests cannot reach a vehicle.
demo gazebo test test-fast: export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
ifeq ($(ROS_DISTRO),humble)
demo gazebo test test-fast: export ROS_LOCALHOST_ONLY := 1
endif

# Two test workers saturate two cores, so disable BLAS threads, and stop glibc from unmapping each frame's memory.
test test-fast test-old-stack: export OPENBLAS_NUM_THREADS := 1
test test-fast test-old-stack: export OMP_NUM_THREADS := 1
test test-fast test-old-stack: export MALLOC_MMAP_THRESHOLD_ := 268435456
test test-fast test-old-stack: export MALLOC_TRIM_THRESHOLD_ := 536870912

.PHONY: setup demo gazebo jetson test test-fast test-old-stack lint lock reference

# PYTHON=PATH overrides the choice of interpreter.
setup:
	@python="$(or $(PYTHON),$$(tools/find_python.sh))" && "$$python" tools/setup_environment.py

demo: setup
	@if $(BIN)/python -c "import rclpy" 2>/dev/null; then \
	  exec $(BIN)/uav-follow run sim scenario:=walk use_sim_time:=true fps:=15 duration_s:=35 video:=out/demo.mp4; \
	else \
	  echo "ROS 2 is unavailable, so the demo runs in one process."; \
	  exec $(BIN)/uav-follow simulate walk --video out/demo.mp4; \
	fi

gazebo: setup
	@$(BIN)/python tools/setup_gazebo.py
	@exec $(BIN)/uav-follow run gazebo video:=out/gazebo.mp4

jetson:
	@tools/install_jetson.sh

# The console drops a command that is 1.5 s old, so its tests must not compete with a flight for the CPU.
# A browser step occasionally hangs for an unknown reason, so a test with a `TimeoutError` is rerun once.
test: lint
	$(BIN)/python -m pytest test/console --reruns 1 --only-rerun TimeoutError -raR
	$(BIN)/python -m pytest --ignore test/console $(XDIST_OPTIONS)

test-fast: setup
	$(BIN)/python -m pytest -m "not slow" $(XDIST_OPTIONS)

# The fast tier and the tracker, whose results depend most on the libraries, without its two longest tests.
# `OLD_STACK_TESTS=` runs every test.
OLD_STACK_TESTS := -k "not slow or (tracking and not nadir_view and not identical_people)"
test-old-stack: setup
	tools/setup_old_stack.sh
	PYTHONPATH="$(CURDIR)" .venv/old_stack/bin/python -m pytest -p no:cacheprovider --without-ros \
	  $(OLD_STACK_TESTS) $(XDIST_OPTIONS)

lock: setup
	tools/setup_old_stack.sh
	$(BIN)/python tools/write_locks.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

reference: setup
	$(BIN)/python tools/write_reference.py > docs/reference/parameters.md
