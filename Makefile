RUST_GUESTS := $(notdir $(patsubst %/Cargo.toml,%,$(wildcard guest-examples/*/Cargo.toml tests/guests/*/Cargo.toml)))
SCRIPT_GUESTS := target/guests/note-python.wasm target/guests/note-js.wasm
TOOLS := $(CURDIR)/.tools/bin
WITH_TOOLS := KUBEBUILDER_ASSETS="$(TOOLS)"
SOAK_MINUTES ?= 15
ROUNDS ?= 3
DIST = trimtab-$(shell cargo pkgid -p trimtab | sed 's/.*[#@]//')-$(shell rustc --print host-tuple)

.PHONY: build demo test test-debian test-install soak bench bench-isolation dist guests rust-guests debug release tools

build: release
	@$(MAKE) --no-print-directory guests TRIMTAB=target/release/trimtab

demo: debug rust-guests
	@python3 scripts/tools.py etcd kube-apiserver kubectl
	@$(WITH_TOOLS) target/debug/trimtab-lab demo

test: debug tools
	@$(MAKE) --no-print-directory guests
	$(WITH_TOOLS) cargo test --locked --workspace
	cd guest-examples/note-python && python3 -B -m unittest
	cd guest-examples/note-js && node --test

# The tests that need Debian's registry and Prometheus.
test-debian: debug rust-guests tools
	scripts/debian-tools.sh
	$(WITH_TOOLS) cargo test --locked --workspace --test e2e -- --ignored

test-install: dist tools
	scripts/check-install.sh target/dist/$(DIST).tar.gz

# SEED=n repeats a run.
soak: debug release rust-guests tools
	$(WITH_TOOLS) target/debug/trimtab-lab soak target/release/trimtab $(SOAK_MINUTES) $(SEED)

# ONLY="trimtab tuned" picks contenders and parts; docs/performance.md names them.
bench: debug build tools
	cargo build --locked --release -p peers
	python3 -m venv .tools/kopf && .tools/kopf/bin/pip install --quiet 'kopf==1.45.*'
	$(WITH_TOOLS) target/debug/trimtab-lab bench $(ROUNDS) $(ONLY)

bench-isolation: debug release rust-guests tools
	$(WITH_TOOLS) target/debug/trimtab-lab isolation target/release/trimtab

dist: release rust-guests
	rm -rf target/dist && mkdir -p target/dist/$(DIST)
	cp -R target/release/trimtab target/guests/note.wasm README.md LICENSE docs deploy target/dist/$(DIST)
	tar -C target/dist -czf target/dist/$(DIST).tar.gz $(DIST)

# With the test targets, so that `cargo test` builds nothing again.
debug:
	cargo build --locked --workspace --all-targets

release:
	cargo build --locked --release -p trimtab

guests: rust-guests $(SCRIPT_GUESTS)

rust-guests:
	@python3 scripts/tools.py guest-rustc
	RUSTC="$(TOOLS)/guest-rustc" cargo build --locked --profile guest --target wasm32-unknown-unknown \
		--target-dir target/wasm $(addprefix -p ,$(RUST_GUESTS))
	@mkdir -p target/guests
	@for guest in $(RUST_GUESTS); do \
		cp "target/wasm/wasm32-unknown-unknown/guest/$$(echo $$guest | tr - _).wasm" "target/guests/$$guest.wasm" || exit; \
	done

TRIMTAB ?= target/debug/trimtab
target/guests/note-python.wasm: guest-examples/note-python/app.py $(wildcard languages/python/*.py)
target/guests/note-js.wasm: guest-examples/note-js/app.js $(wildcard languages/js/*.js)
$(SCRIPT_GUESTS): wit/controller.wit
	$(TRIMTAB) build guest-examples/$(basename $(@F)) --out $@ --cache-dir target/test-cache

tools:
	@python3 scripts/tools.py
