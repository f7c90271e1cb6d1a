PREFIX ?= /usr/local
PORT ?= 6379
# The server that `run`, `test` and `demo` start. `scripts/server.sh valkey-9.1` prints the path of another.
SERVER ?= $(or $(CACHEASIDE_SERVER),$(shell command -v redis-server || command -v valkey-server || echo redis-server))

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
MODULE := $(TARGET)/release/libcacheaside.$(if $(filter Darwin,$(shell uname)),dylib,so)
FOLLOWER := $(or $(CACHEASIDE_FOLLOW),follower/target/release/cacheaside-follow)
SERVERS := redis-7.0 redis-7.2 redis-7.4 redis-8.8 valkey-8.1 valkey-9.1

export CACHEASIDE_SERVER := $(SERVER)
export CACHEASIDE_MODULE := $(MODULE)

.PHONY: build server run test test-servers test-clients lint demo bench chaos chaos-near chaos-buffer example install package clean
.PHONY: test-python test-java test-examples follower follow test-follower chaos-follower install-follower

build:
	@scripts/need.sh cc:build-essential libclang:libclang-dev
	cargo build --release --locked

server:
	@scripts/need.sh "$(SERVER):redis-server"

run: build server
	@mkdir -p .local/run
	@echo "Starting a server on 127.0.0.1:$(PORT). Connect with: redis-cli -p $(PORT). Port taken? make run PORT=6390"
	@(grep -v '^loadmodule' redis.conf.example; echo 'loadmodule "$(MODULE)"') > .local/run/redis.conf
	@"$(SERVER)" .local/run/redis.conf --port $(PORT) --dir .local/run

test: build server
	cargo test --locked

test-servers: build server
	@set -e; for name in $(SERVERS); do \
		echo "== $$name"; \
		server=$$(scripts/server.sh $$name); \
		CACHEASIDE_SERVER=$$server cargo test --locked --test server; \
	done

# One at a time, as the last two build the same jar.
test-clients:
	@$(MAKE) --no-print-directory --jobs=1 test-python test-java test-examples

test-python: build server
	clients/python/check

test-java: build server
	clients/java/check
	clients/java/differential/check

test-examples: build server
	examples/check
	examples/spring/check

lint:
	@scripts/need.sh c++:build-essential libclang:libclang-dev
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir $(TARGET) --all-targets -- -D warnings

demo: build server
	@benches/demo

bench: build server
	@env -u CACHEASIDE_SERVER benches/run $(ARGS)

chaos: build server
	@tests/chaos/run $(ARGS)

chaos-near: build server
	@tests/near/run $(ARGS)

chaos-buffer: build server
	@tests/buffer/run $(ARGS)

example: build server
	@examples/spring/run

install: build
	install -d "$(DESTDIR)$(PREFIX)/lib/redis/modules" "$(DESTDIR)$(PREFIX)/share/doc/cacheaside"
	install -m 755 "$(MODULE)" "$(DESTDIR)$(PREFIX)/lib/redis/modules/libcacheaside.so"
	install -m 644 README.md LICENSE redis.conf.example "$(DESTDIR)$(PREFIX)/share/doc/cacheaside"

follower:
	@scripts/need.sh cc:build-essential
	cargo build --release --locked --manifest-path follower/Cargo.toml --target-dir follower/target

follow: build server
	@follower/demo

test-follower: build server
	follower/check

chaos-follower: build server
	@follower/chaos/run $(ARGS)

install-follower: $(if $(CACHEASIDE_FOLLOW),,follower)
	install -d $(foreach dir,bin lib/systemd/system share/doc/cacheaside-follow,"$(DESTDIR)$(PREFIX)/$(dir)")
	install -s -m 755 "$(FOLLOWER)" "$(DESTDIR)$(PREFIX)/bin/cacheaside-follow"
	sed 's|/usr/local/|$(PREFIX)/|' packaging/cacheaside-follow.service > "$(DESTDIR)$(PREFIX)/lib/systemd/system/cacheaside-follow.service"
	install -m 644 LICENSE docs/follower.md docs/follower-databases.md follower/follow.toml.example monitoring/follower_alerts.yml \
		"$(DESTDIR)$(PREFIX)/share/doc/cacheaside-follow"

package: build
	@packaging/build $(ARGS)

clean:
	cargo clean
	rm -rf dist .local follower/target
