PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-services check bench drills install

demo: install
	@exec $(BIN)/refdesk demo $(ARGS)

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m 'not services' $(ARGS)

test-services: install
	$(BIN)/pytest -m services $(ARGS)

check: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ONLY) $(if $(DATA),--data '$(DATA)') $(ARGS)

drills: install
	@exec $(BIN)/python -m sandbox.drills $(ARGS)

# From another directory, because pyenv's python3 obeys .python-version here, and fails if that version is missing.
install:
	@python=$$(command -v $(PYTHON)) || { echo "$(PYTHON) was not found. Install Python 3." >&2; exit 1; }; \
	case $$python in /*) ;; *) python=$$PWD/$$python ;; esac; \
	cd / && "$$python" "$(CURDIR)/scripts/install.py"
