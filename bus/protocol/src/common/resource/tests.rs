//! Tests of how resources are parsed, compared and indexed.

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn file(path: &str) -> Resource {
    format!("file:r/{path}").parse().unwrap()
}

#[test]
fn every_spelling_of_a_path_gives_one_key() {
    for spelling in ["src/db", "./src/db", "src//db/", "SRC/Db", "src/x/../db", "src\\db", "src/db/**", "src/db/**/**"]
    {
        assert_eq!(file(spelling).key(), "file:r/src/db", "{spelling}");
    }
    assert_eq!(file("cafe\u{301}.md"), file("CAF\u{c9}.md"));
    assert_eq!(file("Stra\u{df}e"), file("STRASSE"));
    assert_eq!(file("./src//README.md").short(), "src/README.md");
    assert_eq!(file(".").key(), "file:r/**");
    assert_eq!(file("conf.d/").key(), "file:r/conf.d/**");
    assert!(file("conf.d/").is_same(&file("conf.d")));
}

#[test]
fn bad_resources_are_refused_with_the_cause() {
    let braces = format!("file:r/{}", "{a,b}".repeat(6));
    let long = format!("port:{}", "1".repeat(1020));
    for (text, cause) in [
        ("src/db", "class:id"),
        ("port:", "class:id"),
        ("file:r", "<repository>/<path>"),
        ("file:r/../x", "out of the repository"),
        ("port:80\n80", "control character"),
        (&braces, "32 alternatives"),
        (&long, "1024 bytes"),
    ] {
        let error = text.parse::<Resource>().unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn overlap_is_what_a_person_expects() {
    for (left, right, expected) in [
        ("src", "src/db/a.rs", true),
        ("src/db", "src/dbx", false),
        ("src/*.rs", "src/a*", true),
        ("src/*.rs", "src/*.md", false),
        ("src/*.rs", "src/db/a.rs", false),
        ("**/*.rs", "**/*.md", false),
        ("**/*.rs", "README.md", false),
        ("**/*.rs", "src/db", true),
        ("**/*.rs", "conf.d/", true),
        ("conf.d", "conf.d/*.rs", true),
        ("*.d", "conf.d/a", true),
        ("src/*.{rs,md}", "src/a.md", true),
        ("src/*.{rs,md}", "src/a.py", false),
        ("src/[a-c].rs", "src/b.rs", true),
        ("src/[a-c].rs", "src/[!a-c].rs", false),
        ("app/[id]/page.tsx", "app/[id]", true),
        ("app/[id]/page.tsx", "app/[slug]/page.tsx", false),
        (".", "anything/at/all.txt", true),
    ] {
        assert_eq!(file(left).overlaps(&file(right)), expected, "{left} and {right}");
        assert_eq!(file(right).overlaps(&file(left)), expected, "{right} and {left}");
    }
    assert!(!file("a").overlaps(&"file:other/a".parse().unwrap()));

    let resource = |text: &str| text.parse::<Resource>().unwrap();
    assert!(resource("PORT:80").overlaps(&resource("port:80")));
    assert!(!resource("port:80").overlaps(&resource("port:8080")));
    assert!(!resource("db:a").overlaps(&resource("db:a/b")));
}

#[test]
fn a_lease_covers_only_what_is_inside_it() {
    for (held, wanted, expected) in [
        ("src", "src/a.rs", true),
        ("src", "src/*.rs", true),
        ("src/a.rs", "src", false),
        ("src/*.rs", "src/a.rs", true),
        ("src/*.rs", "src", false),
        ("src/*.rs", "src/*", false),
        ("**/*.rs", "src", false),
        ("app/**/*.tsx", "app/[id]/page.tsx", true),
        (".", "src/*.rs", true),
    ] {
        assert_eq!(file(held).covers(&file(wanted)), expected, "{held} over {wanted}");
    }
}

/// Every path of up to four segments that two generated patterns could have in common.
static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let names = ["a", "b", "aa", "ab", "ba", "bb"];
    let mut levels = vec![names.map(str::to_owned).to_vec()];
    for _ in 1..4 {
        let deeper = levels[levels.len() - 1].iter().flat_map(|path| names.map(|name| format!("{path}/{name}")));
        levels.push(deeper.collect());
    }
    levels.concat()
});

fn pattern() -> impl Strategy<Value = String> {
    let names = ["a", "b", "ab", "ba", "*", "a*", "*b", "?", "??", "[ab]", "[a-b]a", "{a,bb}", "{a*,b}"];
    let segment = prop_oneof![5 => prop::sample::select(names.to_vec()), 1 => Just("**")];
    prop::collection::vec(segment, 1..=3).prop_map(|segments| segments.join("/"))
}

/// Like [`pattern`], but any segment may also have an extension.
fn pattern_or_file() -> impl Strategy<Value = String> {
    let names =
        ["a", "*", "**", "a.x", "ba.x", "a.y", "*.x", "*a.x", "*.y", "a.?", "a.{x,y}", "{a,b}.x", "{a/,b}.x", ".x"];
    let with_files = prop::collection::vec(prop::sample::select(names.to_vec()), 1..=3);
    prop_oneof![pattern(), with_files.prop_map(|segments| segments.join("/"))]
}

/// The paths that `globset` matches with a pattern, and all the paths below them.
fn matched(pattern: &str) -> BTreeSet<&'static String> {
    let pattern = pattern.trim_end_matches("/**");
    let matcher = globset::GlobBuilder::new(pattern).literal_separator(true).build().unwrap().compile_matcher();
    let is_covered =
        |path: &&String| Path::new(path).ancestors().any(|ancestor| ancestor != "" && matcher.is_match(ancestor));
    PATHS.iter().filter(is_covered).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn two_globs_overlap_when_a_plain_matcher_finds_a_common_path(left in pattern(), right in pattern()) {
        prop_assert_eq!(file(&left).overlaps(&file(&right)), !matched(&left).is_disjoint(&matched(&right)));
        if file(&left).covers(&file(&right)) {
            prop_assert!(matched(&right).is_subset(&matched(&left)));
        }
    }

    #[test]
    fn the_index_finds_what_a_scan_finds(
        held in prop::collection::vec(pattern_or_file(), 0..60),
        wanted in prop::collection::vec(pattern_or_file(), 40),
    ) {
        let mut index = ResourceIndex::default();
        for (id, path) in held.iter().enumerate() {
            index.insert(&id, &[file(path)]);
        }

        let resources: Vec<_> = held.iter().map(|path| file(path)).collect();
        for wanted in wanted.iter().map(|path| [file(path)]) {
            let found: BTreeSet<usize> = index.overlapping(&wanted).map(|(id, _)| *id).collect();
            prop_assert_eq!(found, (0..held.len()).filter(|id| resources[*id].overlaps(&wanted[0])).collect());
        }

        for (id, path) in held.iter().enumerate() {
            index.remove(&id, &[file(path)]);
        }
        prop_assert_eq!(index, ResourceIndex::default());
    }

    #[test]
    fn a_resource_reads_back_as_itself(path in r"[aAß.é/\\*?\[\]{},!-]{0,14}") {
        if let Ok(resource) = format!("file:r/{path}").parse::<Resource>() {
            prop_assert_eq!(&serde_json::from_value::<Resource>(serde_json::json!(resource)).unwrap(), &resource);
            prop_assert!(resource.overlaps(&resource));
        }
    }
}
