//! Generates `schemas/` and `subjects.md` from the types, and tests that the committed files match.

mod schemas;
mod subjects;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    ServiceName, schema,
    verb::{ServiceRequest, VerbSpec},
};

const UPDATE_COMMAND: &str = "UPDATE=1 cargo test -p crewbus-protocol generated";

/// What one service publishes.
struct ServiceApi {
    name: ServiceName,
    verbs: &'static [&'static VerbSpec],
    events_schema: Option<Value>,
}

/// Declares `services()` from the table of services.
macro_rules! declare_services {
    ($(
        $variant:ident = $name:literal
        $(, requests: $module:ident::$requests:ident $(, events: $events_module:ident::$events:ident)?)?;
    )+) => {
        /// Every service that has verbs.
        fn services() -> Vec<ServiceApi> {
            vec![$($(ServiceApi {
                name: ServiceName::$variant,
                verbs: crate::$module::$requests::specs(),
                events_schema: declare_services!(@schema_of $(crate::$events_module::$events)?),
            },)?)+]
        }
    };
    (@schema_of $events:ty) => { Some(schema::of::<$events>()) };
    (@schema_of) => { None };
}

with_services!(declare_services);

/// The text of every generated file, by its path from the repository's root.
fn generated_files() -> BTreeMap<String, String> {
    let services = services();
    let mut files = BTreeMap::new();
    for (path, schema) in schemas::all(&services) {
        files.insert(path, format!("{schema:#}\n"));
    }
    files.insert("subjects.md".to_owned(), subjects::page(&services));
    files
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files
}

#[test]
fn the_generated_files_are_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let should_update = std::env::var_os("UPDATE").is_some();
    let files = generated_files();

    for (name, text) in &files {
        let path = root.join(name);
        // An unchanged file is not written again, since that would rebuild every crate.
        if fs::read_to_string(&path).is_ok_and(|committed| committed == *text) {
            continue;
        }
        assert!(should_update, "{name} has drifted; run {UPDATE_COMMAND}");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
    }

    for path in files_under(&root.join("schemas")) {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if files.contains_key(name) {
            continue;
        }
        assert!(should_update, "{name} is no longer generated; run {UPDATE_COMMAND}");
        fs::remove_file(&path).unwrap();
    }
}

#[test]
fn each_verb_is_listed_and_filed_under_its_own_service() {
    for service in services() {
        for spec in service.verbs {
            assert_eq!(spec.service, service.name);
            if spec.custom_subject.is_none() {
                assert_eq!(spec.schema_source.request_file, format!("schemas/{}/{}.json", spec.service, spec.verb));
            }
        }
    }
}
