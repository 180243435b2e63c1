//! Rewriting the topology file, and keeping its comments and its layout.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hm_client::files::read_text;
use hm_proto::topology::{MAX_FILE_BYTES, Topology, without_bom};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

use crate::folder::{Folder, write_file};

/// The file as it was read.
pub struct Document {
    path: PathBuf,
    /// Its very bytes, and the same with every line ending in LF.
    saved: String,
    text: String,
    mode: u32,
    /// What it should hold now.
    last: String,
}

impl Document {
    /// `known` is what was read from it earlier.
    pub fn read(folder: &Folder, known: &Topology) -> Result<Self> {
        let text = read_text(&folder.topology(), MAX_FILE_BYTES, "check the path")?;
        // It may be a link into a repository.
        let path = folder.topology().canonicalize()?;
        let saved = fs::read_to_string(&path)?;
        let mode = fs::metadata(&path)?.permissions().mode();
        ensure!(text.parse::<Topology>().is_ok_and(|it| it == *known), edited(&path));
        Ok(Self { path, last: saved.clone(), saved, text, mode })
    }

    pub fn write(&mut self, wanted: &Topology) -> Result<()> {
        let text = rewrite(without_bom(&self.text), wanted)?;
        let reread: Topology = text.parse().context("the topology would not be valid")?;
        ensure!(reread == *wanted, "cannot edit {}; edit it by hand", self.path.display());
        let ending = if self.saved.contains("\r\n") { "\r\n" } else { "\n" };
        self.replace(text.replace('\n', ending))
    }

    pub fn restore(&mut self) -> Result<()> {
        self.replace(self.saved.clone())
    }

    fn replace(&mut self, text: String) -> Result<()> {
        if text != self.last {
            ensure!(fs::read_to_string(&self.path)? == self.last, edited(&self.path));
            write_file(&self.path, &text, self.mode)?;
            self.last = text;
        }
        Ok(())
    }
}

fn edited(path: &Path) -> String {
    format!("{} has been edited meanwhile, and is left as it is; run this again", path.display())
}

/// The generated files for the old topology and the new show which values have changed.
fn rewrite(text: &str, wanted: &Topology) -> Result<String> {
    let mut document: DocumentMut = text.parse()?;
    let mut before: DocumentMut = text.parse::<Topology>()?.to_string().parse()?;
    let mut after: DocumentMut = wanted.to_string().parse()?;
    let own = take_nodes(&mut document);
    let old = take_nodes(&mut before);
    let new = take_nodes(&mut after);
    update(&mut document, &before, &after);
    set(&mut document, "format", &after["format"]);

    let old: HashMap<String, Table> = old.into_iter().map(|it| (name(&it), it)).collect();
    let order: Vec<String> = new.iter().map(name).collect();
    let mut new: HashMap<String, Table> = new.into_iter().map(|it| (name(&it), it)).collect();
    // The comments above a removed node may be about those that follow, so they stay.
    let mut comments = String::new();
    let mut nodes = ArrayOfTables::new();
    for mut node in own {
        let above = node.decor().prefix().and_then(|it| it.as_str()).unwrap_or("\n").to_owned();
        match new.remove(&name(&node)) {
            Some(wanted) => {
                let was = &old[&name(&node)];
                update(&mut node, was, &wanted);
                node.decor_mut().set_prefix(std::mem::take(&mut comments) + &above);
                nodes.push(node);
            }
            None if above.contains('#') => comments += &above,
            None => {}
        }
    }
    for mut node in order.iter().filter_map(|name| new.remove(name)) {
        node.decor_mut().set_prefix(std::mem::take(&mut comments) + "\n");
        nodes.push(node);
    }
    nodes.iter_mut().zip(1..).for_each(|(node, place)| node.set_position(Some(place)));
    document.insert("node", Item::ArrayOfTables(nodes));
    document.set_trailing(comments + document.trailing().as_str().unwrap_or_default());
    Ok(document.to_string())
}

fn take_nodes(top: &mut Table) -> ArrayOfTables {
    let nodes = top.remove(&spelling(top, "node")).unwrap_or_default();
    nodes.into_array_of_tables().unwrap_or_default()
}

fn name(node: &Table) -> String {
    node[&spelling(node, "name")].as_str().unwrap_or_default().trim().to_lowercase()
}

fn update(table: &mut Table, before: &Table, after: &Table) {
    let plain = |item: &Item| item.as_value().map(|it| it.clone().decorated("", "").to_string());
    for (key, item) in after {
        if before.get(key).and_then(plain) != plain(item) {
            set(table, key, item);
        }
    }
    for (key, _) in before.iter().filter(|(key, _)| !after.contains_key(key)) {
        table.remove(&spelling(table, key));
    }
}

fn set(table: &mut Table, key: &str, item: &Item) {
    let key = spelling(table, key);
    let mut value = item.as_value().expect("it is plain").clone();
    let old = table.get(&key).and_then(Item::as_value);
    *value.decor_mut() = old.map(|old| old.decor().clone()).unwrap_or_default();
    table[&key] = value.into();
}

/// A key may be in any letter case.
fn spelling(table: &Table, key: &str) -> String {
    let mut keys = table.iter().map(|(spelt, _)| spelt);
    keys.find(|spelt| spelt.eq_ignore_ascii_case(key)).unwrap_or(key).to_owned()
}
