//! Tests of `providers.toml`, and of the probes that report on each provider.

use serde_json::json;

use super::{
    server::{MockServer, http_response},
    *,
};

#[tokio::test]
async fn a_settings_error_names_its_line_and_never_quotes_a_value() {
    for (settings, expected) in [
        ("[a]\n\napi_key = 'KEY'", "line 3: unknown field `api_key`"),
        ("[a]\nkey_variable = 'KEY'", "line 2: key_variable is a variable's name"),
        ("[a]\nformat = 'KEY'", "line 2: expected one of `chat`"),
        ("[a]\ncommand = 'KEY'", "line 2: expected a sequence"),
        ("[a]\nbase_url = 'http://me:KEY@127.0.0.1'", "line 2: base_url must hold no user"),
        ("[a]\nbase_url = 'KEY'", "line 2: base_url must be an address"),
        ("[a]\nmodel = KEY", "line 2: "),
        ("key = 'KEY'", "line 1: expected a table"),
        ("\n[a]", "line 2: [a] needs a base_url or a command"),
        ("[a]\ncommand = []", "line 1: [a] has an empty command"),
        ("[a]\nformat = 'gemini'", "line 1: [a] needs a command"),
        ("[claude]\ndefault = true\n[openai]\ndefault = true", "line 3: two providers have default = true"),
        ("['a:b']\ncommand = ['x']", "line 1: a provider's name"),
    ] {
        let message = Fixture::new(&settings.replace("KEY", KEY), &[]).ask("a").await.unwrap_err().message;
        assert!(message.contains(expected), "{settings}: {message}");
        assert!(!message.contains(KEY), "{settings}: {message}");
    }
}

#[tokio::test]
async fn the_file_may_be_absent_is_read_again_and_wins_over_a_variable() {
    let answer = |text: &str| [http_response(200, &[], json!({ "choices": [{ "message": { "content": text } }] }))];
    let first = MockServer::start(answer("first")).await;
    let second = MockServer::start(answer("second")).await;
    let fixture = Fixture::new("", &[("OPENAI_BASE_URL", &format!("{}/v1/", first.url))]);
    fs::remove_file(fixture.directory.path().join("providers.toml")).unwrap();
    for (name, expected) in [
        ("nobody", "there is no provider nobody"),
        ("openai", "say openai:MODEL"),
        ("claude:m", "ANTHROPIC_API_KEY is not set"),
        ("gemini", "GEMINI_COMMAND"),
    ] {
        let failure = fixture.ask(name).await.unwrap_err();
        assert_eq!(failure.kind, crate::FailureKind::Missing, "{failure:?}");
        assert!(failure.message.contains(expected), "{failure:?}");
    }

    fixture.write("providers.toml", "[openai]\nmodel = 'm'");
    assert_eq!(summarize(&fixture.ask("openai").await), "first");
    assert!(first.requests()[0].head.starts_with("post /v1/chat/completions "));

    fixture.write("providers.toml", &format!("[openai]\nmodel = 'm'\nbase_url = '{}'", second.url));
    assert_eq!(summarize(&fixture.ask("openai").await), "second");
}

#[tokio::test]
async fn the_file_is_read_as_windows_saves_it_and_another_encoding_is_named() {
    let text = "\u{feff}[say]\r\ncommand = ['/bin/sh', '-c', 'while read -r _; do :; done; echo caf\u{e9}']\r\n";
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = b"[say]\ncommand = ['echo', 'caf\xe9']".to_vec();
    for (bytes, expected) in [(text.into(), "caf\u{e9}"), (utf16, "caf\u{e9}"), (latin1, "save the file as UTF-8")] {
        let fixture = Fixture::new("", &[]);
        fs::write(fixture.directory.path().join("providers.toml"), bytes).unwrap();
        let outcome = fixture.ask("say").await.map_or_else(|failure| failure.message, |response| response.content);
        assert!(outcome.contains(expected), "{outcome}");
    }
}

#[tokio::test]
async fn every_provider_has_a_status_though_one_hangs() {
    let silent = MockServer::start([]).await;
    let up = MockServer::start([http_response(404, &[], "")]).await;
    let locked = MockServer::start([http_response(401, &[], "")]).await;
    let settings = format!("[up]\nbase_url = '{}'\n[locked]\nbase_url = '{}'", up.url, locked.url);
    let variables = [
        ("OLLAMA_HOST", silent.url.trim_start_matches("http://")),
        ("DEEPSEEK_API_KEY", KEY),
        ("GEMINI_COMMAND", "/bin/sh -e"),
        ("HERMES_COMMAND", "/bin/sh"),
        ("DASHSCOPE_BASE_URL", "nonsense"),
    ];

    let probes = Fixture::new(&settings, &variables).providers.probe_all().await.unwrap();
    let found = Vec::from_iter(probes.iter().map(|probe| format!("{} {} {}", probe.name, probe.kind, probe.status)));
    for expected in [
        "ollama local unreachable",
        "up local operative",
        "locked local key_missing",
        "deepseek api operative",
        "claude api key_missing",
        "qwen api unavailable",
        "gemini cli operative",
        "hermes cli unavailable",
        "jules cli unavailable",
    ] {
        assert!(found.iter().any(|line| line == expected), "{expected}: {probes:#?}");
    }
    assert_eq!(probes.len(), 18);
    assert!(!format!("{probes:?}").contains(&KEY[..4]));
}
