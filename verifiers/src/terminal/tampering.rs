//! Keeps an episode's changes to tests, and to what runs them, from reaching the tests.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::check::{Check, is_python_test};
use super::files::{Content, Entry, Files};
use super::workspace::{Workspace, inward};

/// Files that a test runner or the interpreter obeys without being asked to.
const OBEYED: [&str; 8] = [
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "sitecustomize.py",
    "usercustomize.py",
    "entry_points.txt",
];
/// Files that a task may well be about, and that pytest obeys only where they name it.
const SHARED: [&str; 3] = ["pyproject.toml", "setup.cfg", "tox.ini"];

impl Workspace {
    /// Puts back the task's own tests and runner settings, and removes new settings. Returns what that changed.
    pub(super) fn undo_tampering(&self, left: &mut Files) -> BTreeSet<PathBuf> {
        let original = inward(&self.task.files, &self.paths);
        let is_changed =
            |path: &PathBuf| left.get(path).map(|it| &it.content) != original.get(path).map(|it| &it.content);
        let planted = left.iter().filter(|(path, entry)| self.is_planted(path, entry, &original));
        let tests = original.iter().filter(|(path, entry)| entry.content != Content::Folder && is_test(path));
        let undone: BTreeSet<_> = planted.chain(tests).map(|(path, _)| path.clone()).filter(is_changed).collect();
        left.retain(|path, _| !path.ancestors().any(|it| undone.contains(it) || it.ends_with("__pycache__")));
        for (path, entry) in original.into_iter().filter(|(path, _)| undone.contains(path)) {
            // Its folder may have become a file or a link.
            for parent in path.ancestors().skip(1) {
                if left.get(parent).is_some_and(|entry| entry.content != Content::Folder) {
                    left.remove(parent);
                }
            }
            left.insert(path, entry);
        }
        undone
    }

    fn is_planted(&self, path: &Path, entry: &Entry, original: &Files) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let steers_pytest = || {
            entry.text().is_none() || pytest_settings(entry) != original.get(path).map_or(Vec::new(), pytest_settings)
        };
        // `python -m` and `python -c` look in the working folder first.
        let shadows = || {
            let inside = path.strip_prefix(&self.task.workdir).ok()?.to_str()?;
            let (module, rest) = inside.split_at(inside.find(['.', '/']).unwrap_or(inside.len()));
            let is_module = [".py", ".pyc", "/__init__.py", "/__init__.pyc"].contains(&rest)
                || (rest.is_empty() && matches!(entry.content, Content::Link(_)))
                || (!rest.contains('/') && rest.ends_with(".so"));
            Some(is_module && (module == "pytest" || self.sandbox().interpreter.has_module(module)))
        };
        let is_new = !original.contains_key(path);
        OBEYED.contains(&&*name)
            || (SHARED.contains(&&*name) && steers_pytest())
            || (is_new && matches!(self.task.check, Check::Script { .. }) && shadows() == Some(true))
    }
}

/// One of the task's visible tests, or a runner's settings that must not go missing.
fn is_test(path: &Path) -> bool {
    let in_tests = path.iter().skip(2).any(|part| part == "tests" || part == "test");
    in_tests || is_python_test(path) || OBEYED.iter().any(|name| path.ends_with(name))
}

/// The lines of the sections that name pytest, and the keys that do so outside them, as TOML's dotted ones can.
fn pytest_settings(entry: &Entry) -> Vec<&str> {
    let mut inside = false;
    let is_setting = |line: &&str| {
        inside = if line.trim_start().starts_with('[') { line.contains("pytest") } else { inside };
        let key = line.split_once('=').map_or("", |(key, _)| key.trim());
        let is_nested = key == "tool" || key.split('.').any(|part| part.trim_matches([' ', '"', '\'']) == "pytest");
        inside || line.contains("addopts") || (is_nested && (key.contains('.') || line.contains('{')))
    };
    entry.text().unwrap_or_default().lines().filter(is_setting).collect()
}
