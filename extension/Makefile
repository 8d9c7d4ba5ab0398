# make install PG_CONFIG=/path/to/pg_config
#
# Needs cargo, libclang and PostgreSQL's server headers. DESTDIR stages the files for a package.

PG_CONFIG ?= pg_config
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
PROFILE ?= release

pg_config := $(shell command -v '$(PG_CONFIG)')
ifeq ($(pg_config),)
$(error $(PG_CONFIG) was not found: set PG_CONFIG to the path of PostgreSQL's pg_config)
endif

major := $(shell '$(pg_config)' --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/')
ifeq ($(filter 15 16 17 18 19,$(major)),)
$(error pg_elasticbuf has been checked against PostgreSQL 15 to 19 only, and $(pg_config) is version $(major))
endif

# pg_buildext runs make in another directory, and names this one as PGXS has it.
source_dir := $(or $(VPATH),$(CURDIR))
library_dir := $(DESTDIR)$(shell '$(pg_config)' --pkglibdir)
script_dir := $(DESTDIR)$(shell '$(pg_config)' --sharedir)/extension
header_dir := $(shell '$(pg_config)' --includedir-server)
built := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))/libpg_elasticbuf.so
where := --manifest-path '$(source_dir)/Cargo.toml' --target-dir '$(CARGO_TARGET_DIR)'
options := --locked --ignore-rust-version --features pg$(major) $(where)
version := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" '$(source_dir)/pg_elasticbuf.control')

export PGRX_PG_CONFIG_PATH := $(pg_config)
override BINDGEN_EXTRA_CLANG_ARGS += -idirafter '$(source_dir)/compat'
export BINDGEN_EXTRA_CLANG_ARGS

.PHONY: all install image-volume dist uninstall lint test clean

all:
	@test -f '$(header_dir)/postgres.h' || { \
	    echo "$(header_dir) has no server headers: install postgresql-server-dev-$(major) or its like" >&2; \
	    exit 1; }
	$(CARGO) build $(options) --profile $(PROFILE)

install: all
	install -d '$(library_dir)' '$(script_dir)'
	install -m 755 '$(built)' '$(library_dir)/pg_elasticbuf.so'
	install -m 644 '$(source_dir)/pg_elasticbuf.control' '$(source_dir)'/pg_elasticbuf--*.sql '$(script_dir)'

# The root of an image that CloudNativePG mounts beside PostgreSQL.
image-volume:
	@test -n '$(DESTDIR)' || { echo 'set DESTDIR to the directory to fill' >&2; exit 1; }
	@test $(major) -ge 18 || { echo 'an image volume needs PostgreSQL 18 or later' >&2; exit 1; }
	$(MAKE) install library_dir='$(DESTDIR)/lib' script_dir='$(DESTDIR)/share/extension'
	install -D -m 644 -t '$(DESTDIR)/licenses/pg_elasticbuf' '$(source_dir)'/../LICENSE-*

# PGXN wants META.json and a Makefile at the top, and the build needs the rest of the repository.
dist:
	git -C '$(source_dir)/..' archive --output='$(or $(DESTDIR),$(CURDIR))/pg_elasticbuf-$(version).zip' \
	    --prefix=pg_elasticbuf-$(version)/ --add-file=extension/META.json \
	    --add-file=extension/pgxn/Makefile HEAD

uninstall:
	rm -f '$(library_dir)/pg_elasticbuf.so' '$(script_dir)/pg_elasticbuf.control' '$(script_dir)'/pg_elasticbuf--*.sql

# Clippy runs as part of a build, because `cargo clippy` would go through every dependency again.
lint: export RUSTC_WORKSPACE_WRAPPER := clippy-driver
lint:
	$(CARGO) fmt --check
	$(CARGO) rustc $(options) --profile dev -- --deny warnings
	$(CARGO) rustc $(options) --profile test -- --deny warnings

# The unit tests. Those that start servers are in ../tests/extension.
test:
	$(CARGO) test $(options)

clean:
	$(CARGO) clean $(where)
