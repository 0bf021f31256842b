//! The files that a command is given: plain or gzipped, one by one or as a folder.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use itertools::Itertools;
use walkdir::WalkDir;

use super::loading::Loading;
use crate::{
    api::{Invalid, Within},
    cluster::{self, Change},
};

/// The most that one gzipped file may unpack to: several times a dump of 5,000 nodes.
const MOST_UNPACKED: u64 = 4 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

fn unpack(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut plain = Vec::new();
    match flate2::bufread::MultiGzDecoder::new(&*bytes).take(MOST_UNPACKED + 1).read_to_end(&mut plain) {
        Ok(length) if length as u64 > MOST_UNPACKED => Err(io::Error::other("unpacks to more than the limit of 4 GiB")),
        Ok(_) => Ok(plain),
        Err(cause) => Err(io::Error::other(format!("not valid gzip ({cause}); was it cut short?"))),
    }
}

/// The content of a file, or for `-` of standard input.
fn read_file(flag: &str, path: &Path) -> Result<Vec<u8>, Invalid> {
    let mut piped = Vec::new();
    let bytes =
        if path == Path::new("-") { io::stdin().read_to_end(&mut piped).map(|_| piped) } else { fs::read(path) };
    bytes.and_then(unpack).within(format_args!("{flag} {}", path.display()))
}

pub fn read_text(flag: &str, path: &Path) -> Result<String, Invalid> {
    let (bytes, place) = (read_file(flag, path)?, format!("{flag} {}", path.display()));
    let text = cluster::decode(&bytes).within(&place)?;
    if text.trim().is_empty() { Err(Invalid::field(place, "is empty")) } else { Ok(text.into_owned()) }
}

/// A policy or a configuration, as the text that a request carries. The rest of the file may hold Secrets, and stays here.
pub fn read_config(flag: &str, path: &Path, kind: &str) -> Result<String, Invalid> {
    cluster::config_text(&read_text(flag, path)?, kind).within(format_args!("{flag} {}", path.display()))
}

/// The path itself, or the JSON and YAML files at any depth in it. Hidden ones, such as Git's, are left out.
fn files_in(path: &Path) -> Result<Vec<PathBuf>, Invalid> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let holds_objects = |file: &PathBuf| {
        let name = file.to_string_lossy().to_lowercase();
        file.is_file() && [".json", ".yaml", ".yml"].iter().any(|end| name.trim_end_matches(".gz").ends_with(end))
    };
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown);
    entries.map_ok(|entry| entry.into_path()).filter_ok(holds_objects).collect::<Result<_, _>>().within("--snapshot")
}

/// The view would refuse these too, but only here are the files known.
fn refuse_conflicts(files: &[(PathBuf, Vec<Change>)]) -> Result<(), Invalid> {
    let mut seen = HashMap::default();
    for (path, change) in files.iter().flat_map(|(path, changes)| changes.iter().map(move |change| (path, change))) {
        let Change::Put(object) = change else { continue };
        let (first_path, first) = *seen.entry((object.kind(), object.metadata().key())).or_insert((path, object));
        if !std::ptr::eq(first, object) && first != object {
            let places = [first_path, path].iter().dedup().map(|path| path.display()).join(" and ");
            return Err(Invalid(format!("--snapshot {places}: {} is given twice, and the two differ", object.key())));
        }
    }
    Ok(())
}

/// The objects of every `--snapshot`.
pub fn read_snapshots(paths: &[PathBuf]) -> Result<Vec<Change>, Invalid> {
    let (loading, mut files) = (Loading::start(), Vec::new());
    for path in paths.iter().map(|path| files_in(path)).flatten_ok() {
        let path = path?;
        // Someone may be typing.
        if path != Path::new("-") {
            loading.say(format_args!("Reading {}", path.display()));
        }
        let changes = cluster::read(&read_file("--snapshot", &path)?);
        let changes = changes.within(format_args!("--snapshot {}", path.display()))?;
        files.push((path, changes));
    }
    if files.len() > 1 {
        refuse_conflicts(&files)?;
    }
    let objects = files.into_iter().map(|(_, changes)| changes).concat();
    if objects.is_empty() && !paths.is_empty() {
        let place = format_args!("--snapshot {}", paths.iter().map(|path| path.display()).join(", "));
        return Err(Invalid::field(place, "holds no Kubernetes object that planning reads"));
    }
    Ok(objects)
}
