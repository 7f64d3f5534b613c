//! The limits on how many files a result adds, and on how large they are.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;

use super::paths::list_paths;
use crate::config::{self, SubmissionRules};

/// A file that a result adds, or makes larger than the limit.
pub(crate) struct SizedFile {
    pub path: String,
    pub bytes: u64,
    pub is_new: bool,
}

/// Files that are too many or too large.
pub(crate) struct Excess {
    pub paths: Vec<String>,
    pub problem: String,
}

/// Finds the files that break the limits on number and size. `deleted_count` files have gone, and make room for others.
pub(crate) fn find_excess(files: &[SizedFile], deleted_count: usize, rules: &SubmissionRules) -> Option<Excess> {
    let new_files: Vec<&SizedFile> = files.iter().filter(|file| file.is_new).collect();
    let too_large: Vec<&SizedFile> = files.iter().filter(|file| file.bytes > rules.max_file_bytes()).collect();
    let total_bytes: u64 =
        new_files.iter().filter(|file| file.bytes <= rules.max_file_bytes()).map(|file| file.bytes).sum();

    let mut paths: BTreeSet<&String> = too_large.iter().map(|file| &file.path).collect();
    let mut descriptions = Vec::new();
    let is_too_many = new_files.len().saturating_sub(deleted_count) > rules.max_new_files();
    if is_too_many || total_bytes > rules.max_total_bytes() {
        let bulk = find_bulk(&new_files);
        let limit = if is_too_many {
            format!("`max_new_files` is {}", rules.max_new_files())
        } else {
            format!("the limit is {}, five times `max_file_size`", format_size(rules.max_total_bytes()))
        };
        let count = new_files.len();
        let size = format_size(total_bytes);
        descriptions.push(format!("it adds {count} files of {size}, most of them in {} ({limit})", bulk.description));
        paths.extend(bulk.files.iter().map(|file| &file.path));
    }
    if !too_large.is_empty() {
        let sized: Vec<String> =
            too_large.iter().map(|file| format!("{} ({})", file.path, format_size(file.bytes))).collect();
        let limit = format_size(rules.max_file_bytes());
        descriptions.push(format!("it adds {}, and `max_file_size` is {limit}", list_paths(&sized)));
    }

    if descriptions.is_empty() {
        return None;
    }
    let problem = format!(
        "{}. Leave build output out, and have git ignore it. The Chief can raise the limits under [submissions] in {}",
        descriptions.join("; "),
        config::PATH
    );
    Some(Excess { paths: paths.into_iter().cloned().collect(), problem })
}

/// The folders that most of a mass of files are in.
struct Bulk<'a> {
    files: Vec<&'a SizedFile>,
    description: String,
}

fn find_bulk<'a>(files: &[&'a SizedFile]) -> Bulk<'a> {
    let mut by_folder: BTreeMap<&str, Vec<&SizedFile>> = BTreeMap::new();
    for file in files {
        let top_folder = file.path.find('/').map_or("./", |slash| &file.path[..=slash]);
        by_folder.entry(top_folder).or_default().push(file);
    }
    // A folder with a small share of both the files and the bytes is probably the real work.
    let total_bytes: u64 = files.iter().map(|file| file.bytes).sum();
    let shares = 2 * by_folder.len();
    let has_large_share = |group: &Vec<&SizedFile>| {
        let bytes: u64 = group.iter().map(|file| file.bytes).sum();
        group.len() * shares >= files.len() || (group.len() > 1 && bytes * shares as u64 > total_bytes)
    };
    by_folder.retain(|_, group| has_large_share(group));

    let folders: Vec<String> = by_folder.values().map(|group| common_folder(group)).collect();
    Bulk { description: list_paths(&folders), files: by_folder.into_values().flatten().collect() }
}

/// The deepest folder that holds all of these files.
fn common_folder(files: &[&SizedFile]) -> String {
    let first = &files[0].path;
    let mut folders = first.rmatch_indices('/').map(|(slash, _)| &first[..=slash]);
    folders.find(|folder| files.iter().all(|file| file.path.starts_with(folder))).unwrap_or("./").to_owned()
}

fn format_size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}
