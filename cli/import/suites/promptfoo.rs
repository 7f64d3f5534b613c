//! promptfoo's configuration: every prompt, with every provider, on every test. No code in it is ever run.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use crewbus_local::input::read_text;
use crewbus_protocol::{
    Code,
    conversation::Message,
    eval::{Assertion, AssertionClass, AssertionType, Case, MAX_CASE_BYTES, MAX_CASES},
    limits, sha256, shorten,
};
use minijinja::{Environment, value::Serde};
use serde_json::{Map, Value, json};

use super::{MAX_BYTES, Overrides, Suite, assertion, fault, said, sheet};
use crate::import::definitions::document::{Document, yaml};

type Vars = Map<String, Value>;
/// Why a case is skipped.
type Runnable<T> = Result<T, String>;

/// Steps of one template.
const FUEL: u64 = 50_000;
/// How far variables may refer to each other.
const DEPTH: usize = 3;
const CODE: [&str; 7] = ["js", "cjs", "mjs", "ts", "py", "rb", "sh"];
const DATA: [&str; 8] = ["txt", "md", "j2", "json", "jsonl", "yaml", "yml", "csv"];
/// By the start of an id; the first that fits counts.
const PROVIDERS: [(&str, &str); 8] = [
    ("openai:chat:", "openai"),
    ("openai:responses:", "codex"),
    ("anthropic:messages:", "claude"),
    ("anthropic:", "claude"),
    ("ollama:chat:", "ollama"),
    ("ollama:completion:", "ollama"),
    ("alibaba:", "qwen"),
    ("dashscope:", "qwen"),
];
/// Only the bus's own settings say where a key is sent.
const ADDRESSES: [&str; 7] = ["apiBaseUrl", "apiHost", "baseUrl", "url", "apiKey", "apiKeyEnvar", "headers"];
const NOT_READ: [&str; 5] = ["scenarios", "extensions", "redteam", "env", "nunjucksFilters"];

struct Reader<'a> {
    folder: &'a Path,
    templates: Environment<'static>,
}

/// A list, or its one item alone.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(all) => all,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn ending(name: &str) -> String {
    name.rsplit('.').next().unwrap_or_default().split(':').next().unwrap_or_default().to_lowercase()
}

/// For prompts and tests, a path may go without its `file://`.
fn as_file(value: &Value) -> Value {
    let is_path = |text: &&str| {
        text.contains('.')
            && !text.contains([' ', '{'])
            && !text.contains("://")
            && CODE.iter().chain(&DATA).any(|own| *own == ending(text))
    };
    value.as_str().filter(is_path).map_or_else(|| value.clone(), |path| json!(format!("file://{path}")))
}

fn provider(entry: &Value) -> Runnable<(String, Vars)> {
    let id = entry.as_str().or(entry["id"].as_str()).ok_or("its provider has no id")?;
    let config = entry["config"].as_object().cloned().unwrap_or_default();
    if let Some(key) = ADDRESSES.iter().find(|key| config.contains_key(**key)) {
        return Err(format!("{id} has {key}, which belongs in providers.toml; then use --provider"));
    }
    if !entry["transform"].is_null() {
        return Err("its provider has a transform, which is JavaScript".to_owned());
    }
    let known = PROVIDERS.iter().find_map(|(start, ours)| Some(format!("{ours}:{}", id.strip_prefix(start)?)));
    Ok((known.unwrap_or(id.to_owned()), config))
}

/// A list of texts makes a test for each.
fn combinations(vars: Vars, expands: bool) -> Result<Vec<Vars>> {
    let mut all = vec![vars.clone()];
    for (name, choices) in vars.iter().filter(|(_, value)| expands && value[0].is_string()) {
        ensure!(all.len() * items(choices).len() <= MAX_CASES, "its lists of variables make over {MAX_CASES} cases");
        let with =
            |vars: &Vars, choice: &Value| vars.clone().into_iter().chain([(name.clone(), choice.clone())]).collect();
        all = all.iter().flat_map(|vars| items(choices).iter().map(|choice| with(vars, choice))).collect();
    }
    Ok(all)
}

