//! Files as they were at a git revision, read from the repository without a checkout.
//!
//! What git does not keep, being ignored or outside the repository, has no other past than its present.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use talforge_config::{Code, Diagnostic};

use super::{Entry, disk, too_large};
use crate::limits;
use crate::parallel::lock;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub(crate) struct Revision {
    project: PathBuf,
    root: PathBuf,
    /// The repository, then its submodules.
    stores: Vec<Store>,
    files: HashMap<PathBuf, Blob>,
    folders: HashMap<PathBuf, BTreeSet<OsString>>,
    ignored: HashSet<PathBuf>,
}

struct Blob {
    store: usize,
    id: String,
    is_link: bool,
}

impl Revision {
    pub fn open(project: &Path, name: &str) -> Result<Self, Diagnostic> {
        let failed = |error: io::Error| Diagnostic::error(Code::GIT, format!("cannot read revision `{name}`: {error}"));
        let project = fs_err::canonicalize(project).map_err(failed)?;
        let root = git(&project, &["rev-parse", "--show-toplevel"]).map_err(failed)?;
        let root = fs_err::canonicalize(root.trim_end_matches('\n')).map_err(failed)?;
        let tree = git(&root, &["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{tree}}")])
            .map_err(|_| {
            Diagnostic::error(Code::GIT, format!("`{name}` is no revision of this repository"))
                .help("name a branch, tag or commit; a shallow clone must fetch it first")
        })?;
        let mut revision = Self {
            project,
            root: root.clone(),
            stores: Vec::new(),
            files: HashMap::new(),
            folders: HashMap::new(),
            ignored: HashSet::new(),
        };
        revision.add_tree(&root, tree.trim()).map_err(failed)?;
        Ok(revision)
    }

    fn add_tree(&mut self, root: &Path, tree: &str) -> io::Result<()> {
        let store = self.stores.len();
        self.stores.push(Store { folder: root.to_owned(), reader: Mutex::new(None) });
        self.folders.entry(root.to_owned()).or_default();
        for line in git(root, &["ls-tree", "-r", "-t", "-z", "--full-tree", tree])?.split_terminator('\0') {
            let Some((fields, path)) = line.split_once('\t') else { continue };
            let [mode, kind, id] = fields.split(' ').collect::<Vec<_>>()[..] else { continue };
            let path = root.join(path);
            self.add_to_parent(&path);
            match kind {
                "blob" => drop(self.files.insert(path, Blob { store, id: id.to_owned(), is_link: mode == "120000" })),
                // A submodule that lacks the commit stays out, and so fails only a project that reads from it.
                "commit" if path.join(".git").exists() && self.add_tree(&path, id).is_err() => {
                    self.folders.remove(&path);
                }
                _ => drop(self.folders.entry(path).or_default()),
            }
        }
        let ignored = git(root, &["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"])?;
        for path in ignored.split_terminator('\0').map(|path| root.join(path.trim_end_matches('/'))) {
            self.add_to_parent(&path);
            self.ignored.insert(path);
        }
        Ok(())
    }

    fn add_to_parent(&mut self, path: &Path) {
        if let Some((names, name)) = path.parent().and_then(|parent| self.folders.get_mut(parent)).zip(path.file_name())
        {
            names.insert(name.to_owned());
        }
    }

    /// Whether the revision has it.
    fn is_kept(&self, path: &Path) -> bool {
        self.files.contains_key(path) || self.folders.contains_key(path)
    }

    /// Whether git has no say in it, so that the present stands in for the past.
    fn is_on_disk(&self, path: &Path) -> bool {
        !self.is_kept(path) && (!path.starts_with(&self.root) || path.ancestors().any(|p| self.ignored.contains(p)))
    }

    /// Where `path`, whose parent is canonical, leads if it is a symbolic link.
    fn link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        match self.files.get(path) {
            Some(blob) if blob.is_link => Ok(Some(String::from_utf8_lossy(&self.contents(blob)?).into_owned().into())),
            _ if self.is_kept(path) => Ok(None),
            _ if !self.is_on_disk(path) => Err(io::Error::new(io::ErrorKind::NotFound, "it is not in that revision")),
            _ if path.symlink_metadata()?.is_symlink() => path.read_link().map(Some),
            _ => Ok(None),
        }
    }

    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.follow(self.project.clone(), path, &mut 0)
    }

    /// Resolves `path` from the canonical folder `at`. `links` counts across the recursion, which is why a loop of
    /// links ends.
    fn follow(&self, mut at: PathBuf, path: &Path, links: &mut usize) -> io::Result<PathBuf> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(at.pop()),
                Component::Prefix(_) => at.push(component),
                // Windows spells the root of a canonical path in a way of its own.
                Component::RootDir => at = at.join(component).canonicalize()?,
                Component::Normal(name) => match self.link(&at.join(name))? {
                    None => at.push(name),
                    Some(_) if *links == MAX_LINKS => return Err(io::Error::other("symbolic links form a loop")),
                    Some(target) => {
                        *links += 1;
                        at = self.follow(at, &target, links)?;
                    }
                },
            }
        }
        Ok(at)
    }

    fn contents(&self, blob: &Blob) -> io::Result<Vec<u8>> {
        self.stores[blob.store].read(&blob.id)
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let path = self.resolve(path)?;
        match self.files.get(&path) {
            Some(blob) => self.contents(blob),
            None if self.is_on_disk(&path) => disk::read(&path),
            None => Err(io::ErrorKind::IsADirectory.into()),
        }
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let path = self.resolve(path)?;
        if self.is_on_disk(&path) {
            return disk::list(&path);
        }
        let names = self.folders.get(&path).ok_or(io::ErrorKind::NotADirectory)?;
        let is_folder = |name: &OsString| {
            let target = self.follow(path.clone(), Path::new(name), &mut 0)?;
            Ok(self.folders.contains_key(&target) || self.is_on_disk(&target) && target.is_dir())
        };
        Ok(names.iter().map(|name| Entry { name: name.clone(), is_folder: is_folder(name) }).collect())
    }
}

