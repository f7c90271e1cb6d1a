//! Imports run one way, between the three layers and between the folders of `host`.

use std::fs;
use std::path::{Path, PathBuf};

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn no_folder_names_one_that_is_above_it() {
    let upwards = ["cache", "host/api", "host/data", "host/drivers", "host/setup", "commands"];
    for (index, folder) in upwards.iter().enumerate() {
        let above: Vec<_> =
            upwards[index + 1..].iter().map(|above| format!("crate::{}", above.replace('/', "::"))).collect();
        for file in files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder)) {
            let text = fs::read_to_string(&file).unwrap();
            // The last two would hide what is imported.
            for path in above.iter().map(String::as_str).chain(["super::super", "crate::{"]) {
                assert!(!text.contains(path), "{} uses {path}", file.display());
            }
            assert!(*folder != "cache" || !text.contains("crate::host"), "{}", file.display());
        }
    }
}
