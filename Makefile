GUESTS := $(notdir $(wildcard guest-examples/* tests/guests/*))
TOOLS := $(CURDIR)/.tools/bin
WITH_TOOLS := KUBEBUILDER_ASSETS="$(TOOLS)"
SOAK_MINUTES ?= 15

.PHONY: build demo test test-debian soak bench-isolation guests debug release tools

build: release guests

demo: debug guests tools
	@$(WITH_TOOLS) target/debug/trimtab-lab demo

test: debug guests tools
	$(WITH_TOOLS) cargo test --locked --workspace

# The tests that need Debian's registry and Prometheus.
test-debian: debug guests tools
	scripts/debian-tools.sh
	$(WITH_TOOLS) cargo test --locked --workspace --test e2e -- --ignored

# SEED=n repeats a run.
soak: debug release guests tools
	$(WITH_TOOLS) target/debug/trimtab-lab soak target/release/trimtab $(SOAK_MINUTES) $(SEED)

bench-isolation: debug release guests tools
	$(WITH_TOOLS) target/debug/trimtab-lab isolation target/release/trimtab

# With the test targets, so that `cargo test` builds nothing again.
debug:
	cargo build --locked --workspace --all-targets

release:
	cargo build --locked --release -p trimtab

guests:
	@python3 scripts/tools.py guest-rustc
	RUSTC="$(TOOLS)/guest-rustc" cargo build --locked --profile guest --target wasm32-unknown-unknown \
		--target-dir target/wasm $(addprefix -p ,$(GUESTS))
	@mkdir -p target/guests
	@for guest in $(GUESTS); do \
		cp "target/wasm/wasm32-unknown-unknown/guest/$$(echo $$guest | tr - _).wasm" "target/guests/$$guest.wasm" || exit; \
	done

tools:
	@python3 scripts/tools.py
