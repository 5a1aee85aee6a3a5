//! What the operator should run once a lock file has landed. Agents fetch only into their private caches.

use crate::RelPath;

const INSTALLERS: [(&str, &str); 10] = [
    ("Cargo.lock", "cargo fetch --locked"),
    ("uv.lock", "uv sync --locked"),
    ("poetry.lock", "poetry install"),
    ("Pipfile.lock", "pipenv sync"),
    ("requirements.txt", "pip install -r requirements.txt"),
    ("package-lock.json", "npm ci"),
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile"),
    ("yarn.lock", "yarn install"),
    ("bun.lock", "bun install --frozen-lockfile"),
    ("go.sum", "go mod download"),
];

pub fn advice(path: &RelPath) -> Option<String> {
    let (directory, name) = path.split();
    let (_, command) = INSTALLERS.iter().find(|(lock_file, _)| *lock_file == name)?;
    let place = if directory == "." { "the project's root" } else { directory };
    Some(format!("{path} changed: the operator should run `{command}` in {place}"))
}
