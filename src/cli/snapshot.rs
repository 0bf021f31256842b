//! `rehome snapshot`

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};

use super::{
    Exit, Failure, block_on,
    files::read_snapshots,
    kubeconfig::KubeOptions,
    output::{safe_json, write_out, yaml},
};
use crate::{
    api::{Invalid, Within, counted},
    cluster::{self, Kind, View},
};

const EXAMPLES: &str = "\
Examples:
  rehome snapshot cluster.json.gz --context prod
  rehome snapshot --snapshot full-dump/ -o yaml > trimmed.yaml

Names, labels, images and requests are kept. Env values, commands and unrelated annotations are not.";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Snapshot {
    /// The file to write, gzipped if its name ends in .gz [default: standard output]
    file: Option<PathBuf>,
    /// How to write the objects
    #[arg(short = 'o', long, value_name = "FORMAT", default_value = "json")]
    output: Format,
    /// Trim this file or folder in place of the kubeconfig's cluster. Repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "context")]
    snapshot: Vec<PathBuf>,
    #[command(flatten)]
    kube: KubeOptions,
}

fn save(path: &Path, text: &str) -> io::Result<()> {
    if path.extension().is_none_or(|end| end != "gz") {
        return fs::write(path, text);
    }
    let mut packed = GzEncoder::new(fs::File::create(path)?, Compression::default());
    packed.write_all(text.as_bytes())?;
    packed.try_finish()
}

impl Snapshot {
    pub fn run(self) -> Result<Exit, Failure> {
        let objects = if self.snapshot.is_empty() {
            block_on(self.kube.read_cluster())?
        } else {
            read_snapshots(&self.snapshot)?
        };
        let mut view = View::default();
        view.load(objects).map_err(|error| Invalid(error.to_string()))?;
        let json = String::from_utf8(cluster::write(&view))?;
        let text = match self.output {
            Format::Json => safe_json(json),
            Format::Yaml => yaml(&serde_json::from_str::<serde_json::Value>(&json)?)?,
        };
        match self.file.filter(|path| path != Path::new("-")) {
            None => write_out(text.as_bytes())?,
            Some(path) => {
                save(&path, &text).within(path.display())?;
                let (nodes, pods) = (counted(view.count(Kind::Node), "node"), counted(view.count(Kind::Pod), "pod"));
                _ = writeln!(io::stderr(), "Saved {nodes} and {pods} to {}.", path.display());
            }
        }
        Ok(Exit::Done)
    }
}
