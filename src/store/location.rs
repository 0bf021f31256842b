//! Where the database is.

use std::{
    env, fmt, fs, io,
    path::{self, PathBuf},
    str::FromStr,
};

use url::Url;

#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl Location {
    /// A SQLite file in the user's data folder.
    pub fn in_data_folder() -> Option<Self> {
        let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let folder = chosen.or_else(|| Some(env::home_dir()?.join(".local/share")))?;
        Some(Self::Sqlite(folder.join("rehome/rehome.db")))
    }

    /// The URL to connect to. A SQLite file is first created, for its owner alone; its journals inherit that.
    pub(super) fn prepare(&self) -> io::Result<String> {
        let path = match self {
            Self::Postgres(url) => return Ok(url.to_string()),
            Self::Sqlite(path) => path::absolute(path)?,
        };
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        // Closing any handle on the file drops the locks that SQLite holds on it in this process.
        if !path.exists() {
            let mut options = fs::OpenOptions::new();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            options.append(true).create(true).open(&path)?;
        }
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            let file = fs::metadata(&path)?;
            if file.is_file() && file.permissions().mode() & 0o077 != 0 {
                fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
            }
        }
        let url = Url::from_file_path(path).map_err(|()| io::Error::from(io::ErrorKind::InvalidFilename))?;
        Ok(format!("sqlite://{}", url.path()))
    }
}

impl FromStr for Location {
    type Err = String;

    /// The error never repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let path = text.strip_prefix("sqlite://").or_else(|| text.strip_prefix("sqlite:")).unwrap_or(text);
        if text.starts_with("postgres://") || text.starts_with("postgresql://") {
            text.parse().map(Self::Postgres).map_err(|error| format!("not a valid URL: {error}"))
        } else if path.is_empty() || path.contains("://") || path.contains(['?', '=']) || path == ":memory:" {
            Err("expected postgres://USER@HOST/NAME or the path of a SQLite file".into())
        } else {
            Ok(Self::Sqlite(path.into()))
        }
    }
}

/// Leaves out the credentials.
impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(out),
            Self::Postgres(url) => {
                write!(out, "postgres://{}", &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        let location: Location = "postgres://me:secret@db:5432/rehome?password=secret".parse().unwrap();
        assert_eq!(format!("{location} {location:?}"), "postgres://db:5432/rehome postgres://db:5432/rehome");
        for wrong in ["mysql://me:secret@db/x", "postgres://me:secret@db:port/x", "host=db password=secret"] {
            assert!(!wrong.parse::<Location>().unwrap_err().contains("secret"));
        }
    }
}
