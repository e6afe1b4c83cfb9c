PYTHON ?= python3
DATA ?= ../shared/data
PREFIX ?= $(HOME)/.local
BIN := .venv/bin
# Two more than there are cores, since many tests wait for a process.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 2)
DAILY = $(PREFIX)/share/duoduo
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt
# An editable install copies the shipped defaults, so a change to them calls for another install.
INPUTS := pyproject.toml constraints.txt $(shell find kernel skills -type f)

# The message reaches the program through the environment, so neither make nor the shell expands it.
unexport M
export DUODUO_MESSAGE := $(value M)

.PHONY: run daily remove install lint test test-all bench

run: .venv/core
	@$(BIN)/duoduo chat $(if $(value M),-m "$$DUODUO_MESSAGE")

daily:
	$(PYTHON) -m venv "$(DAILY)"
	"$(DAILY)/bin/pip" install --quiet --constraint constraints.txt uv
	"$(DAILY)/bin/uv" pip install --quiet --compile-bytecode --python "$(DAILY)/bin/python" \
		--constraints constraints.txt --reinstall-package duoduo ".[mcp]"
	@mkdir -p "$(PREFIX)/bin"
	ln -sf "$(DAILY)/bin/duoduo" "$(PREFIX)/bin/duoduo"
	@test -e "$(PREFIX)/bin/inv" || ln -sf "$(DAILY)/bin/inv" "$(PREFIX)/bin/inv"
	@case ":$$PATH:" in *":$(PREFIX)/bin:"*) echo 'Installed. Run `duoduo`.';; \
		*) echo 'Installed. Add $(PREFIX)/bin to your PATH, and run `duoduo`.';; esac

remove:
	@for name in duoduo inv; do \
		test "$$(readlink "$(PREFIX)/bin/$$name")" != "$(DAILY)/bin/$$name" || rm "$(PREFIX)/bin/$$name"; done
	rm -rf "$(DAILY)"

install: .venv/full

lint: .venv/full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests start thousands of processes, and each would compile the source where Python saves none.
test: lint
	@$(BIN)/python -m compileall -q runtime channels perception
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n $(WORKERS) --dist worksteal -m "not heavy"

test-all: test
	$(BIN)/pytest -q -n 2 --dist worksteal -m heavy

bench: .venv/full
	@$(BIN)/python -m bench --data $(DATA) $(ONLY)

# Python 3.11 puts setuptools there, which slows every start, and Feishu's SDK loads it if it can.
$(BIN)/uv:
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt uv >&2
	@$(BIN)/uv pip uninstall --quiet --python $(BIN)/python setuptools

.venv/core: $(INPUTS) | $(BIN)/uv
	@$(INSTALL) --reinstall-package duoduo --editable .
	@touch $@

.venv/full: $(INPUTS) | $(BIN)/uv
	@$(INSTALL) --reinstall-package duoduo --editable . --requirements pyproject.toml --all-extras --group dev
	@touch .venv/core $@