/// One repository's objects, behind a `git cat-file` that starts with the first read.
struct Store {
    folder: PathBuf,
    reader: Mutex<Option<Child>>,
}

impl Store {
    fn read(&self, id: &str) -> io::Result<Vec<u8>> {
        let mut reader = lock(&self.reader);
        let child = match &mut *reader {
            Some(child) => child,
            empty => empty.insert(
                command(&self.folder, &["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?,
            ),
        };
        let (request, answer) = child.stdin.as_mut().zip(child.stdout.as_mut()).ok_or(io::ErrorKind::BrokenPipe)?;
        request.write_all(format!("{id}\n").as_bytes())?;
        // Git says nothing past this answer until it is asked again, so the buffer takes nothing away.
        let mut answer = BufReader::new(answer);
        let mut header = String::new();
        answer.read_line(&mut header)?;
        let size = header.split_whitespace().nth(2).and_then(|size| size.parse::<usize>().ok());
        let size = size.ok_or_else(|| io::Error::other("the repository lacks its contents"))?;
        let mut answer = answer.take(size as u64 + 1);
        if size > limits::FILE_BYTES {
            // The answer must still be read to its end, or the next one would start inside it.
            io::copy(&mut answer, &mut io::sink())?;
            return Err(too_large());
        }
        let mut bytes = vec![0; size + 1];
        answer.read_exact(&mut bytes)?;
        bytes.pop();
        Ok(bytes)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Ok(Some(child)) = self.reader.get_mut() {
            // Waiting closes its input, which ends it.
            let _ = child.wait();
        }
    }
}

fn command(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    // Git for Windows does not take a canonical path, which starts with `\\?\`.
    command.arg("-C").arg(dunce::simplified(folder)).args(arguments);
    command
}

pub(crate) fn git(folder: &Path, arguments: &[&str]) -> io::Result<String> {
    let output =
        command(folder, arguments).output().map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(message.trim().trim_start_matches("fatal: ").to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