impl Reader<'_> {
    /// What a `file://` reference holds. Any other value, or one that names code, is itself.
    fn follow(&self, value: &Value) -> Result<Value> {
        let name = value.as_str().and_then(|text| text.strip_prefix("file://"));
        let Some(name) = name.filter(|name| !CODE.contains(&ending(name).as_str())) else { return Ok(value.clone()) };
        ensure!(!name.contains('*'), "{name} is a pattern; list its files one by one");
        let path = self.folder.join(name.replace('\\', "/"));
        let (text, file) = (read_text(&path, MAX_BYTES)?.replace("\r\n", "\n"), path.display().to_string());
        Ok(match ending(name).as_str() {
            "yaml" | "yml" | "json" => yaml(&text, &file)?,
            "jsonl" => text
                .lines()
                .filter(|line| !line.trim().is_empty())
                .map(|line| yaml(line, &file))
                .collect::<Result<_, _>>()?,
            _ => text.trim().into(),
        })
    }

    /// A list whose items may be files of further items.
    fn gather(&self, value: &Value) -> Result<Vec<Value>> {
        let read =
            |item: &Value| match (item.as_str().filter(|name| ending(name) == "csv"), self.follow(&as_file(item))?) {
                (Some(name), Value::String(text)) => {
                    Ok(sheet::tests(&text, name.trim_start_matches("file://"))?.into())
                }
                (_, other) => Ok(other),
            };
        let followed = items(value).iter().map(read).collect::<Result<Vec<Value>>>()?;
        Ok(followed.iter().flat_map(items).cloned().collect())
    }

    /// Each is a text, or a list of messages.
    fn prompts(&self, value: &Value) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for entry in items(value) {
            let source = [&entry["raw"], &entry["id"]].into_iter().find(|own| own.is_string()).unwrap_or(entry);
            let source = &as_file(source);
            let is_list = source.as_str().is_some_and(|name| name.starts_with("file://") && ending(name) == "txt");
            match self.follow(source)? {
                Value::String(text) if is_list => all.extend(text.split("\n---\n").map(|one| json!(one.trim()))),
                Value::String(text) if serde_json::from_str::<Vec<Message>>(&text).is_ok() => {
                    all.push(serde_json::from_str(&text)?)
                }
                other => all.push(other),
            }
        }
        Ok(all)
    }

    fn render(&self, value: &Value, vars: &Vars) -> Runnable<Value> {
        match value {
            Value::String(text) if text.starts_with("file://") => Err(format!("{text} is code")),
            Value::String(text) if text.contains("{{") || text.contains("{%") => {
                let longest = vars.values().filter_map(Value::as_str).map(str::len).max().unwrap_or(0);
                if text.matches("{{").count() * longest > 100 * MAX_CASE_BYTES {
                    return Err("its template would grow too large".to_owned());
                }
                Ok(self
                    .templates
                    .render_str(text, Serde(vars))
                    .map_err(|error| {
                        format!("its template cannot be filled from {:?}: {error}", Vec::from_iter(vars.keys()))
                    })?
                    .into())
            }
            Value::Array(all) => all.iter().map(|item| self.render(item, vars)).collect(),
            Value::Object(all) => all.iter().map(|(key, item)| Ok((key.clone(), self.render(item, vars)?))).collect(),
            other => Ok(other.clone()),
        }
    }

    /// In promptfoo any failure fails the run, so here each blocks.
    fn assertions(&self, entries: &[Value], vars: &Vars, judge: &Value) -> Result<Vec<Assertion>> {
        let mut all = Vec::new();
        for entry in entries {
            let kind = entry["type"].as_str().unwrap_or("an assertion with no type").trim().to_lowercase();
            if kind == "assert-set" && entry["threshold"].is_null() {
                all.extend(self.assertions(items(&entry["assert"]), vars, judge)?);
                continue;
            }
            let test =
                kind.trim_start_matches("not-").parse::<AssertionType>().ok().filter(|_| entry["transform"].is_null());
            let value = test
                .map(|_| self.follow(&entry["value"]))
                .transpose()?
                .and_then(|value| self.render(&value, vars).ok());
            let mut one = test.zip(value).map_or_else(
                || assertion(AssertionType::Unsupported, json!(kind)),
                |(test, value)| assertion(test, value),
            );
            (one.not, one.threshold, one.weight) =
                (kind.starts_with("not-"), entry["threshold"].as_f64(), entry["weight"].as_f64());
            if one.r#type.class() == AssertionClass::Judge {
                one.judge = [&entry["provider"], judge]
                    .into_iter()
                    .find_map(|entry| provider(entry).ok())
                    .map(|(name, _)| name);
            }
            // One of no weight only measures.
            if one.weight != Some(0.0) {
                all.push(if fault(&one).is_some() {
                    assertion(AssertionType::Unsupported, json!(format!("an empty {kind}")))
                } else {
                    Assertion { safety: true, ..one }
                });
            }
        }
        Ok(all)
    }

    fn messages(&self, prompt: &Value, vars: &Vars, options: &Value) -> Runnable<Vec<Message>> {
        if ["transform", "transformVars", "postprocess"].iter().any(|key| !options[key].is_null()) {
            return Err("it has a transform, which is JavaScript".to_owned());
        }
        if let Some(code) = vars.values().filter_map(Value::as_str).find(|text| text.starts_with("file://")) {
            return Err(format!("{code} is code"));
        }
        let [prefix, suffix] = ["prefix", "suffix"].map(|key| options[key].as_str().unwrap_or_default());
        match self.render(prompt, vars)? {
            Value::String(text) => Ok(vec![said(format!("{prefix}{text}{suffix}"))]),
            chat => serde_json::from_value(chat)
                .map_err(|_| "its prompt is neither a text nor a list of text messages".to_owned()),
        }
    }

    fn filled(&self, mut vars: Vars) -> Result<Vars> {
        for value in vars.values_mut() {
            *value = self.follow(value)?;
        }
        for _ in 0..DEPTH {
            vars = vars
                .iter()
                .map(|(name, value)| (name.clone(), self.render(value, &vars).unwrap_or_else(|_| value.clone())))
                .collect();
        }
        Ok(vars)
    }

    fn cases(&self, config: &Value, overrides: &Overrides) -> Result<Vec<Case>> {
        let (prompts, usual) = (self.prompts(&config["prompts"])?, self.follow(&config["defaultTest"])?);
        let providers = overrides
            .provider
            .as_ref()
            .map_or_else(|| self.gather(&config["providers"]), |name| Ok(vec![json!(name)]))?;
        let tests = Some(self.gather(&config["tests"])?).filter(|all| !all.is_empty()).unwrap_or(vec![json!({})]);
        let (mut cases, mut bytes) = (Vec::new(), 0);
        for test in &tests {
            ensure!(
                test.is_object(),
                "the test {test} cannot be read; write it out, or name a YAML, JSON or CSV file with file://"
            );
            let merged = |key: &str| -> Result<Vars> {
                Ok([self.follow(&usual[key])?, self.follow(&test[key])?]
                    .iter()
                    .filter_map(Value::as_object)
                    .flatten()
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect())
            };
            let (options, entries) =
                (Value::from(merged("options")?), [items(&usual["assert"]), items(&test["assert"])].concat());
            for vars in combinations(merged("vars")?, options["disableVarExpansion"] != true)? {
                let vars = self.filled(vars)?;
                let mut assertions = self.assertions(&entries, &vars, &options["provider"])?;
                for one in assertions.iter_mut().filter(|one| one.r#type.class() == AssertionClass::Judge) {
                    one.judge = overrides.judge.clone().or(one.judge.take());
                }
                // With a threshold, the mean alone decides.
                let threshold = test["threshold"].as_f64().or(usual["threshold"].as_f64());
                for one in assertions.iter_mut().filter(|_| threshold.is_some()) {
                    (one.safety, one.critical) = (false, Some(0.0));
                }
                let title = test["description"].as_str().or(vars.values().find_map(Value::as_str)).unwrap_or("test");
                for ((number, prompt), entry) in
                    prompts.iter().enumerate().flat_map(|prompt| providers.iter().map(move |entry| (prompt, entry)))
                {
                    let entry = if test["provider"].is_null() || overrides.provider.is_some() {
                        entry
                    } else {
                        &test["provider"]
                    };
                    // It stays the same when tests are added or moved, so that a regression is one of this case.
                    let eval_id = format!(
                        "{} #{:.6}",
                        shorten(title.lines().next().unwrap_or_default(), 50),
                        sha256(json!([vars, entries, number, entry]).to_string())
                    );
                    let mut case = Case { eval_id, assertions: assertions.clone(), threshold, ..Case::default() };
                    match provider(entry).and_then(|provider| Ok((provider, self.messages(prompt, &vars, &options)?))) {
                        Ok((provider, messages)) => {
                            ((case.provider, case.parameters), case.messages) = (provider, messages)
                        }
                        Err(why) => case.skip = Some(shorten(&why, 300)),
                    }
                    bytes += json!(case).to_string().len();
                    if cases.len() == MAX_CASES || bytes > MAX_BYTES {
                        bail!(Code::TooLarge.because(format!(
                            "it makes over {MAX_CASES} cases or {} MiB; split it",
                            MAX_BYTES / limits::MIB
                        )));
                    }
                    cases.push(case);
                }
            }
        }
        Ok(cases)
    }
}

pub fn read(document: &Document, path: &Path, overrides: &Overrides) -> Result<Suite> {
    let mut reader = Reader { folder: path.parent().unwrap_or(path), templates: Environment::new() };
    reader.templates.set_undefined_behavior(minijinja::UndefinedBehavior::SemiStrict);
    reader.templates.set_fuel(Some(FUEL));
    let cases =
        anyhow::Context::context(reader.cases(&document.fields.clone().into(), overrides), document.file.clone())?;
    let warnings =
        NOT_READ.iter().filter(|key| document.has(key)).map(|key| format!("its {key} are left out")).collect();
    Ok(Suite { cases, is_foreign: true, warnings, ..Suite::default() })
}
