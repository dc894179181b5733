# What CI runs
ci:
    .ci/run

test:
    cargo test

# Download the real charts, and run the tests that need them too
test-all:
    tests/corpus/fetch target/corpus
    ARGOBOOT_CORPUS=target/corpus cargo test -- --include-ignored --skip real_cert_manager --skip on_node

# This machine's archive, in target/archives
dist:
    cargo build --profile dist --locked
    dist/pack.sh "${CARGO_TARGET_DIR:-target}/dist/argoboot" "$(rustc --print host-tuple)" target/archives

demo:
    cargo run --example demo

# Sections: standard, render, other, sources, scale. All of them take about 40 minutes, and standard needs root
bench *sections:
    cargo bench --bench peers -- {{ sections }}

# Kill an install, an upgrade and an adoption after every one of their writes
kill-all:
    ARGOBOOT_EVERY_KILL=1 cargo test --test e2e survives_a_kill -- --nocapture

# Targets: template, yaml, archive. Needs cargo-fuzz and a nightly toolchain
fuzz target seconds="180":
    fuzz/seed
    cargo +nightly fuzz run --sanitizer none {{ target }} -- -max_total_time={{ seconds }} -timeout=20 -rss_limit_mb=4096

deny:
    cargo deny check
