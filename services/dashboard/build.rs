//! `rust-embed` notices a changed file, but not a new one. This makes cargo watch the whole folder.

fn main() {
    println!("cargo::rerun-if-changed=page");
}
