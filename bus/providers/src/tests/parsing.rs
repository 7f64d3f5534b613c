//! Tests of finding JSON and code blocks in a reply, with examples and with seeded random text.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{CodeBlock, code_blocks, extract_json};

const SEED_COUNT: u64 = 2_000;
const PIECES: [&str; 16] =
    ["```", "~~~", "`", "json", "\n", "\r\n", " ", "\t", "{", "}", "[", "]", "\"", "\\", "é", "1"];

fn random_text(rng: &mut Rng) -> String {
    (0..rng.usize(..30)).map(|_| rng.choice(PIECES).unwrap()).collect()
}

/// At depth 0 it is always an array or an object.
fn random_json(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(if depth == 0 { 0..2 } else { 0..4 }) {
        0 | 1 if depth > 2 => random_text(rng).into(),
        0 => (0..rng.usize(..4)).map(|_| random_json(rng, depth + 1)).collect(),
        1 => (0..rng.usize(..4)).map(|_| (random_text(rng), random_json(rng, depth + 1))).collect(),
        2 => rng.i64(..).into(),
        _ => random_text(rng).into(),
    }
}

#[test]
fn json_is_found_where_models_put_it() {
    for (text, expected) in [
        (" 7 ", Some(json!(7))),
        ("```\n[1]\n```\n```JSON\n[2]\n```", Some(json!([2]))),
        ("As [1] says, {so}: {\"a\": \"}\"} [2]", Some(json!({ "a": "}" }))),
        ("Here: [{\"a\": 1}, {\"a\": 2}].", Some(json!([{ "a": 1 }, { "a": 2 }]))),
        ("{\"cut\": {\"a\": 1}, \"b\": ", None),
        (&"[".repeat(100_000), None),
        ("No.", None),
    ] {
        assert_eq!(extract_json(text), expected, "{text:.80}");
    }
}

#[test]
fn a_block_may_be_indented_or_cut_off_and_inline_code_is_none() {
    let block = |language: &str, code: &str, start_line, end_line| CodeBlock {
        language: language.to_owned(),
        code: code.to_owned(),
        start_line,
        end_line,
    };
    let text = "```a``` so\n  ```sh title\n   ls\n  ```\n~~~\ncut";
    assert_eq!(code_blocks(text), [block("sh", " ls", 2, 4), block("text", "cut", 5, 6)]);
}

#[test]
fn whatever_is_put_in_a_reply_comes_back_out() {
    for seed in 0..SEED_COUNT {
        let rng = &mut Rng::with_seed(seed);
        let value = random_json(rng, 0);
        let code = random_text(rng).replace('\r', "");
        let fence = "`".repeat(100);
        for text in [format!("{value}"), format!("So:\n```json\n{value:#}\n```\nDone."), format!("It is {value}, yes.")]
        {
            assert_eq!(extract_json(&text).as_ref(), Some(&value), "seed {seed}");
        }

        let text = format!("So:\n{fence}rust\n{code}\n{fence}\nDone.");
        let end_line = text.lines().count() - 1;
        let expected = CodeBlock { language: "rust".to_owned(), code, start_line: 2, end_line };
        assert_eq!(code_blocks(&text), [expected], "seed {seed}");
    }
}

#[test]
fn any_text_gives_blocks_in_order_and_no_panic() {
    for seed in 0..SEED_COUNT {
        let text = random_text(&mut Rng::with_seed(seed));
        // Whatever it finds, it must not panic.
        extract_json(&text);

        let mut previous_end = 0;
        for block in code_blocks(&text) {
            assert!(previous_end < block.start_line && block.start_line <= block.end_line, "seed {seed}");
            previous_end = block.end_line;
        }
        assert!(previous_end <= text.lines().count(), "seed {seed}");
    }
}
